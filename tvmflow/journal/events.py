"""What a journal can say. A stored format: add fields with defaults, and never rename or remove one."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, JsonValue, Tag

from tvmflow.domain.build_plan import BuildPlan
from tvmflow.domain.candidate import Candidate
from tvmflow.domain.environment import Environment, Roofline
from tvmflow.domain.failure import WHOLE_MODEL, Failure, FailureKind, Fault, Step
from tvmflow.domain.frozen import Frozen, Seconds
from tvmflow.domain.model import ModelInfo
from tvmflow.domain.outcome import Library, Registration, Timing, Verification
from tvmflow.domain.plan import GraphPlan, Plan
from tvmflow.domain.precision import Accuracy, Lower, Mix
from tvmflow.domain.speedup import Speedup
from tvmflow.domain.task import Task, Variant

FORMAT_VERSION = 2
"""Version 1 has no `model_prepared` or `model_compared`, and its libraries are of the first format."""

Stage = Literal["prepare", "first schedules", "search", "compile", "verify", "register"]


class RunStarted(Frozen):
    type: Literal["run_started"] = "run_started"
    run_id: str
    settings: dict[str, JsonValue]
    model: ModelInfo
    plan: BuildPlan | None = None
    """None in version 1, and for tuning that tvmflow didn't do."""
    environment: Environment | None
    """None for imported work that doesn't say."""
    versions: dict[str, str]


class RunResumed(Frozen):
    type: Literal["run_resumed"] = "run_resumed"
    changes: dict[str, JsonValue] = {}


class StageEntered(Frozen):
    type: Literal["stage_entered"] = "stage_entered"
    stage: Stage


class Noticed(Frozen):
    """Something that the user should know, such as a repair of the model."""

    type: Literal["noticed"] = "noticed"
    text: str


class ModelPrepared(Frozen):
    """The run's folder now holds the model as this plan prepares it."""

    type: Literal["model_prepared"] = "model_prepared"
    plan: BuildPlan
    model: ModelInfo
    computes_in_halves: bool = False


class BuildPlanChanged(Frozen):
    """The choice of precisions has come to another plan. A retry has an event of its own."""

    type: Literal["build_plan_changed"] = "build_plan_changed"
    plan: BuildPlan
    is_trial: bool = False
    """It only serves to time one precision."""


class GainsFound(Frozen):
    type: Literal["gains_found"] = "gains_found"
    precision: Lower
    nodes: dict[str, tuple[str, ...]]
    """The products of each task."""
    gains: dict[str, float]
    """The share of the model's time that each task saves."""
    timed: bool


class MixesTried(Frozen):
    type: Literal["mixes_tried"] = "mixes_tried"
    harms: dict[str, dict[Lower, float]]
    """The error that each task causes alone."""
    mixes: tuple[Mix, ...]


class ErrorMeasured(Frozen):
    type: Literal["error_measured"] = "error_measured"
    accuracy: Accuracy


class PrecisionSettled(Frozen):
    type: Literal["precision_settled"] = "precision_settled"
    speedup: Speedup | None = None
    """Over the exact model, side by side."""


class RooflineMeasured(Frozen):
    type: Literal["roofline_measured"] = "roofline_measured"
    roofline: Roofline


class TasksExtracted(Frozen):
    """Replaces the list of tasks. A task that was listed before keeps its history."""

    type: Literal["tasks_extracted"] = "tasks_extracted"
    graph: GraphPlan
    tasks: tuple[Task, ...]
    given: dict[str, Candidate] = {}
    """The user's own schedules, by workload hash."""
    revision: int = 1
    """Of tvmflow's lowerings."""


class VariantAdded(Frozen):
    type: Literal["variant_added"] = "variant_added"
    task: str
    variant: Variant


class AttemptStarted(Frozen):
    """A retry. A first attempt needs no event: it runs with the run's own settings."""

    type: Literal["attempt_started"] = "attempt_started"
    task: str
    remedy: str
    """The remedy's name."""
    description: str
    """What it changes, in plain words."""
    changes: dict[str, tuple[JsonValue, JsonValue]] = {}
    """Each setting that it changes, with its value before and after. Version 1 doesn't say."""


class TaskAttemptStarted(AttemptStarted):
    plan: Plan


class GraphAttemptStarted(AttemptStarted):
    """A retry of the stages that handle the whole model. A plan that is None stays as it is."""

    task: Literal["whole_model"] = WHOLE_MODEL
    graph: GraphPlan | None = None
    build: BuildPlan | None = None


def _subject(attempt: Any) -> str:
    return (
        "graph"
        if (attempt.get("task") if isinstance(attempt, dict) else attempt.task) == WHOLE_MODEL
        else "task"
    )


# Both kinds are stored under one type.
_AnyAttemptStarted = Annotated[
    Annotated[TaskAttemptStarted, Tag("task")] | Annotated[GraphAttemptStarted, Tag("graph")],
    Discriminator(_subject),
]


class AttemptFailed(Frozen):
    type: Literal["attempt_failed"] = "attempt_failed"
    task: str
    failure: Failure


class Trial(Frozen):
    task: str
    variant: str
    workload: str
    candidate: Candidate
    build_seconds: Seconds | None = None


class TrialPassed(Trial):
    type: Literal["trial_passed"] = "trial_passed"
    seconds: Seconds | None
    """None when it was only compiled."""
    holder_seconds: Seconds | None = None
    """The time of the task's best schedule, taken in the same rounds."""
    wins: bool = False
    """It is now its workload's best, and its candidate has a trace."""
    leads: bool = True
    """With `wins`: its variant is now the task's choice, once all of the variant's workloads have a best."""
    listing: str | None = Field(default=None, repr=False)
    fingerprint: str | None = None


class TrialFailed(Trial):
    type: Literal["trial_failed"] = "trial_failed"
    kind: FailureKind
    message: str
    step: Step | None = None
    fault: Fault | None = Field(default=None, repr=False)
    """None when it ran, and its output was wrong."""


class DuplicateSkipped(Trial):
    """A candidate gave the same code as an earlier one. It wasn't run, and counts as no trial."""

    type: Literal["duplicate_skipped"] = "duplicate_skipped"


class TrialsCounted(Frozen):
    """Trials that an imported log gives only by their number: neither their times nor their outcomes."""

    type: Literal["trials_counted"] = "trials_counted"
    task: str
    count: int
    gflops: float | None = None
    """The task's best speed, where the log gives that without its arithmetic."""


class BestWithdrawn(Frozen):
    """A task's schedules proved faulty in the whole model, and no longer count."""

    type: Literal["best_withdrawn"] = "best_withdrawn"
    task: str


class ModelCompiled(Frozen):
    type: Literal["model_compiled"] = "model_compiled"
    library: Library


class ModelCompared(Frozen):
    """A model with the tasks' best schedules was timed side by side with the one last compiled."""

    type: Literal["model_compared"] = "model_compared"
    timing: Timing
    rejected: tuple[str, ...] = ()
    """The tasks that were no faster inside the model. They get their earlier schedules back."""


class SearchTimed(Frozen):
    """The kept model was timed side by side with the first, which several others have followed."""

    type: Literal["search_timed"] = "search_timed"
    speedup: Speedup


class ModelRestored(Frozen):
    """A later model lost to the one last compiled, whose lowering and schedules hold again."""

    type: Literal["model_restored"] = "model_restored"


class ModelChecked(Frozen):
    type: Literal["model_checked"] = "model_checked"
    verification: Verification


class ModelTimed(Frozen):
    type: Literal["model_timed"] = "model_timed"
    timing: Timing


class ModelProfiled(Frozen):
    type: Literal["model_profiled"] = "model_profiled"
    seconds: dict[str, float]
    """Of one call of each task, inside the running model."""


class ModelLogged(Frozen):
    type: Literal["model_logged"] = "model_logged"
    registration: Registration


class RunEnded(Frozen):
    type: Literal["run_ended"] = "run_ended"
    exit_status: int
    message: str | None = None


Event = Annotated[
    RunStarted
    | RunResumed
    | StageEntered
    | Noticed
    | ModelPrepared
    | BuildPlanChanged
    | GainsFound
    | MixesTried
    | ErrorMeasured
    | PrecisionSettled
    | RooflineMeasured
    | TasksExtracted
    | VariantAdded
    | _AnyAttemptStarted
    | AttemptFailed
    | TrialPassed
    | TrialFailed
    | DuplicateSkipped
    | TrialsCounted
    | BestWithdrawn
    | ModelCompiled
    | ModelCompared
    | SearchTimed
    | ModelRestored
    | ModelChecked
    | ModelTimed
    | ModelProfiled
    | ModelLogged
    | RunEnded,
    Field(discriminator="type"),
]


class Entry(Frozen):
    """One line of a journal."""

    version: int = FORMAT_VERSION
    number: int
    time: float
    """Seconds since the Unix epoch."""
    event: Event
