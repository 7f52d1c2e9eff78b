"""A model that is over its error budget: which tasks cost most, and the mix to try in its place."""

from tvmflow.domain.evidence import Evidence
from tvmflow.domain.failure import Failure, FailureKind
from tvmflow.domain.precision import Choices, percent
from tvmflow.journal.events import GraphAttemptStarted
from tvmflow.journal.state import RunState
from tvmflow.resolver import diagnosis

FIRST_TARGET = 0.9
"""Of the budget. The samples that choose have also calibrated, so others do a little worse."""
TIGHTENING = 0.8
MOST_MIXES = 4
"""After so many were over the budget, the model keeps its own precision."""
NAMED = 3


def target(state: RunState) -> float:
    """Return the error that the next mix may have on the samples that choose."""
    budget, precision = state.build_plan.max_error, state.precision
    budget = 1 if budget is None else budget  # Without a budget, only an error without bound is a failure.
    allowed = FIRST_TARGET * budget
    chosen_at = {frozenset(mix.tasks.items()): mix.error for mix in precision.mixes}
    for tasks, accuracy in precision.judged:
        promised = chosen_at.get(frozenset(tasks.items()))
        if accuracy.exceeds(budget) and promised is not None and promised <= allowed:
            allowed = max(promised, 0) * max(
                TIGHTENING**2, min(TIGHTENING, FIRST_TARGET * budget / accuracy.error)
            )
    return allowed


def diagnose(state: RunState) -> Failure:
    accuracy, harms = state.precision.accuracy, state.precision.harms
    assert accuracy is not None
    own = {task: harms[task][kind] for task, kind in state.mix.items() if kind in harms.get(task, ())}
    worst = sorted(own, key=lambda task: -own[task])
    named = ", ".join(f"{task} ({percent(own[task])} alone)" for task in worst[:NAMED])
    cause = accuracy.sentence(state.build_plan.max_error)
    units = " Those are shares of the outputs' norm." if accuracy.measure else ""
    return diagnosis.explained(
        FailureKind.ACCURACY,
        f"{cause} The tasks that cost most are {named}.{units}" if named else cause,
        Evidence(stage="verify", harms={task: percent(own[task]) for task in worst}),
    )


def raise_precision(state: RunState) -> GraphAttemptStarted:
    before, after = state.mix, _next_mix(state)
    changes = {
        task: (before.get(task, "model"), after.get(task, "model"))
        for task in {**before, **after}
        if before.get(task) != after.get(task)
    }
    description = f"Raise the precision of what costs most: {len(changes)} of {len(before)} lowered tasks."
    return GraphAttemptStarted(
        remedy="raise_precision",
        description=description if after else "Give every task the model's own precision.",
        build=state.build_plan.changed(lowered=state.precision.by_node(after)),
        changes=changes,
    )


def _next_mix(state: RunState) -> Choices:
    precision, allowed = state.precision, target(state)
    failed = [tasks for tasks, accuracy in precision.judged if accuracy.exceeds(state.build_plan.max_error)]
    fitting = [mix.tasks for mix in precision.mixes if mix.error <= allowed and mix.tasks not in failed]
    return max(fitting, key=precision.gain_of, default={}) if len(failed) < MOST_MIXES else {}
