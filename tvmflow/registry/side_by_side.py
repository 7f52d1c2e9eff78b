"""Timing two stored models against each other, closely enough to tell a few percent.

Where a process happens to place a model's memory can change its speed by as much, for the life of that
process. So each process gives one ratio, the two models take turns at being loaded first, and the interval
is that of the processes.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tvmflow.domain.environment import Environment
from tvmflow.domain.model_jobs import Compiled, Given, TimeModel
from tvmflow.domain.outcome import BUSY_CORES
from tvmflow.domain.speedup import SMALLEST_WIN, SideBySide, Speedup
from tvmflow.errors import InputError, MachineError
from tvmflow.execution.executor import Executor
from tvmflow.execution.faults import result_of
from tvmflow.registry import flavor, interface
from tvmflow.registry.download import fetched, locate
from tvmflow.runtime import IncompatibleModelError, guard
from tvmflow.runtime.manifest import COMPILED, PROVENANCE_FILE

FEWEST_PROCESSES, MOST_PROCESSES = 10, 40
EFFORT = 0.2


@dataclass(frozen=True)
class Contender:
    address: str
    compiled: Compiled
    environment: Environment
    samples: Path | None


@contextmanager
def contender(address: str, with_samples: bool) -> Iterator[Contender]:
    stored = locate(address)
    with fetched(stored, COMPILED, PROVENANCE_FILE, *[flavor.SOURCE] * with_samples) as folder:
        provenance, samples = flavor.read_provenance(folder), folder / flavor.SAMPLES_FILE
        try:
            guard.check(flavor.manifest_of(provenance), folder / COMPILED, stored.uri)
        except IncompatibleModelError as error:
            raise MachineError(str(error)) from None
        compiled = Compiled(folder / COMPILED, provenance.library)
        yield Contender(stored.uri, compiled, provenance.environment, samples if samples.exists() else None)


def require_comparable(baseline: Contender, other: Contender) -> None:
    ours, theirs = (each.compiled.library.with_first_entry(batched=()) for each in (other, baseline))
    if problem := interface.refused_by(ours, theirs, baseline.address) or interface.refused_by(
        theirs, ours, other.address
    ):
        raise InputError(
            f"{other.address} can't be timed against {baseline.address}, since they take other inputs: "
            f"{problem}. Without --measure, the runs' own timings are compared."
        )


def time_side_by_side(executor: Executor, baseline: Contender, other: Contender) -> SideBySide:
    sides, loads = (baseline, other), []
    ratios: list[float] = []
    seconds: tuple[list[float], ...] = ([], [])
    task_ratios: dict[str, list[float]] = defaultdict(list)
    task_seconds: tuple[dict[str, list[float]], ...] = (defaultdict(list), defaultdict(list))
    while len(ratios) < MOST_PROCESSES and not _is_settled(ratios):
        for first, second in ((1, 0), (0, 1)):
            job = TimeModel(
                compiled=sides[first].compiled,
                environment=sides[first].environment,
                rival=sides[second].compiled,
                rival_environment=sides[second].environment,
                model=Given(baseline.samples, None),
                by_task=True,
                effort=EFFORT,
            )
            timing, sign = result_of(executor.run(job), "The timing"), first - second
            assert timing.speedup and timing.reference_seconds and timing.task_seconds
            ratios.append(timing.speedup**sign)
            loads.append(timing.busy_cores or 0)
            for key, speedup in timing.tasks.items():
                task_ratios[key].append(speedup.ratio**sign)
            wholes = (timing.seconds, timing.reference_seconds)
            for side, whole, tasks in zip((first, second), wholes, timing.task_seconds, strict=True):
                seconds[side].append(whole)
                for key, taken in tasks.items():
                    task_seconds[side][key].append(taken)
    before, after = ({key: statistics.median(times) for key, times in side.items()} for side in task_seconds)
    return SideBySide(
        speedup=_of_pairs(ratios),
        seconds=(statistics.median(seconds[0]), statistics.median(seconds[1])),
        tasks={key: _of_pairs(each) for key, each in task_ratios.items()},
        task_seconds=(before, after),
        was_busy=statistics.median(loads) >= BUSY_CORES,
    )


def _of_pairs(ratios: Iterable[float]) -> Speedup:
    """Whatever being loaded first is worth, it cancels between one process and the next."""
    each = iter(ratios)
    return Speedup.of((one * other) ** 0.5 for one, other in zip(each, each, strict=True))


def _is_settled(ratios: list[float]) -> bool:
    """Whether the interval lies on one side of each threshold of a win."""
    if len(ratios) < FEWEST_PROCESSES:
        return False
    found = _of_pairs(ratios)
    return not any(found.low < threshold < found.high for threshold in (1 / SMALLEST_WIN, SMALLEST_WIN))
