"""Time a whole compiled model, against a rival or ONNX Runtime."""

import functools
import statistics
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from tvmflow.compiler.check import references
from tvmflow.compiler.measure.libraries import open_model
from tvmflow.compiler.measure.load import Load
from tvmflow.compiler.measure.profile import Watched, task_burst, watched
from tvmflow.compiler.measure.rounds import Rounds, alternate, clocked, seconds_for, settle
from tvmflow.compiler.measure.samples import Arrays, samples_by_entry, sizes_of
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import Compiled, TimeModel
from tvmflow.domain.outcome import EntryTiming, Timing

MODEL, REFERENCE = "model", "reference"


class EachEntry:
    """A timer that calls each entry once, and gives their mean. It keeps each one's times."""

    def __init__(self, timers: Iterable[Callable[[], float]]) -> None:
        self._timers = list(timers)
        self._times: list[list[float]] = []

    @classmethod
    def calling(cls, call: Callable[[Arrays], object], inputs: Sequence[Arrays]) -> "EachEntry":
        return cls(clocked(functools.partial(call, each)) for each in inputs)

    def __call__(self) -> float:
        self._times.append([timer() for timer in self._timers])
        return statistics.fmean(self._times[-1])

    def medians(self) -> list[float]:
        return [statistics.median(times) for times in zip(*self._times, strict=True)]


def sides_of(job: TimeModel) -> dict[str, Compiled]:
    """Return the models in the order of their loading."""
    if job.rival is None:
        return {MODEL: job.compiled}
    sides = {MODEL: job.compiled, REFERENCE: job.rival}
    return dict(reversed(sides.items())) if job.rival_first else sides


def time_model(job: TimeModel) -> Timing:
    environments = {MODEL: job.environment, REFERENCE: job.rival_environment or job.environment}
    models = {name: open_model(compiled, environments[name]) for name, compiled in sides_of(job).items()}
    inputs = samples_by_entry(job.compiled.library, job.model.samples)
    timers = {name: EachEntry.calling(each, inputs) for name, each in models.items()}
    model, rival, provider = models[MODEL], models.get(REFERENCE), None
    if not rival and (session := _peer(job, model.threads, inputs[0])):
        # Both take the host's arrays and return them, so both times include the copies to and from a GPU.
        peer = references.calling(session)
        timers[REFERENCE] = EachEntry.calling(lambda each: peer(each.values()), inputs)
        provider = session.get_providers()[0] if job.environment.on_gpu else None
    load = Load(job.environment.threads)
    timing = timing_of(job, timers, inputs, share_threads=_share_threads(job))
    timing = timing.changed(busy_cores=load.busy_cores(), provider=provider)
    if rival and job.by_task:
        return with_tasks(timing, job, watched(model, inputs), watched(rival, inputs))
    return timing


def _share_threads(job: TimeModel) -> bool:
    """A library of the first format runs on TVM's pool, whose threads spin on the other's cores."""
    return (
        job.rival is not None
        and job.rival.library.format_version == job.compiled.library.format_version
        and (job.rival_environment or job.environment).threads == job.environment.threads
    )


def _peer(job: TimeModel, threads: int, inputs: Arrays) -> Any:
    """A user whose model breaks ONNX Runtime's optimiser turns that off. If that fails too, ours is alone."""
    if not isinstance(model := job.model, ModelFiles) or model.function:
        return None
    for optimise in (True, False):
        with suppress(Exception):
            on_cuda = job.environment.kind == "cuda"
            session = references.plain_session(model.original, threads, optimise, on_cuda)
            references.calling(session)(inputs.values())
            return session
    return None


def timing_of(
    job: TimeModel, timers: dict[str, EachEntry], inputs: Sequence[Arrays], share_threads: bool
) -> Timing:
    rounds = alternate(timers, share_threads=share_threads, calls=len(inputs), effort=job.effort)
    theirs = timers[REFERENCE].medians() if REFERENCE in timers else [None] * len(inputs)
    entries = tuple(
        EntryTiming(sizes=sizes_of(job.compiled.library, each), seconds=seconds, reference_seconds=reference)
        for each, seconds, reference in zip(inputs, timers[MODEL].medians(), theirs, strict=True)
        if len(inputs) > 1
    )
    if REFERENCE not in rounds.times:
        return Timing(seconds=rounds.seconds(MODEL), rounds=len(rounds), by_entry=entries)
    speedup, (low, _, high) = rounds.speedup(MODEL, REFERENCE), rounds.quartiles(MODEL, REFERENCE)
    return Timing(
        seconds=rounds.seconds(MODEL),
        reference_seconds=rounds.seconds(REFERENCE),
        speedup=speedup.ratio,
        speedup_quartiles=(low, high),
        speedup_interval=(speedup.low, speedup.high),
        rounds=len(rounds),
        by_entry=entries,
    )


def with_tasks(timing: Timing, job: TimeModel, model: Watched, rival: Watched) -> Timing:
    """These are rounds of their own, since watching a kernel takes a few microseconds."""
    assert job.rival
    seconds = timing.seconds * len(job.compiled.library.entries)
    bursts = {
        MODEL: task_burst(model, job.compiled.library, seconds),
        REFERENCE: task_burst(rival, job.rival.library, seconds),
    }
    rounds = Rounds(bursts, None if _share_threads(job) else settle)
    rounds.play(seconds=job.effort * seconds_for(2 * seconds))
    shared = rounds.times.get(MODEL, {}).keys() & rounds.times.get(REFERENCE, {}).keys()
    return timing.changed(
        tasks={task: rounds.speedup(MODEL, REFERENCE, task) for task in sorted(shared)},
        task_seconds=tuple(
            {task: rounds.seconds(side, task) for task in rounds.times.get(side, ())} for side in bursts
        ),
    )
