"""One random graph, compiled as `tvmflow tune` compiles it and put through the same check."""

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from tests.differential.growing import Case
from tests.differential.recipes import random_case
from tests.support.first_build import first_compiled
from tests.support.workers import environment_of
from tvmflow import models
from tvmflow.compiler.check.caller import ModelError, model_in, users_process
from tvmflow.compiler.check.judge import references_process
from tvmflow.compiler.check.model_check import check_outputs
from tvmflow.config.settings import Settings
from tvmflow.domain.failure import ProcessDied
from tvmflow.domain.jobs import Job
from tvmflow.domain.model_jobs import CheckModel
from tvmflow.domain.plan import GraphPlan
from tvmflow.errors import InputError

PLANS = (*[GraphPlan()] * 5, GraphPlan(layout="channels_first"), GraphPlan(pipeline="stock"))
FAULTS = ("wrong", "crashed")


class Verdict(NamedTuple):
    kind: str
    """`right`, `refused`, `unjudged`, or one of FAULTS."""
    details: str = ""


@dataclass(frozen=True, kw_only=True)
class Trial(Job[Verdict]):
    seed: int
    operators: tuple[str, ...] | None = None
    target: str = "native"
    case: Case | None = None
    """In place of the seed's own. The seed still chooses the lowering."""


@functools.cache
def processes():
    """Starting them would take longer than most graphs do."""
    return users_process(), references_process()


def handle(job):
    case = job.case or random_case(job.seed, job.operators)
    return verdict_on(
        case.model, case.samples, PLANS[job.seed % len(PLANS)], job.seed // len(PLANS), job.target
    )


def verdict_on(model, samples, graph=None, variant=0, target="native"):
    environment = environment_of(target, 1 + variant % 3 // 2, "local")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        onnx.save(model, folder / "case.onnx")
        np.savez(folder / "data.npz", **samples)
        data = {"data": str(folder / "data.npz"), "store_data": True} if samples else {}
        try:
            settings = Settings(model=str(folder / "case.onnx"), strict=True, **data)
            files = models.load(settings, lambda: environment.on_gpu).save(folder / "model")
            compiled = first_compiled(files, folder / "compiled", graph, variant, environment)
        except InputError as error:
            return Verdict("refused", str(error))
        return _checked(CheckModel(compiled=compiled, model=files, environment=environment))


def _checked(job):
    for_model, for_references = processes()
    try:
        found = check_outputs(job, model_in(for_model, job), for_references)
    except ProcessDied as death:
        return Verdict("crashed", f"{death.fault.signal} on {death.inputs or 'the samples'}")
    except ModelError as error:
        return Verdict("crashed", str(error))
    except InputError as error:
        return Verdict("unjudged", str(error))
    if not found.passed:
        return Verdict("wrong", " ".join(found.problems))
    if found.undecided:
        return Verdict("unjudged", " ".join(found.caveats))
    if found.reference != "onnxruntime" or (len(found.tried) == 1 and job.compiled.library.inputs):
        return Verdict("unjudged", f"{found.reference} judged it on {', '.join(found.tried)}")
    return Verdict("right")
