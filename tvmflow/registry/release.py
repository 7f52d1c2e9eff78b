"""The last stage of a run: log and register what the tuner left, and settle the aliases."""

import functools
import hashlib
from contextlib import ExitStack
from pathlib import Path

from tvmflow.config.secrets import redact
from tvmflow.config.settings import Settings
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import Compiled
from tvmflow.domain.outcome import Registration
from tvmflow.domain.provenance import Provenance
from tvmflow.execution.executor import Executor
from tvmflow.execution.local.pool import LocalExecutor
from tvmflow.execution.rpc.wiring import with_devices
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.folder import RunFolder
from tvmflow.journal.records import RECORD_FILE, WORKLOAD_FILE, best_records
from tvmflow.journal.state import RunState
from tvmflow.models.saved import PYTHON_FILE
from tvmflow.registry import flavor, gate, model_versions, upload
from tvmflow.registry.local_copies import source_files
from tvmflow.registry.paired_timing import time_against
from tvmflow.registry.promotion import PromotionPolicy
from tvmflow.registry.storable import made_storable
from tvmflow.tracking import reuse
from tvmflow.tracking.store import reaching_store
from tvmflow.user_code import require_address


def release(
    journal: Journal, executor: Executor | None, folder: RunFolder, model: ModelFiles, settings: Settings
) -> Registration | None:
    """Return None when there is no model, or it failed its check or budget. Repeating adds nothing."""
    state = journal.state
    provenance = _provenance(state, model, settings)
    if state.is_choosing_precision:
        return None
    if state.start is None or provenance is None or provenance.failed or provenance.is_over_budget:
        return None
    if state.registration:
        return state.registration
    journal.append(events.StageEntered(stage="register"))
    for caveat in provenance.verification.caveats if provenance.verification else ():
        journal.append(events.Noticed(text=caveat))

    # Not the library's checksum: a resumed run may link the same kernels into other bytes.
    schedules = [(record.workload, record.trace) for record in best_records(state)]
    key = hashlib.sha256(repr((state.start.run_id, state.graph, schedules)).encode()).hexdigest()[:32]
    with ExitStack() as stack:
        if executor is None:
            pool = LocalExecutor(threads=provenance.environment.threads)
            executor = stack.enter_context(with_devices(pool, settings.measure))
        provenance = made_storable(
            executor,
            provenance,
            folder.compiled,
            model,
            lambda text: journal.append(events.Noticed(text=text)),
            runs_library=settings.measure == "local",
            flop=state.flop,
        )
        package = flavor.Package(provenance, folder.compiled, _kept_files(state, folder, model, settings))
        client = stack.enter_context(reaching_store())
        model_id = upload.log(client, package, state.start.run_id, key, "model", step=state.trials)
        compiled = Compiled(folder.compiled, provenance.library)
        timer = functools.partial(time_against, executor, compiled, model, provenance.environment)
        if settings.registers:
            version = upload.register(client, provenance, model_id, key)
            if twin := model_versions.earlier_twin(client, version):
                journal.append(
                    events.Noticed(
                        text=f"Version {version.number} has the same library and weights as version "
                        f"{twin.number}, so any difference between their timings is noise."
                    )
                )
            registration = PromotionPolicy(
                version, provenance, timer, settings.alias, settings.fail_if_slower
            ).settle(client)
        else:
            registration = Registration(model_uri=f"models:/{model_id}", verified=provenance.verified)
            if (limit := settings.fail_if_slower) is not None:
                alias = settings.alias or model_versions.CHAMPION
                usable = timer if provenance.verified else None
                passes, note = gate.judge_unregistered(client, provenance.name, alias, limit, usable)
                registration = registration.changed(alias_note=note, gate_failed=not passes)
    for note in (registration.alias_note or "").splitlines():
        journal.append(events.Noticed(text=note))
    journal.append(events.ModelLogged(registration=registration))
    return registration


def _provenance(state: RunState, model: ModelFiles, settings: Settings) -> Provenance | None:
    if (
        state.start is None
        or state.start.environment is None
        or state.prepared is None
        or state.library is None
    ):
        return None
    info, needs_data = state.prepared.model, state.verification and state.verification.needs_data
    return Provenance(
        name=model_versions.registered_name(settings.name or info.name),
        model=info.model_copy(update={"source": redact(info.source)}),
        environment=state.start.environment,
        library=state.library,
        verification=state.verification,
        timing=state.timing,
        accuracy=state.precision.accuracy,
        source=PYTHON_FILE if model.function else model.original.name,
        reference=settings.reference and require_address(settings.reference, "--reference").name,
        function=model.function,
        settings={name: str(getattr(settings, name)) for name in ("space", "layout", "precision", "seed")},
        plan=state.prepared.plan,
        samples="unusable" if needs_data else "given" if settings.data and not model.private else "generated",
    )


def _kept_files(state: RunState, folder: RunFolder, model: ModelFiles, settings: Settings) -> dict[str, Path]:
    """Return what compiling again needs. The repaired model is left out, since the source gives it."""
    files = source_files(model)
    if samples := model.shareable.samples:
        files[flavor.SAMPLES_FILE] = samples
    if settings.data and not model.private:
        files |= {f"{flavor.SAMPLE_SET}/{path.name}": path for path in model.sample_set}
    if state.precision.accuracy and settings.error:
        files[flavor.ERROR_FILE] = Path(require_address(settings.error, "--error").file)
    if settings.reference:
        files[flavor.REFERENCE_FILE] = Path(require_address(settings.reference, "--reference").file)
    reusable = folder.compiled / Path(reuse.ARTIFACT).name
    reusable.write_text(reuse.Reusable.of(state).model_dump_json(), encoding="utf-8")
    records = (reusable, folder.records / WORKLOAD_FILE, folder.records / RECORD_FILE)
    return files | {f"{flavor.RECORDS}/{path.name}": path for path in records if path.exists()}
