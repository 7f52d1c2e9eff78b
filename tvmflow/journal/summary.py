"""A run's state, cut down to its summary."""

from collections import Counter
from collections.abc import Iterator

from tvmflow.domain.candidate import Origin
from tvmflow.domain.failure import WHOLE_MODEL
from tvmflow.domain.outcome import PARTS
from tvmflow.domain.summary import FailureSummary, HandSchedule, Summary, TaskCounts, TaskStatus, TrialCounts
from tvmflow.journal.events import AttemptStarted
from tvmflow.journal.state import RunState
from tvmflow.journal.task_state import Attempt

_Attempt = Attempt[AttemptStarted]


def summarise(state: RunState) -> Summary:
    statuses = Counter(task.status.value for task in state.tasks.values())
    timing, search = state.timing, state.search_speedup
    return Summary(
        run_id=state.start.run_id if state.start else "",
        model_uri=state.registration.model_uri if state.registration else None,
        verified=bool(state.verification and state.verification.verifies),
        checked_on=state.verification.tried if state.verification else (),
        weights=state.start.model.weights if state.start else None,
        latency_ms=milliseconds(timing.seconds if timing else None),
        reference_latency_ms=milliseconds(timing.reference_seconds if timing else None),
        speedup=timing.speedup if timing else None,
        search_speedup=search.ratio if search else None,
        search_speedup_interval=(search.low, search.high) if search else None,
        hand_schedule=hand_schedule(state),
        onnx_runtime_share=min(1, parts / timing.seconds)
        if timing and (parts := state.profile.get(PARTS))
        else None,
        precision=state.build_plan.precision if state.build_plan.lowers else "model",
        error=state.precision.accuracy.error if state.precision.accuracy else None,
        seconds=state.seconds,
        search_seconds=state.search_seconds,
        tasks=TaskCounts(total=len(state.tasks), **statuses),
        trials=TrialCounts(total=state.trials, valid=state.valid_trials, failed=state.failed_trials),
        failures=tuple(
            FailureSummary(
                task=task,
                kind=attempt.failure.kind,
                cause=attempt.failure.cause,
                remedy=following.retry.description if following and following.retry else None,
                outcome=outcome,
            )
            for task, attempt, following, outcome in failed_attempts(state)
            if attempt.failure
        ),
        notices=tuple(state.notices),
        exit_status=state.end.exit_status if state.end else None,
    )


def hand_schedule(state: RunState) -> HandSchedule | None:
    """Each schedule was timed side by side with the best before it, so their costs can be divided."""
    for task in state.tasks.values():
        costs = (row.cost for row in task.trials if row.trial.candidate.origin is Origin.GIVEN and row.cost)
        if (own := next(costs, None)) and task.seconds and (kept := task.chosen[0].cost):
            first = task.first[0]
            is_first = first.trial.candidate.origin is Origin.GIVEN and first.seconds
            ratio = (first.seconds or 0) / task.seconds if is_first else own / kept
            tuned = 1e3 * task.seconds
            return HandSchedule(latency_ms=ratio * tuned, tuned_latency_ms=tuned, speedup=ratio)
    return None


def failed_attempts(state: RunState) -> Iterator[tuple[str, _Attempt, _Attempt | None, TaskStatus]]:
    """Yield each failed attempt with its task, the retry that followed it, and how the task ended."""
    graph_failed = bool(state.graph_attempts and state.graph_attempts[-1].failure)
    graph_outcome = TaskStatus.UNRESOLVED if graph_failed else TaskStatus.RESOLVED
    histories = [(WHOLE_MODEL, state.attempts_of(WHOLE_MODEL), graph_outcome)]
    for key, task in state.known_tasks.items():
        histories.append((key, task.attempts, task.status if key in state.tasks else graph_outcome))
    for key, attempts, outcome in histories:
        for attempt, following in zip(attempts, [*attempts[1:], None], strict=False):
            if attempt.failure:
                yield key, attempt, following, outcome


def cures(state: RunState) -> dict[str, str]:
    """Return the name of the remedy that cured each task, or the whole model, for later runs to try first."""
    last: dict[str, _Attempt] = {
        key: task.attempts[-1] for key, task in state.tasks.items() if task.status is TaskStatus.RESOLVED
    }
    if state.graph_attempts:
        last[WHOLE_MODEL] = state.graph_attempts[-1]
    return {
        key: attempt.retry.remedy for key, attempt in last.items() if attempt.retry and not attempt.failure
    }


def milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else 1e3 * seconds
