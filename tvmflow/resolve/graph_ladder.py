"""Which remedy comes next when a stage that handles the whole model has failed."""

from collections.abc import Callable, Sequence

from tvmflow.domain.failure import GRAPH, Failure, FailureKind
from tvmflow.domain.plan import GraphPlan
from tvmflow.journal.events import AttemptStarted
from tvmflow.resolve import remedies
from tvmflow.resolve.ladder import describe, name_of


def next_graph_retry(
    failure: Failure, graph: GraphPlan, earlier: Sequence[AttemptStarted], spare_scratch: str
) -> AttemptStarted | None:
    """Each remedy is used once, so the ladder ends."""

    def use_other_scratch(failure: Failure, graph: GraphPlan) -> GraphPlan | None:
        """Put temporary files in the system's own temporary folder."""
        return graph.changed(scratch=spare_scratch) if graph.scratch != spare_scratch else None

    ladder: Sequence[Callable[[Failure, GraphPlan], GraphPlan | None]]
    if failure.kind is FailureKind.ENVIRONMENT:
        ladder = [use_other_scratch] if failure.evidence.get("stage") in {"build", "run"} else []
    elif failure.kind is FailureKind.EXPORT:
        ladder = [try_stage_again, export_archive]
    elif failure.evidence.get("stage") == "import":
        ladder = [try_stage_again]
    else:
        ladder = [try_stage_again, keep_model_layout, use_stock_pipeline, stop_fusing]
    used = {retry.remedy for retry in earlier}
    for remedy in ladder:
        if name_of(remedy) not in used and (following := remedy(failure, graph)):
            return AttemptStarted(
                task=GRAPH, graph=following, remedy=name_of(remedy), description=describe(remedy)
            )
    return None


def try_stage_again(failure: Failure, graph: GraphPlan) -> GraphPlan | None:
    """Try again in a fresh worker, since something else killed the last one."""
    return graph if remedies.was_killed(failure) else None


def export_archive(failure: Failure, graph: GraphPlan) -> GraphPlan | None:
    """Export an archive of object files, which needs no linker."""
    return None if graph.archive else graph.changed(archive=True)


def keep_model_layout(failure: Failure, graph: GraphPlan) -> GraphPlan | None:
    """Keep the model's own layout, with channels first."""
    return graph.changed(layout="channels_first") if graph.lowering == ("tiled", "channels_last") else None


def use_stock_pipeline(failure: Failure, graph: GraphPlan) -> GraphPlan | None:
    """Lower the model with TVM's own graph pipeline."""
    return graph.changed(pipeline="stock") if graph.pipeline == "tiled" else None


def stop_fusing(failure: Failure, graph: GraphPlan) -> GraphPlan | None:
    """Lower the model with a kernel for each operator."""
    return graph.changed(pipeline="unfused") if graph.pipeline == "stock" else None
