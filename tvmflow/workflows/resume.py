"""Continue a run from its journal."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from pydantic import JsonValue

from tvmflow import models
from tvmflow.config.options import parse_options
from tvmflow.config.settings import Settings
from tvmflow.domain.environment import Environment
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.summary import Summary
from tvmflow.errors import InputError, TvmflowError
from tvmflow.files import replacing
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.folder import RunFolder, unwritable
from tvmflow.journal.start import start_event
from tvmflow.journal.state import RunState
from tvmflow.journal.summary import summarise
from tvmflow.registry import local_copies, model_versions
from tvmflow.tracking import links, queries, results, runs, store, tags
from tvmflow.tracking.background_sync import catch_up
from tvmflow.workflows.observer import Observer
from tvmflow.workflows.preflight import readiness
from tvmflow.workflows.preflight.housekeeping import tidy
from tvmflow.workflows.preflight.machine import start_preflight
from tvmflow.workflows.progress import python_observer
from tvmflow.workflows.session import Session, pinned_records

_IDENTITY = {"device": "device", "target": "target", "tvm_version": "TVM version", "threads": "threads"}


def resume(run: str, time: str | float | None = None, executor: str | None = None) -> Summary:
    """Continue an interrupted run. With `time`, search for that much longer, also if the run had finished.

    `executor` replaces the run's own, as when its cluster is gone.
    Raises InputError if the run is still going on, or if its model, target or machine has changed.
    """
    return resume_run(run, time, python_observer(), executor)


def resume_run(
    run: str, time: str | float | None, observer: Observer, executor: str | None = None
) -> Summary:
    options = parse_options({"time": time, "executor": executor}, ())
    extra = options.get("time")
    observer.preparing("Reading the run")
    run_id = runs.find_run(run)
    folder = RunFolder.of(run_id)
    opened_with = _fetch_journal(run_id, folder)
    with Journal(folder.journal) as journal:
        state = journal.state
        # A run that was killed before its first line has only the store's note of its settings.
        settings = (
            Settings.model_validate(state.settings)
            if state.start
            else Settings.model_validate_json(opened_with)
        )
        if extra is None and state.end and state.end.exit_status == 0:
            return _finish_tracking(run_id, journal, settings, observer)
        changes: dict[str, JsonValue] = {}
        if isinstance(extra, float):
            changes = {"time": state.search_seconds + extra, "trials": None}
        if "executor" in options:
            changes["executor"] = str(options["executor"])
        settings = settings.model_copy(update=changes)
        with start_preflight(settings) as preflight, ExitStack() as stack:
            observer.preparing("Checking the model and this machine")
            local_copies.restore(folder, state)
            model = _same_model(state, settings, folder, preflight.on_gpu)
            environment = preflight.environment()
            _require_same_environment(state, environment)
            notices = preflight.require()
            pinned = pinned_records(settings)
            info = model.info if isinstance(model, models.LoadedModel) else state.start and state.start.model
            readiness.require_for_run(run_id, model_versions.name_for(settings, info) if info else None)
            workers = stack.enter_context(preflight.run_executor(observer))
            if journal.damaged_lines:
                notices.append(f"{journal.damaged_lines} of the journal's lines were damaged, and left out.")
            if state.start:
                journal.append(events.RunResumed(changes=changes))
            if isinstance(model, models.LoadedModel):
                notices += model.notices
                if not state.start:
                    journal.append(start_event(run_id, settings, model.info, model.plan, environment))
            session = Session(run_id, journal, workers, settings, environment, observer, pinned)
            return session.run(model, notices)


def _fetch_journal(run_id: str, folder: RunFolder) -> str:
    """Bring the latest journal to the run's folder. Return the settings that the run was opened with."""
    with store.reaching_store() as client:
        run = queries.writable_run(client, run_id)
        has_journal = any(file.path == folder.journal.name for file in client.list_artifacts(run_id))
    opened_with: str | None = run.data.tags.get(tags.SETTINGS)
    if opened_with is None:
        raise InputError(f"The run {run_id} wasn't begun by `tvmflow tune`, so there is nothing to continue.")
    if has_journal:
        with runs.journal_of(run_id) as latest:
            if latest != folder.journal:
                _install(latest, folder)
    elif not folder.journal.exists() and tags.FORMAT in run.data.tags:
        raise InputError(
            f"The run {run_id} has no journal in {folder.root}, nor among its artifacts. "
            "Resume it on the machine and with the TVMFLOW_HOME that it began with, or tune again."
        )
    return opened_with


def _install(journal: Path, folder: RunFolder) -> None:
    try:
        with replacing(folder.journal) as draft:
            shutil.copyfile(journal, draft)
    except OSError as error:
        raise unwritable(folder.root, error) from error


def _finish_tracking(run_id: str, journal: Journal, settings: Settings, observer: Observer) -> Summary:
    """The work is done, though the store may not have heard."""
    tidy()
    observer.opened(journal, settings, links.run_link(run_id))
    observer.preparing("This run has finished. Add --time to search for longer.")
    catch_up(run_id, RunFolder.of(run_id))
    results.bring_up_to_date(journal.state)
    return summarise(journal.state)


def _same_model(
    state: RunState, settings: Settings, folder: RunFolder, on_gpu: Callable[[], bool]
) -> models.LoadedModel | ModelFiles:
    """Return the run's own copy of its model, or the model loaded afresh where that copy is gone."""
    try:
        loaded = models.load(settings, on_gpu)
    except TvmflowError:
        # The source has moved, or can't be reached: that is no change to the model.
        if not Path(settings.model).is_file():
            with suppress(InputError):
                return models.reopen(folder.model, settings, on_gpu, state.build_plan)
        raise
    if state.start and loaded.info.sha256 != state.start.model.sha256:
        raise InputError(
            f"{settings.model} has changed since the run began. Put the old one back, or tune the new one: "
            "it reuses this run's records wherever they still apply."
        )
    if not models.is_current(folder.model) and state.prepared and state.prepared.plan != loaded.plan:
        with suppress(InputError):  # It keeps the plan that its retries and its choice of precisions came to.
            return models.reopen(folder.model, settings, on_gpu, state.prepared.plan)
    return models.saved_files(folder.model) if models.is_current(folder.model) else loaded


def _require_same_environment(state: RunState, now: Environment) -> None:
    then = state.start.environment if state.start else None
    if then is None or then.key == now.key:
        return
    differences = "; ".join(
        f"its {label} was {getattr(then, field)}, and is now {getattr(now, field)}"
        for field, label in _IDENTITY.items()
        if getattr(then, field) != getattr(now, field)
    )
    raise InputError(
        f"The run can't continue here: {differences}. Resume it where it began, or tune again here."
    )
