"""What a library gains before it is stored: the test of its batch, and the outputs that loading checks."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from tvmflow.domain.failure import Fault
from tvmflow.domain.jobs import Job, Result
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import Compiled, FindBatch, Given, WriteExpected
from tvmflow.domain.provenance import Provenance
from tvmflow.errors import MachineError
from tvmflow.execution.executor import Executor
from tvmflow.resolver import diagnosis
from tvmflow.runtime.manifest import checksum


def made_storable(
    executor: Executor,
    provenance: Provenance,
    folder: Path,
    model: ModelFiles | Given,
    tell: Callable[[str], object],
    *,
    runs_library: bool,
    flop: int = 0,
) -> Provenance:
    """A step that fails leaves the model with less to offer, and `tell` gets the reason."""
    compiled, environment = Compiled(folder, provenance.library), provenance.environment
    library = provenance.library
    batched = _run(
        executor,
        FindBatch(
            compiled=compiled, model=model, environment=environment, runs_library=runs_library, flop=flop
        ),
    )
    if isinstance(batched, Fault):
        why = diagnosis.headline(batched.message)
        tell(f"The test of its batch failed, so the model takes only its own shapes. {why}")
    else:
        library = library.with_first_entry(batched=batched)
    samples = provenance.samples
    if provenance.verification is None and not (isinstance(model, Given) and model.outputs is None):
        shareable = model.shareable if isinstance(model, ModelFiles) else model
        file = _run(executor, WriteExpected(compiled=compiled, model=shareable, environment=environment))
        if isinstance(file, Fault):
            why = diagnosis.headline(file.message)
            tell(f"The version holds no reference outputs, so loading can't check it. {why}")
            samples = "unusable" if model.private else samples
        else:
            library = dataclasses.replace(library, expected=file, expected_sha256=checksum(folder / file))
    return provenance.model_copy(update={"library": library, "samples": samples})


def _run(executor: Executor, job: Job[Result]) -> Result | Fault:
    """A version is stored only once, so a fault that says nothing of the model mustn't shape it."""
    result = executor.run(job)
    if isinstance(result, Fault) and diagnosis.came_from_outside(result):
        result = executor.run(job)
    if isinstance(result, Fault) and diagnosis.is_the_machines(result):
        raise MachineError(diagnosis.what_happened("verify", result))
    return result
