"""Complete in the store what an outage or a kill left on this machine alone."""

from collections.abc import Iterator

from tvmflow import models
from tvmflow.config.settings import Settings
from tvmflow.errors import INTERRUPTED, InputError, MachineError
from tvmflow.journal import events
from tvmflow.journal.file import Journal, Reader, is_open
from tvmflow.journal.folder import RunFolder
from tvmflow.journal.home import home
from tvmflow.journal.state import RunState
from tvmflow.registry.local_copies import slim
from tvmflow.tracking import opening, queries, results, runs, store, tags
from tvmflow.tracking.background_sync import BackgroundSync
from tvmflow.workflows.session import conclude
from tvmflow.workflows.sweep import SweepResult, end_sweep


def sync(run: str) -> RunState | SweepResult | None:
    """Complete a tuning run, or a sweep with its runs. None for a sweep that had ended already."""
    run_id = runs.find_run(run)
    if RunFolder.of(run_id).sweep.exists():
        return end_sweep(run_id, _sync_run)
    with store.reaching_store() as client:
        stored = queries.writable_run(client, run_id)
    if tags.SWEEP in stored.data.tags and stored.info.status != "RUNNING":
        return None
    return _sync_run(run_id)


def _sync_run(run_id: str) -> RunState:
    """Project a run's whole journal, and register its model if only that was left. Repeating adds nothing."""
    folder = RunFolder.of(run_id)
    with store.reaching_store() as client:
        owns_run = opening.is_ours(client.get_run(run_id))
    if not folder.journal.exists():
        raise InputError(
            f"This machine has no journal of run {run_id} in {folder.root}. "
            "Sync on the machine, and with the TVMFLOW_HOME, that tuned it."
        )
    with runs.journal_of(run_id) as latest:
        if latest != folder.journal:
            raise InputError(
                f"The store has more of run {run_id} than this machine: it was resumed elsewhere."
            )
    with Journal(folder.journal) as journal, BackgroundSync(run_id, folder, owns_run) as syncing:
        if owns_run and journal.state.start:
            _finish(journal, folder)
    if syncing.problem:
        raise MachineError(syncing.problem)
    results.bring_up_to_date(journal.state)
    slim(folder, journal.state)
    return journal.state


def unsynced_runs() -> Iterator[str]:
    """Yield the ids of this store's runs that have stopped on this machine, and that it may lack parts of."""
    folders = [RunFolder(root) for root in sorted((home() / "runs").glob("*"))]
    tunings = [one.journal for one in folders if one.journal.exists() and not one.synced.exists()]
    with store.reaching_store() as client:
        for file in [*tunings, *(one.sweep for one in folders if one.sweep.exists())]:
            run = None if is_open(file) else queries.get_run(client, file.parent.name)
            if run and run.info.lifecycle_stage == "active":
                yield file.parent.name


def _finish(journal: Journal, folder: RunFolder) -> None:
    """RunResumed comes first, so that the time since the run stopped doesn't count as its work."""
    state = journal.state
    ended_by_itself = state.end is not None and state.end.exit_status in (0, 1)
    if not ended_by_itself and _last_stage(journal) == "register":
        settings = Settings.model_validate(state.settings)
        environment = state.start.environment if state.start else None
        model = models.reopen(
            folder.model, settings, lambda: bool(environment and environment.on_gpu), state.build_plan
        )
        journal.append(events.RunResumed())
        try:
            conclude(journal, None, folder, model, settings)
        except MachineError as error:
            journal.append(events.RunEnded(exit_status=error.exit_status, message=str(error)))
            raise
    elif state.end is None:
        journal.append(events.RunResumed())
        journal.append(events.RunEnded(exit_status=INTERRUPTED, message="Its process was killed."))


def _last_stage(journal: Journal) -> str | None:
    happenings = (entry.event for entry in Reader(journal.path).new_entries())
    stages = [event.stage for event in happenings if isinstance(event, events.StageEntered)]
    return stages[-1] if stages else None
