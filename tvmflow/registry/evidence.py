"""Check and time a finished library, outside a tuning run."""

from dataclasses import replace
from pathlib import Path

from tvmflow.domain.failure import FailureKind, Fault
from tvmflow.domain.jobs import DescribeTarget
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import CheckModel, Compiled, Given, TimeModel
from tvmflow.domain.outcome import Verification
from tvmflow.domain.precision import INHERITED, Accuracy
from tvmflow.domain.precision_jobs import MeasureError
from tvmflow.domain.provenance import Provenance
from tvmflow.execution.executor import Executor
from tvmflow.execution.faults import result_of
from tvmflow.registry.flavor import ERROR_FILE
from tvmflow.resolver import diagnosis

SECONDS_A_SAMPLE = 30
OWN_CRASHES = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGABRT", "SIGILL")


def with_evidence(
    executor: Executor,
    provenance: Provenance,
    compiled_folder: Path,
    model: ModelFiles | Given,
    loader: Path | None = None,
    has_data: bool = False,
) -> Provenance:
    """Return the provenance with the check of the executor's device and, if that passed, its timing."""
    built = provenance.environment
    measure = "none" if executor.times_elsewhere else "local"
    described = executor.submit(DescribeTarget(target=built.target, threads=built.threads, measure=measure))
    if executor.times_elsewhere:  # Its jobs make sure that they get a device of this name.
        built = built.model_copy(update={"device": result_of(described.result(), "Naming the device").device})
    compiled = Compiled(compiled_folder, provenance.library)
    job = CheckModel(compiled=compiled, model=model, environment=built, loader=loader)
    if isinstance(model, ModelFiles) and (has_data or provenance.samples == "given"):
        timeout = job.timeout + SECONDS_A_SAMPLE * len(model.sample_set)
        job = replace(job, more_samples=model.sample_set, timeout=timeout)
    verification = checked(executor, job)
    timing = None
    if verification.passed:
        timing = result_of(
            executor.run(TimeModel(compiled=compiled, model=model, environment=built)), "The timing"
        )
    here = built.model_copy(update={"device": result_of(described.result(), "Naming the device").device})
    return provenance.model_copy(update={"environment": here, "verification": verification, "timing": timing})


def with_accuracy(
    executor: Executor,
    provenance: Provenance,
    compiled: Compiled,
    model: ModelFiles | Given,
    *,
    has_data: bool,
) -> tuple[Provenance, list[str]]:
    """Measure what a lowered model loses, and return notes too. All of the samples of `--data` judge it."""
    if provenance.failed or not (isinstance(model, ModelFiles) and model.is_lowered):
        return provenance, []
    before, budget = provenance.accuracy, provenance.build_plan.max_error
    is_real = has_data or provenance.samples == "given"
    if before and before.real and not is_real:
        return provenance, [before.sentence(budget), INHERITED]
    samples, name = model.sample_set if has_data else model.judging, before.measure if before else None
    job = MeasureError(
        compiled=compiled,
        model=model,
        samples=samples,
        environment=provenance.environment,
        measure=name and f"{compiled.folder.parent / ERROR_FILE}:{name}",
    )
    found = Accuracy(
        error=result_of(executor.run(job), "Measuring the error"),
        samples=len(samples),
        real=is_real,
        held_out=len(samples) < len(model.sample_set),
        simulated=False,
        measure=name,
    )
    return provenance.model_copy(update={"accuracy": found}), [found.sentence(budget)]


def checked(executor: Executor, job: CheckModel) -> Verification:
    """A model that raises or ends its process fails, unless that is the machine's fault."""
    result = executor.run(job)
    if not isinstance(result, Fault):
        return result
    if result.signal in OWN_CRASHES:
        problem = f"the process that computed it died of {result.signal}"
    elif result.error_type == "ModelError" and diagnosis.kind_of("run", result) is FailureKind.RUN_ERROR:
        problem = f"the call raised {diagnosis.headline(result.message)}"
    else:
        return result_of(result, "The check")
    reference = "given" if isinstance(job.model, Given) else job.model.reference
    crash = Verification.of_crash(reference, job.compiled.library, problem)
    return crash.model_copy(update={"failed_on": result.inputs})
