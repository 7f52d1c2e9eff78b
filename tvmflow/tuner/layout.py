"""`--layout auto`: whether the other layout is worth one more lowering of the model."""

from tvmflow.domain.plan import GraphPlan
from tvmflow.domain.summary import TaskStatus
from tvmflow.journal.state import RunState
from tvmflow.tuner.gain import least_seconds

LOW_SHARE = 0.2
"""Of the roofline. Convolutions that fill their vectors with channels start well above it."""


def other_layout(state: RunState) -> GraphPlan | None:
    """Return the plan to try, at most once a run and only before search."""
    graph, tasks = state.next_graph, list(state.tasks.values())
    if graph is None or graph.lowering != ("tiled", "channels_last") or state.roofline is None:
        return None
    if len(state.lowerings) > 1 or len(state.graph_attempts) > 1 or state.trials:
        return None
    convolutions = [task for task in tasks if any("conv" in name.lower() for name in task.task.operators)]
    if all(task.status is TaskStatus.REUSED for task in convolutions):
        return None
    total = sum(task.task.calls * (task.seconds or 0) for task in tasks)
    taken = sum(task.task.calls * (task.seconds or 0) for task in convolutions)
    least = sum(task.task.calls * least_seconds(task.task, state.roofline) for task in convolutions)
    return graph.changed(layout="channels_first") if taken > total / 2 and least < LOW_SHARE * taken else None
