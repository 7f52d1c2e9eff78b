"""Check and time a finished library, outside a tuning run."""

from pathlib import Path

from tvmflow.domain.failure import Fault
from tvmflow.domain.jobs import DescribeTarget
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import CheckModel, Compiled, Given, TimeModel
from tvmflow.domain.outcome import Verification
from tvmflow.domain.provenance import Provenance
from tvmflow.execution.executor import Executor
from tvmflow.workflows.steps.faults import result_of

OWN_CRASHES = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGABRT", "SIGILL")


def with_evidence(
    executor: Executor, provenance: Provenance, compiled_folder: Path, model: ModelFiles | Given
) -> Provenance:
    """Return the provenance with the check of the executor's device and, if that passed, its timing."""
    built = provenance.environment
    measure = "none" if executor.times_elsewhere else "local"
    described = executor.submit(DescribeTarget(target=built.target, threads=built.threads, measure=measure))
    if executor.times_elsewhere:  # Its jobs make sure that they get a device of this name.
        built = built.model_copy(update={"device": result_of(described.result(), "Naming the device").device})
    compiled = Compiled(compiled_folder, provenance.library)
    checked = executor.run(CheckModel(compiled=compiled, model=model, environment=built))
    if isinstance(checked, Fault) and checked.signal in OWN_CRASHES:
        checked = _crashed(provenance, model, checked.signal)
    verification = result_of(checked, "The check")
    timing = None
    if verification.passed:
        timing = result_of(
            executor.run(TimeModel(compiled=compiled, model=model, environment=built)), "The timing"
        )
    here = built.model_copy(update={"device": result_of(described.result(), "Naming the device").device})
    return provenance.model_copy(update={"environment": here, "verification": verification, "timing": timing})


def _crashed(provenance: Provenance, model: ModelFiles | Given, signal: str | None) -> Verification:
    problem = f"the process that computed it died of {signal}"
    if isinstance(model, Given):
        return Verification.of_crash("given", provenance.library, problem)
    return Verification.of_crash(model.reference, provenance.library, problem)
