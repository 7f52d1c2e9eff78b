"""Time a whole compiled model, against a rival or ONNX Runtime."""

from contextlib import suppress

from tvmflow.compiler.check import references
from tvmflow.compiler.measure.libraries import open_model
from tvmflow.compiler.measure.load import Load
from tvmflow.compiler.measure.profile import Watched, task_burst, watched
from tvmflow.compiler.measure.rounds import Rounds, alternate, clocked, seconds_for
from tvmflow.compiler.measure.samples import Arrays, samples_for
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import TimeModel
from tvmflow.domain.outcome import Timing

MODEL, REFERENCE = "model", "reference"


def time_model(job: TimeModel) -> Timing:
    model = open_model(job.compiled, job.environment)
    inputs = samples_for(job.compiled.library.inputs, job.model.samples)
    timers = {MODEL: clocked(lambda: model(inputs))}
    rival = open_model(job.rival, job.environment) if job.rival else None
    if rival:
        timers[REFERENCE] = clocked(lambda: rival(inputs))
    elif isinstance(job.model, ModelFiles) and (peer := _peer(job.model, model.threads, inputs)):
        timers[REFERENCE] = clocked(lambda: peer(inputs.values()))
    load = Load(job.environment.threads)
    timing = timing_of(alternate(timers, share_threads=rival is not None))
    timing = timing.changed(busy_cores=load.busy_cores())
    if rival and job.by_task:
        return with_tasks(timing, job, watched(model, inputs), watched(rival, inputs))
    return timing


def _peer(model: ModelFiles, threads: int, inputs: Arrays) -> references.Reference | None:
    """A user whose model breaks ONNX Runtime's optimiser turns that off. If that fails too, ours is alone."""
    for optimise in () if model.function else (True, False):
        with suppress(Exception):
            peer = references.onnx_runtime(model.source, threads, optimise)
            peer(inputs.values())
            return peer
    return None


def timing_of(rounds: Rounds) -> Timing:
    if REFERENCE not in rounds.times:
        return Timing(seconds=rounds.seconds(MODEL), rounds=len(rounds))
    speedup, (low, _, high) = rounds.speedup(MODEL, REFERENCE), rounds.quartiles(MODEL, REFERENCE)
    return Timing(
        seconds=rounds.seconds(MODEL),
        reference_seconds=rounds.seconds(REFERENCE),
        speedup=speedup.ratio,
        speedup_quartiles=(low, high),
        speedup_interval=(speedup.low, speedup.high),
        rounds=len(rounds),
    )


def with_tasks(timing: Timing, job: TimeModel, model: Watched, rival: Watched) -> Timing:
    """These are rounds of their own, since watching a kernel takes a few microseconds."""
    assert job.rival
    bursts = {
        MODEL: task_burst(model, job.compiled.library, timing.seconds),
        REFERENCE: task_burst(rival, job.rival.library, timing.seconds),
    }
    rounds = Rounds(bursts).play(seconds=seconds_for(2 * timing.seconds))
    shared = rounds.times.get(MODEL, {}).keys() & rounds.times.get(REFERENCE, {}).keys()
    return timing.changed(
        tasks={task: rounds.speedup(MODEL, REFERENCE, task) for task in sorted(shared)},
        task_seconds=tuple(
            {task: rounds.seconds(side, task) for task in rounds.times.get(side, ())} for side in bursts
        ),
    )
