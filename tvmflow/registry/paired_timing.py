"""Stored models as the sides of a paired timing: a new model against a version, or two runs' models."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tvmflow.domain.environment import Environment
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import Compiled, Given, TimeModel
from tvmflow.domain.speedup import SideBySide
from tvmflow.errors import InputError, MachineError
from tvmflow.execution.executor import Executor
from tvmflow.registry import flavor, interface
from tvmflow.registry.download import fetched, locate, stored_version
from tvmflow.registry.model_versions import Version
from tvmflow.registry.side_by_side import time_side_by_side
from tvmflow.runtime import IncompatibleModelError, guard
from tvmflow.runtime.manifest import COMPILED, PROVENANCE_FILE
from tvmflow.runtime.needs import MachineThatRuns
from tvmflow.tracking.store import reaching_store

SECONDS_AGAINST_A_VERSION = 30
"""Other runs wait for the alias lock meanwhile."""


def time_against(
    executor: Executor,
    compiled: Compiled,
    model: ModelFiles | Given,
    environment: Environment,
    other: Version,
) -> SideBySide:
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
        return time_side_by_side(executor, job, SECONDS_AGAINST_A_VERSION)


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


def time_contenders(executor: Executor, baseline: Contender, other: Contender) -> SideBySide:
    job = TimeModel(
        compiled=other.compiled,
        environment=other.environment,
        rival=baseline.compiled,
        rival_environment=baseline.environment,
        model=Given(baseline.samples, None),
        by_task=True,
    )
    return time_side_by_side(executor, job)
