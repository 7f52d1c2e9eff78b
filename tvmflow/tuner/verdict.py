"""Whether a tuned run has done its job."""

from tvmflow.config.settings import Settings
from tvmflow.domain.candidate import Origin
from tvmflow.domain.outcome import Library
from tvmflow.domain.summary import TaskStatus
from tvmflow.journal.events import TrialFailed
from tvmflow.journal.state import RunState

_NAMED = 3


def problem(state: RunState, settings: Settings) -> str | None:
    """Return why the run counts as failed, or None."""
    if state.graph_attempts and (failure := state.graph_attempts[-1].failure):
        return failure.cause
    if state.library is None:
        return "No model was compiled."
    if state.verification and not state.verification.passed:
        return "The compiled model failed its check."
    if unresolved := _named(state, TaskStatus.UNRESOLVED):
        advice = "" if settings.resolve else " Run without --no-resolve to try the remedies."
        return f"No working schedule was found for {unresolved}.{advice}"
    return _not_as_asked(state, state.library) if settings.strict else None


def _not_as_asked(state: RunState, library: Library) -> str | None:
    for key, task in state.tasks.items():
        given = [row.trial for row in task.trials if row.trial.candidate.origin is Origin.GIVEN]
        if given and isinstance(last := given[-1], TrialFailed):
            return f"--strict allows no stand-in for your schedule of {key}, which failed: {last.message}"
    if fallen := _named(state, TaskStatus.FALLBACK):
        return f"--strict allows no fallback, and a default schedule was needed for {fallen}."
    if untuned := library.kernels - library.kernels_with_record:
        return f"--strict allows no fallback, and {untuned} of the model's kernels have a default schedule."
    return None


def _named(state: RunState, status: TaskStatus) -> str:
    keys = [key for key, task in state.tasks.items() if task.status is status]
    return ", ".join(keys[:_NAMED]) + (f" and {len(keys) - _NAMED} more" if len(keys) > _NAMED else "")
