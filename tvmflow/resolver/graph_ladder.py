"""Which remedy comes next when a stage that handles the whole model has failed."""

from collections.abc import Callable, Sequence

from tvmflow.domain.build_plan import BuildPlan
from tvmflow.domain.failure import Failure, FailureKind
from tvmflow.domain.plan import GraphPlan
from tvmflow.journal.events import GraphAttemptStarted, ModelPrepared
from tvmflow.resolver import remedies
from tvmflow.resolver.ladder import account, name_of

KEEP_LAST_MODEL = "keep_last_model"
CUT = "run_in_onnx_runtime"
_RESUME = "resume"


def next_retry(
    failure: Failure,
    graph: GraphPlan,
    earlier: Sequence[GraphAttemptStarted],
    spare_scratch: str | None = None,
    *,
    prepared: ModelPrepared | None = None,
    has_model: bool = False,
    remembered: str | None = None,
) -> GraphAttemptStarted | None:
    """`has_model` says that an earlier model of this run has passed its check."""

    def use_other_scratch(failure: Failure, graph: GraphPlan) -> GraphPlan | None:
        """Put temporary files in the system's own temporary folder."""
        return graph.changed(scratch=spare_scratch) if spare_scratch not in {None, graph.scratch} else None

    ladder: list[Callable[[Failure, GraphPlan], GraphPlan | None]] = [try_stage_again]
    if failure.kind is FailureKind.ENVIRONMENT:
        ladder = [use_other_scratch]
    elif failure.kind is FailureKind.EXPORT and not has_model:
        ladder += [export_archive]
    elif not has_model and _depends_on_lowering(failure):
        ladder += [keep_model_layout, use_stock_pipeline, stop_fusing]
    ladder.sort(key=lambda remedy: name_of(remedy) != remembered)
    used: set[str] = set()
    for retry in earlier:
        used = set() if retry.remedy == _RESUME else used | {retry.remedy}
    for change in BUILD_REMEDIES:
        if (
            prepared
            and not has_model
            and name_of(change) not in used
            and (build := change(failure, prepared))
        ):
            return GraphAttemptStarted(build=build, **account(change, prepared.plan, build))
    for remedy in ladder:
        if name_of(remedy) not in used and (following := remedy(failure, graph)):
            return GraphAttemptStarted(graph=following, **account(remedy, graph, following))
    if has_model and failure.kind is not FailureKind.ENVIRONMENT:
        description = "Keep the model that last passed its check, and its schedules."
        return GraphAttemptStarted(remedy=KEEP_LAST_MODEL, description=description)
    return None


def after_resume(graph: GraphPlan) -> GraphAttemptStarted:
    """Whatever stopped the run may have been mended since, so every remedy is open again."""
    return GraphAttemptStarted(graph=graph, remedy=_RESUME, description="Try again when the run is resumed.")


def in_onnx_runtime(plan: BuildPlan) -> GraphAttemptStarted:
    """The model was cut before its run began, since one that can't be is bad input, and gets no run."""
    return GraphAttemptStarted(
        remedy=CUT,
        description="Run those nodes in ONNX Runtime, inside the same version, and compile the rest.",
        changes={"cuts": ([], list(plan.cuts))},
    )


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
    return graph.changed(pipeline="unfused") if graph.pipeline != "unfused" else None


def compute_in_float32(failure: Failure, prepared: ModelPrepared) -> BuildPlan | None:
    """Compute the model's 16-bit floats in float32, as the reference does."""
    is_rounding = failure.kind is FailureKind.WRONG_RESULT and prepared.computes_in_halves
    return prepared.plan.changed(widen_halves=True) if is_rounding else None


BUILD_REMEDIES = (compute_in_float32,)
"""These change the build plan, so the model is prepared again. They come before the others."""


def _depends_on_lowering(failure: Failure) -> bool:
    """Every pipeline starts from the same import, and a kernel that no schedule cures is itself at fault."""
    evidence = failure.evidence
    return (
        evidence.stage not in {"prepare", "import"}
        and evidence.kernel is None
        and failure.kind is not FailureKind.RUN_TIMEOUT
    )
