"""`--layout auto`: whether the other layout is worth one more lowering of the model."""

from tvmflow.domain.plan import GraphPlan
from tvmflow.domain.summary import TaskStatus
from tvmflow.journal.state import RunState

IDLE_SHARE = 1 / 3
"""Of the model's measured time, spent on vector lanes that its channels are too few to fill."""


def other_layout(state: RunState) -> GraphPlan | None:
    """Return the plan to try, at most once a run and only before search."""
    graph = state.next_graph
    if graph is None or graph.lowering != ("tiled", "channels_last"):
        return None
    # The trials that a remedy needed were for a first schedule.
    has_searched = any(task.search_trials and len(task.attempts) == 1 for task in state.tasks.values())
    if len(state.lowerings) > 1 or state.was_retried or has_searched:
        return None
    total = idle = 0.0
    for task in state.tasks.values():
        seconds = task.task.calls * (task.seconds or 0)
        total += seconds
        # The run that left a record in this layout has already made the choice.
        if task.task.filled_lanes is not None and task.status is not TaskStatus.REUSED:
            idle += seconds * (1 - task.task.filled_lanes)
    return graph.changed(layout="channels_first") if idle > IDLE_SHARE * total else None
