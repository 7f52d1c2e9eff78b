"""Timing two models against each other, closely enough to tell a few percent.

Where a process happens to place a model's memory can change its speed by as much, for the life of that
process. So each process gives one ratio, the two models take turns at being loaded first, and the interval
is that of the processes.
"""

import math
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tvmflow.domain.model_jobs import TimeModel
from tvmflow.domain.outcome import BUSY_CORES, Timing
from tvmflow.domain.speedup import FEWEST_ROUNDS, SMALLEST_WIN, SideBySide, Speedup
from tvmflow.execution.executor import Executor
from tvmflow.execution.faults import result_of

MOST_PAIRS = 20
EFFORT = 0.2


def time_side_by_side(executor: Executor, job: TimeModel, seconds: float = math.inf) -> SideBySide:
    """The job's rival is the baseline. After so many seconds, no further pair of processes starts."""
    timings: list[Timing] = []
    deadline = time.monotonic() + seconds
    while True:
        for rival_first in (False, True):
            one = replace(job, rival_first=rival_first, effort=EFFORT)
            timings.append(result_of(executor.run(one), "The timing"))
        speedup, pairs = _of_pairs([each.paired for each in timings if each.paired]), len(timings) // 2
        if (pairs >= FEWEST_ROUNDS and _is_clear(speedup)) or pairs == MOST_PAIRS:
            break
        if time.monotonic() >= deadline:
            break
    by_task = [each.task_seconds for each in timings if each.task_seconds]
    return SideBySide(
        speedup=speedup,
        seconds=(
            statistics.median(each.reference_seconds for each in timings if each.reference_seconds),
            statistics.median(each.seconds for each in timings),
        ),
        tasks={key: _of_pairs([each.tasks[key] for each in timings]) for key in timings[0].tasks},
        task_seconds=(_medians([theirs for _, theirs in by_task]), _medians([own for own, _ in by_task])),
        was_busy=statistics.median(each.busy_cores or 0 for each in timings) >= BUSY_CORES,
    )


def _of_pairs(speedups: Sequence[Speedup]) -> Speedup:
    """Whatever being loaded first is worth, it cancels between one process and the next."""
    squares = [one.then(other) for one, other in zip(speedups[::2], speedups[1::2], strict=True)]
    found = Speedup.of(each.ratio**0.5 for each in squares)
    if len(squares) >= FEWEST_ROUNDS:
        return found
    # Too few for an interval of their own, so it spans those of their rounds.
    return found.changed(
        low=min(each.low for each in squares) ** 0.5, high=max(each.high for each in squares) ** 0.5
    )


def _is_clear(found: Speedup) -> bool:
    """Whether the interval lies on one side of each threshold of a win."""
    return not any(found.low < threshold < found.high for threshold in (1 / SMALLEST_WIN, SMALLEST_WIN))


def _medians(processes: Sequence[Mapping[str, float]]) -> dict[str, float]:
    keys = dict.fromkeys(key for each in processes for key in each)
    return {key: statistics.median(each[key] for each in processes) for key in keys}
