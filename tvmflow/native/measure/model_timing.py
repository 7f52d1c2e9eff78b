"""Time a whole compiled model, against a rival or ONNX Runtime."""

from collections.abc import Callable
from contextlib import suppress

from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import TimeModel
from tvmflow.domain.outcome import Timing
from tvmflow.native.check import references
from tvmflow.native.measure.libraries import open_model
from tvmflow.native.measure.rounds import Rounds, alternate
from tvmflow.native.measure.samples import samples_for


def time_model(job: TimeModel) -> Timing:
    model = open_model(job.compiled, job.environment)
    inputs = samples_for(job.compiled.library.inputs, job.model.samples)
    contenders: dict[str, Callable[[], object]] = {"model": lambda: model(inputs)}
    if job.rival:
        rival = open_model(job.rival, job.environment)
        contenders["reference"] = lambda: rival(inputs)
    elif isinstance(job.model, ModelFiles) and not job.model.function:
        with suppress(Exception):  # Where ONNX Runtime can't run the model, ours is timed alone.
            peer = references.onnx_runtime(job.model.source, model.threads)
            peer(inputs.values())
            contenders["reference"] = lambda: peer(inputs.values())
    return timing_of(alternate(contenders))


def timing_of(rounds: Rounds) -> Timing:
    if "reference" not in rounds.turns:
        return Timing(seconds=rounds.seconds("model"), rounds=len(rounds))
    low, speedup, high = rounds.speedup("model", over="reference")
    return Timing(
        seconds=rounds.seconds("model"),
        reference_seconds=rounds.seconds("reference"),
        speedup=speedup,
        speedup_quartiles=(low, high),
        rounds=len(rounds),
    )
