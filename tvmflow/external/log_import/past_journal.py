"""Past work, written out as the journal that it would have had."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.evidence import Evidence
from tvmflow.domain.failure import WHOLE_MODEL, Failure, FailureKind
from tvmflow.domain.plan import GraphPlan
from tvmflow.domain.task import Task
from tvmflow.external import trials
from tvmflow.external.log_import import PastTask, PastTrial, PastWork
from tvmflow.external.log_import.clock import Clock
from tvmflow.journal import events
from tvmflow.journal.state import RunState
from tvmflow.journal.task_state import TaskState
from tvmflow.report.text import count, duration
from tvmflow.resolver import diagnosis, plain_words

HIDDEN_BY_VERIFY = " VerifyGPUCode also rejects a schedule that fails to lower, and hides that error."
NO_CANDIDATE = (
    "It had its turn, and the search proposed no candidate. "
    "Import the whole work folder: the task's own log counts what each postprocessor rejected."
)
STARVED = "It never had a turn. Raise max_trials_global, or lower num_trials_per_iter."
CUT_SHORT = "An error ended the tuning before this task had a trial, so mend that error first."
UNTOLD = "It has no trial, and the files don't say why: no candidate was valid, or the budget ran out."


@dataclass(frozen=True)
class Pairing:
    past: PastTask
    task: Task
    listing: str | None = None
    """Of its best trial, where the files give only the trace."""


def entries_of(
    start: events.RunStarted, work: PastWork, pairings: Sequence[Pairing], notices: Sequence[str]
) -> Iterator[events.Entry]:
    """The entries keep the intervals between the work's own time stamps, without its pauses, and end now."""
    clock, state = Clock(work.stamps), RunState()
    clock.seconds = max(clock.seconds, work.seconds or 0)
    shift = time.time() - clock.seconds
    for number, (elapsed, event) in enumerate(_events(start, work, pairings, notices, state, clock), start=1):
        entry = events.Entry(number=number, time=elapsed + shift, event=event)
        state.apply(entry)
        yield entry


def notices_of(work: PastWork) -> Iterator[str]:
    for reason, amount in work.skipped.items():
        yield f"Skipped {count(amount, 'line')}: {reason}."
    yield from work.notes
    if counted := sum(task.counted for task in work.tasks):
        yield f"The log gives {count(counted, 'trial')} only by number: neither valid nor failed here."
    if len(work.tasks) > 1 and any(task.calls is None for task in work.tasks):
        yield "The files don't say how often the model calls each task. Where they don't, it counts once."
    if work.tasks and not (work.stamps or work.seconds):
        yield "The files have no time stamps, so how long the tuning took isn't known."
    if pauses := Clock(work.stamps).pauses:
        yield f"The search's time leaves out {count(len(pauses), 'pause')}, of {duration(sum(pauses))}."
    if work.rank is not None:
        yield f"The files hold several targets, and each gets a run. This one is for {work.targets[0]}."


def _events(
    start: events.RunStarted,
    work: PastWork,
    pairings: Sequence[Pairing],
    notices: Sequence[str],
    state: RunState,
    clock: Clock,
) -> Iterator[tuple[float, events.Event]]:
    """`state` is the fold of the events yielded so far."""
    yield 0, start
    for text in notices:
        yield 0, events.Noticed(text=text)
    tasks = tuple(pairing.task for pairing in pairings)
    yield 0, events.TasksExtracted(graph=GraphPlan(pipeline="stock"), tasks=tasks)
    yield 0, events.StageEntered(stage="search")
    for past, key in ((pairing.past, pairing.task.key) for pairing in pairings):
        if past.counted or past.gflops:
            yield 0, events.TrialsCounted(task=key, count=past.counted, gflops=past.gflops)
    trials = [(pairing, trial) for pairing in pairings for trial in pairing.past.trials]
    best = {pairing.task.key: pairing.past.best_seconds for pairing in pairings}
    for pairing, trial in sorted(trials, key=lambda item: item[1].time or math.inf):
        key = pairing.task.key
        listing = trial.listing or (pairing.listing if trial.seconds == best[key] else None)
        yield clock.at(trial.time), _trial_event(state.tasks[key], trial, listing)
    for task, failure in _failures(work, pairings, state):
        yield clock.seconds, events.AttemptFailed(task=task, failure=failure)
    yield clock.seconds, events.RunEnded(exit_status=0)


def _failures(work: PastWork, pairings: Sequence[Pairing], state: RunState) -> list[tuple[str, Failure]]:
    """The error that ended the work is a failure of the task that it hit, or else of the whole model."""
    failed = [pairing for pairing in pairings if not state.tasks[pairing.task.key].variant]
    error, sign = work.error, work.error and plain_words.sign_in(work.error.text)
    if error and sign and sign.follows_a_task and failed:
        error = None
    found: dict[str, Failure] = {}
    if error:
        hit = next((each for each in failed if each.past is work.culprit and _is_silent(each.past)), None)
        evidence = Evidence(error=error.text, details=error.details)
        happened = f"The log ends with: {diagnosis.headline(error.text)}"
        found[hit.task.key if hit else WHOLE_MODEL] = _with_advice(
            diagnosis.explained(error.kind, happened, evidence)
        )
    for pairing in (each for each in failed if each.task.key not in found):
        if error and _is_silent(pairing.past) and not pairing.past.picked:
            found[pairing.task.key] = Failure(kind=FailureKind.STARVED, cause=CUT_SHORT)
        else:
            found[pairing.task.key] = _with_advice(_diagnose(state.tasks[pairing.task.key], pairing.past))
    return list(found.items())


def _is_silent(past: PastTask) -> bool:
    return not past.trials and not any(past.rejections.values())


def _with_advice(failure: Failure) -> Failure:
    """It goes between the plain sentence and TVM's own text."""
    opening, _, happened = failure.cause.partition(". ")
    today = plain_words.today(failure.kind, failure.evidence.error or "")
    return failure.changed(cause=f"{opening}. {today} {happened}")


def _trial_event(task: TaskState, trial: PastTrial, listing: str | None) -> events.Event:
    candidate = Candidate(origin=Origin.SEARCH, decisions=trial.decisions, trace=trial.trace)
    if trial.error is None:
        return trials.passed(task, candidate, trial.seconds, listing)
    return trials.failed(task, candidate, trial.error, trial.step, trial.kind)


def _diagnose(task: TaskState, past: PastTask) -> Failure:
    if found := trials.failure_of_trials(task):
        return found[0]
    if any(past.rejections.values()):
        failure = diagnosis.of_rejections(past.rejections, None)
        hint = HIDDEN_BY_VERIFY if past.rejections.get("VerifyGPUCode") else ""
        return failure.model_copy(update={"cause": failure.cause + hint})
    if past.picked is None:
        return diagnosis.explained(FailureKind.UNKNOWN, UNTOLD)
    if past.picked:
        return diagnosis.explained(FailureKind.NO_VALID_CANDIDATE, NO_CANDIDATE)
    return diagnosis.explained(FailureKind.STARVED, STARVED)
