"""Timing a compiled model against a registered version."""

from tvmflow.domain.environment import Environment
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import Compiled, Given, TimeModel
from tvmflow.domain.outcome import Timing
from tvmflow.errors import MachineError
from tvmflow.execution.executor import Executor
from tvmflow.execution.faults import result_of
from tvmflow.registry import flavor, interface
from tvmflow.registry.download import fetched, stored_version
from tvmflow.registry.model_versions import Version
from tvmflow.runtime.manifest import COMPILED, PROVENANCE_FILE
from tvmflow.runtime.needs import MachineThatRuns
from tvmflow.tracking.store import reaching_store


def time_against(
    executor: Executor,
    compiled: Compiled,
    model: ModelFiles | Given,
    environment: Environment,
    other: Version,
) -> Timing:
    # A remote device is known to run only what asks no more of it than the new model does.
    machine = MachineThatRuns(compiled.manifest(environment)) if executor.times_elsewhere else None
    if problem := other.mismatch(machine):
        raise MachineError(problem)
    if other.needs and other.needs.kind != environment.kind:
        raise MachineError("it runs on another kind of device")
    with reaching_store() as client:
        stored = stored_version(client, other)
    with fetched(stored, COMPILED, PROVENANCE_FILE) as folder:
        library = flavor.read_provenance(folder).library
        if interface.refused_by(library, compiled.library.with_first_entry(batched=())):
            raise MachineError("it takes other inputs")
        job = TimeModel(
            compiled=compiled,
            model=model,
            environment=environment,
            rival=Compiled(folder / COMPILED, library),
        )
        return result_of(executor.run(job), "The timing")
