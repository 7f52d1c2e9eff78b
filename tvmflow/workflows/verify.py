"""`tvmflow verify`: check and time a stored model on this machine or a remote device, and mark it."""

import functools
import os
from contextlib import nullcontext
from pathlib import Path
from typing import NoReturn

from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from tvmflow.config.options import parse_options
from tvmflow.domain.frozen import Frozen
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import CheckModel, Compiled, Given
from tvmflow.domain.outcome import OutputCheck
from tvmflow.domain.provenance import Provenance
from tvmflow.errors import InputError, MachineError
from tvmflow.execution.executor import Executor
from tvmflow.execution.local.pool import LocalExecutor
from tvmflow.execution.rpc.wiring import with_devices
from tvmflow.execution.temporary import temporary_folder
from tvmflow.journal.summary import milliseconds
from tvmflow.registry import flavor, model_versions, tags
from tvmflow.registry.download import Stored, fetched, locate
from tvmflow.registry.evidence import checked, with_accuracy, with_evidence
from tvmflow.registry.gate import PairedTimer
from tvmflow.registry.paired_timing import time_against
from tvmflow.registry.promotion import PromotionPolicy, withdraw_aliases
from tvmflow.registry.standalone.result import with_result
from tvmflow.registry.stored_source import stored_model_and_notices
from tvmflow.runtime import IncompatibleModelError, guard, verdict
from tvmflow.runtime.manifest import COMPILED, PROVENANCE_FILE, VERIFIED
from tvmflow.tracking.queries import if_present
from tvmflow.tracking.store import reaching_store
from tvmflow.workflows.objects import ModelUri, address_of, as_files


class Verified(Frozen):
    """What `verify --json` prints."""

    format_version: int = 1
    model_uri: str
    verified: bool
    weights: str
    reference: str
    also: tuple[str, ...] = ()
    device: str | None
    latency_ms: float | None
    reference_latency_ms: float | None
    peer: str | None = None
    """What that is the latency of."""
    speedup: float | None
    outputs: tuple[OutputCheck, ...]
    notices: tuple[str, ...]
    checked_on: tuple[str, ...]
    samples: int
    needs_rebuild: bool
    error: float | None = None
    """What lower precision costs. None without it."""


def verify(
    model_uri: ModelUri,
    *,
    measure: str | None = None,
    data: object = None,
    result: str | os.PathLike[str] | None = None,
) -> Verified:
    """Check and time a model here or on a remote device, and mark its version. A wrong one doesn't raise.

    `data` is a file, a folder or arrays, and each of its samples is checked. With `result`, nothing is run,
    and what `make check` found in a standalone export is recorded.
    """
    if result and (measure or data is not None):
        raise InputError("--result records a check that is done, so it takes neither --measure nor --data.")
    if result:
        return _record_result(address_of(model_uri), Path(result))
    with as_files({"measure": measure, "data": data}) as given:
        return _check(address_of(model_uri), parse_options(given, [Path.cwd()]))


def _check(address: str, options: dict[str, object]) -> Verified:
    where = str(options.get("measure", "local"))
    if where == "none":
        raise InputError("verify runs the model, so --measure must be local or rpc://HOST:PORT/KEY.")
    stored = locate(address, any_build=True)
    with fetched(stored) as folder, temporary_folder() as temporary:
        before = flavor.read_provenance(folder)
        _require_runnable(before, folder / COMPILED, stored.uri, where)
        model, told = stored_model_and_notices(before, folder, temporary, str(options.get("data", "")))
        pool = LocalExecutor(threads=before.environment.threads, temporary=temporary)
        with with_devices(pool, where, temporary) as executor:
            after = with_evidence(
                executor, before, folder / COMPILED, model, flavor.loader_of(folder), "data" in options
            )
            compiled = Compiled(folder / COMPILED, after.library)
            if after.failed and _passes_its_own_check(executor, compiled, model, after):
                return _outcome(stored, after, [_ask_for_rebuild(stored, after)], needs_rebuild=True)
            after, notes = with_accuracy(executor, after, compiled, model, has_data="data" in options)
            notes += told
            if after.is_over_budget:  # It computes what it should, so it keeps its state and its aliases.
                return _outcome(stored, after, notes)
            timer = functools.partial(time_against, executor, compiled, model, after.environment)
            notes += _record(stored, after, timer, temporary)
    return _outcome(stored, after, notes)


def _record_result(address: str, result: Path) -> Verified:
    """Mark a model with what `make check` found in its standalone export."""

    def untimed(_other: model_versions.Version) -> NoReturn:
        raise MachineError("it was checked on another machine")

    stored = locate(address, any_build=True)
    with fetched(stored, PROVENANCE_FILE) as folder, temporary_folder() as temporary:
        after = with_result(flavor.read_provenance(folder), result)
        return _outcome(stored, after, _record(stored, after, untimed, temporary))


def _record(stored: Stored, after: Provenance, timer: PairedTimer, temporary: Path) -> list[str]:
    notes = _leave_verdict(stored, after, temporary)
    if stored.version or stored.model_id:
        with reaching_store() as client:
            _mark(client, stored, after)
            if stored.version and after.failed:
                notes += withdraw_aliases(client, stored.version)
            # Only a first pass may move the alias: checking an old version mustn't undo a promotion.
            if stored.version and after.verified and stored.version.state != VERIFIED:
                marked = model_versions.find(client, stored.version.name, stored.version.number)
                notes.append(PromotionPolicy(marked, after, timer).settle(client).alias_note or "")
    return notes


def _passes_its_own_check(
    executor: Executor, compiled: Compiled, model: ModelFiles | Given, provenance: Provenance
) -> bool:
    """The first release checked a model on its samples alone, and not through the loader that it stored."""
    job = CheckModel(compiled=compiled, model=model, environment=provenance.environment, awkward=False)
    return compiled.library.format_version == 1 and checked(executor, job).passed


def _ask_for_rebuild(stored: Stored, provenance: Provenance) -> str:
    """It goes on loading, and keeps its aliases, so that no service is left without a model."""
    assert provenance.verification is not None
    if stored.version:
        with reaching_store() as client:
            model_versions.set_tags(
                client, stored.version, {tags.NEEDS_REBUILD: provenance.verification.problems[0]}
            )
    cure = f"tvmflow rebuild {guard.quoted(stored.uri)}" if provenance.source else "tvmflow.log_model, again"
    return (
        "This model passes the check of the release that stored it, so it still loads and keeps its aliases. "
        f"A rebuild cures it, and takes those aliases if it is for the same target. Run: {cure}"
    )


def _require_runnable(provenance: Provenance, compiled: Path, address: str, where: str) -> None:
    """A remote device's own fitness is found when it is first reached."""
    manifest = flavor.manifest_of(provenance)
    if where == "local":
        try:
            guard.check(manifest, compiled, address)
        except IncompatibleModelError as error:
            raise MachineError(str(error)) from None
    elif problem := guard.damage(manifest, compiled):
        raise MachineError(f"The model is damaged: {problem}.")


def _leave_verdict(stored: Stored, provenance: Provenance, temporary: Path) -> list[str]:
    """Put the result among the model's files too, since MLflow's own loading reads no tags. Return notes."""
    verdict.write(temporary, tags.evidence_tags(provenance)[tags.STATE])
    try:
        with reaching_store() if stored.version or stored.model_id else nullcontext():
            get_artifact_repository(stored.location).log_artifact(str(temporary / verdict.FILE), COMPILED)
    except (MachineError, OSError) as error:
        return [
            f"The result wasn't stored with the model's files, so MLflow's loading won't know of it. {error}"
        ]
    return []


def _mark(client: MlflowClient, stored: Stored, provenance: Provenance) -> None:
    values = tags.evidence_tags(provenance)
    if stored.model_id:
        if_present(client.set_logged_model_tags, stored.model_id, values)  # It may have been deleted.
    if version := stored.version:
        number = str(version.number)
        model_versions.set_tags(client, version, values)
        for key in tags.TIMINGS & (version.tags.keys() - values.keys()):
            model_versions.if_permitted(
                functools.partial(client.delete_model_version_tag, version.name, number, key)
            )
        client.update_model_version(
            version.name, number, tags.with_new_evidence(version.description, provenance)
        )


def _outcome(
    stored: Stored, provenance: Provenance, notes: list[str], needs_rebuild: bool = False
) -> Verified:
    verification, timing = provenance.verification, provenance.timing
    assert verification is not None
    return Verified(
        model_uri=stored.uri,
        verified=provenance.verified and not provenance.is_over_budget,
        error=provenance.accuracy.error if provenance.accuracy else None,
        weights=provenance.model.weights,
        reference=verification.reference,
        also=verification.also,
        device=provenance.environment.device,
        latency_ms=milliseconds(timing.seconds if timing else None),
        reference_latency_ms=milliseconds(timing.reference_seconds if timing else None),
        peer=timing.peer if timing and timing.reference_seconds else None,
        speedup=timing.speedup if timing else None,
        outputs=verification.outputs,
        notices=(*verification.problems, *verification.caveats, *notes),
        checked_on=verification.tried,
        samples=verification.samples,
        needs_rebuild=needs_rebuild,
    )
