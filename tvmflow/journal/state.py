"""The fold from a journal's entries to the state of its run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from pydantic import JsonValue

from tvmflow.domain.build_plan import BuildPlan
from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.environment import Roofline
from tvmflow.domain.failure import WHOLE_MODEL
from tvmflow.domain.outcome import Library, Registration, Timing, Verification
from tvmflow.domain.plan import LOWERING_REVISION, GraphPlan
from tvmflow.domain.precision import Choices
from tvmflow.domain.speedup import NO_SPEEDUP, Speedup
from tvmflow.journal import events
from tvmflow.journal.precision_state import PrecisionState
from tvmflow.journal.task_state import Attempt, Choice, TaskState, total_seconds


@dataclass(frozen=True)
class Recipe:
    """What a model was compiled from."""

    graph: GraphPlan | None
    choices: dict[str, Choice]
    schedules: frozenset[tuple[str, str, str | None]]


@dataclass(frozen=True)
class SearchGain:
    """How the model last compiled stands to the first, which search started from."""

    first: Library
    first_trials: int
    """The search trials that had been made when the first was compiled."""
    speedup: Speedup = NO_SPEEDUP
    steps: int = 0
    """How many paired timings that speed-up is the product of."""


@dataclass
class RunState:
    start: events.RunStarted | None = None
    end: events.RunEnded | None = None
    resumes: list[events.RunResumed] = field(default_factory=list)
    stage: events.Stage | None = None
    notices: list[str] = field(default_factory=list)
    roofline: Roofline | None = None
    build_plan: BuildPlan = field(default_factory=BuildPlan)
    """The one in force. Where it differs from that of `prepared`, the model is yet to be prepared by it."""
    prepared: events.ModelPrepared | None = None
    """The model as it was last prepared. At first it is the one that the run began with."""
    tasks_build_plan: BuildPlan | None = None
    """The build plan of the model that gave `tasks`."""
    precision: PrecisionState = field(default_factory=PrecisionState)

    graph: GraphPlan | None = None
    """The plan that gave `tasks`."""
    revision: int = LOWERING_REVISION
    """Of the lowering that gave `tasks`."""
    next_graph: GraphPlan | None = None
    """The plan in force. Where its lowering differs from `graph`, the tasks are yet to be extracted."""
    lowerings: list[GraphPlan] = field(default_factory=list)
    """Every plan that tasks were extracted with."""
    given: dict[str, Candidate] = field(default_factory=dict)
    graph_attempts: list[Attempt[events.GraphAttemptStarted]] = field(default_factory=list)
    tasks: dict[str, TaskState] = field(default_factory=dict)
    """The tasks of the current lowering."""
    known_tasks: dict[str, TaskState] = field(default_factory=dict)
    """Those of earlier lowerings too."""
    valid_trials: int = 0
    failed_trials: int = 0
    counted_trials: int = 0
    library: Library | None = None
    recipe: Recipe | None = None
    comparison: events.ModelCompared | None = None
    """Of a later model with that one, until it has won or lost."""
    search_gain: SearchGain | None = None
    verification: Verification | None = None
    timing: Timing | None = None
    profile: dict[str, float] = field(default_factory=dict)
    registration: Registration | None = None
    seconds: float = 0.0
    """Working time: the pause before a resume doesn't count."""
    search_seconds: float = 0.0
    last_time: float | None = None

    @classmethod
    def of(cls, entries: Iterable[events.Entry]) -> "RunState":
        state = cls()
        for entry in entries:
            state.apply(entry)
        return state

    @property
    def settings(self) -> dict[str, JsonValue]:
        """Those that the run began with, as its resumes have changed them."""
        settings = dict(self.start.settings) if self.start else {}
        for resume in self.resumes:
            settings |= resume.changes
        return settings

    @property
    def was_retried(self) -> bool:
        """Whether a stage of the whole model has failed, other than its preparation."""
        failures = (attempt.failure for attempt in self.graph_attempts[:-1])
        return any(failure is None or not failure.evidence.refused for failure in failures)

    @property
    def flop(self) -> int:
        """Of one call of the model."""
        return round(sum((state.task.flop or 0) * state.task.calls for state in self.tasks.values()))

    @property
    def trials(self) -> int:
        return self.valid_trials + self.failed_trials + self.counted_trials

    @property
    def estimated_seconds(self) -> float | None:
        """The sum of the kernels' times, or None while any task lacks one."""
        total = 0.0
        for state in self.tasks.values():
            seconds = state.seconds
            if seconds is None:
                return None
            total += seconds * state.task.calls
        return total or None

    @property
    def library_is_current(self) -> bool:
        """Whether compiling now would give the library that was last compiled."""
        return self.recipe is not None and self.recipe.schedules == self._schedules()

    @property
    def compiled_lowering(self) -> tuple[str, str] | None:
        return self.recipe.graph.lowering if self.recipe and self.recipe.graph else None

    @property
    def search_speedup(self) -> Speedup | None:
        """None unless search went on after the first model."""
        gain = self.search_gain
        return gain.speedup if gain and self.trials > gain.first_trials else None

    @property
    def changed_tasks(self) -> list[str]:
        """Those whose schedules aren't the ones of the model last compiled."""
        choices = self.recipe.choices if self.recipe else {}
        return [key for key, task in self.tasks.items() if key in choices and task.differs_from(choices[key])]

    @property
    def mix(self) -> Choices:
        """The build plan's precisions, by the tasks that they were chosen for."""
        kinds = ((task, self.build_plan.precision_of(own[0])) for task, own in self.precision.nodes.items())
        return {task: kind for task, kind in kinds if kind}

    @property
    def is_choosing_precision(self) -> bool:
        """The tasks are then still changing, and their times were paired with nothing."""
        return self.build_plan.precision not in ("model", "float16") and not self.precision.is_settled

    def precision_of(self, key: str) -> str:
        """Return what a task's products read: a lower precision, or `model`."""
        task = self.tasks[key].task
        if task.multiply_add.precision != "float32":
            return task.multiply_add.precision
        is_product = any(name.startswith(("conv", "matmul")) for name in task.operators)
        kinds = map(self.build_plan.precision_of, (task.cores or task.nodes) if is_product else ())
        return next(filter(None, kinds), "model")

    def attempts_of(self, task: str) -> Sequence[Attempt[events.AttemptStarted]]:
        return self.graph_attempts if task == WHOLE_MODEL else self.known_tasks[task].attempts

    def apply(self, entry: events.Entry) -> None:
        self._advance_clock(entry)
        match event := entry.event:
            case events.TrialPassed() | events.TrialFailed():
                self._add_trial(event, entry.number)
            case events.DuplicateSkipped():
                state = self.known_tasks[event.task]
                state.duplicates.append((len(state.attempts) - 1, event))
            case events.TrialsCounted():
                self.counted_trials += event.count
                self.known_tasks[event.task].counted_trials += event.count
                self.known_tasks[event.task].logged_gflops = event.gflops
            case events.RunStarted():
                self.start = event
                self.build_plan = event.plan or BuildPlan.first(
                    event.model.inputs, event.settings.get("precision")
                )
                self.prepared = events.ModelPrepared(plan=self.build_plan, model=event.model)
                self.graph_attempts.append(Attempt(None, entry.time))
            case events.RunResumed():
                self.resumes.append(event)
                self.end = self.stage = None
            case events.StageEntered():
                self.stage = event.stage
            case events.Noticed() if event.text not in self.notices:
                self.notices.append(event.text)
            case events.ModelPrepared():
                self.prepared = event
            case events.BuildPlanChanged():
                self._change_plan(event.plan)
                self.precision.is_trying = event.is_trial
            case events.GainsFound():
                self.precision.nodes |= event.nodes
                self.precision.gains[event.precision] = event.gains
                self.precision.are_gains_timed = event.timed
            case events.MixesTried():
                self.precision.harms = event.harms
                self.precision.mixes += event.mixes
            case events.ErrorMeasured():
                self.precision.accuracy = event.accuracy
                self.precision.judged.append((self.mix, event.accuracy))
            case events.PrecisionSettled():
                self.precision.is_settled, self.precision.speedup = True, event.speedup
            case events.RooflineMeasured():
                self.roofline = event.roofline
            case events.TasksExtracted():
                self._replace_tasks(event, entry.time)
            case events.VariantAdded():
                state = self.known_tasks[event.task]
                variants = (*state.task.variants, event.variant)
                state.task = state.task.model_copy(update={"variants": variants})
            case events.TaskAttemptStarted():
                self.known_tasks[event.task].attempts.append(Attempt(event, entry.time, elapsed=self.seconds))
            case events.GraphAttemptStarted():
                self.graph_attempts.append(Attempt(event, entry.time, elapsed=self.seconds))
                self.next_graph = event.graph or self.next_graph
                self._change_plan(event.build or self.build_plan)
            case events.AttemptFailed():
                self.attempts_of(event.task)[-1].failure = event.failure
            case events.BestWithdrawn():
                state = self.known_tasks[event.task]
                state.best, state.variant = {}, None
            case events.ModelCompiled():
                self._replace_library(event.library)
            case events.ModelCompared() if self.recipe:
                self._correct_tasks(event, self.recipe)
            case events.SearchTimed() if self.search_gain:
                self.search_gain = replace(self.search_gain, speedup=event.speedup, steps=1)
            case events.ModelRestored() if self.recipe:
                self._restore(self.recipe)
            case events.ModelChecked():
                self.verification = event.verification
            case events.ModelTimed():
                self.timing = event.timing
            case events.ModelProfiled():
                self.profile = event.seconds
            case events.ModelLogged():
                self.registration = event.registration
            case events.RunEnded():
                self.end, self.stage = event, None

    def _advance_clock(self, entry: events.Entry) -> None:
        if self.last_time is not None and not isinstance(entry.event, events.RunResumed):
            passed = max(0.0, entry.time - self.last_time)
            self.seconds += passed
            if self.stage == "search":
                self.search_seconds += passed
        self.last_time = entry.time

    def _change_plan(self, plan: BuildPlan) -> None:
        """A model of other arithmetic is no rival of the next one, nor one to go back to."""
        if plan.arithmetic != self.build_plan.arithmetic:
            self.library = self.recipe = self.comparison = self.search_gain = None
            self.verification = self.timing = self.precision.accuracy = None
            self.precision.is_settled = False
        self.build_plan = plan

    def _add_trial(self, trial: events.TrialPassed | events.TrialFailed, entry: int) -> None:
        if trial.candidate.origin is Origin.SEARCH:
            if isinstance(trial, events.TrialPassed):
                self.valid_trials += 1
            else:
                self.failed_trials += 1
        self.known_tasks[trial.task].add(trial, entry, self.trials, self.seconds)

    def _replace_tasks(self, event: events.TasksExtracted, time: float) -> None:
        self.graph = self.next_graph = event.graph
        self.revision, self.tasks_build_plan = event.revision, self.build_plan
        self.lowerings.append(event.graph)
        self.given.update(event.given)
        for task in event.tasks:
            fresh = Attempt[events.TaskAttemptStarted](None, time, elapsed=self.seconds)
            self.known_tasks.setdefault(task.key, TaskState(task, [fresh])).replace_task(task, fresh)
        self.tasks = {task.key: self.known_tasks[task.key] for task in event.tasks}

    def _schedules(self) -> frozenset[tuple[str, str, str | None]]:
        """Each workload in use with its trace. A task without a schedule stands in with its first variant."""
        return frozenset(
            (key, workload.hash, state.best[workload.hash].trial.candidate.trace if state.variant else None)
            for key, state in self.tasks.items()
            for variant in ([state.task.variant(state.variant)] if state.variant else state.task.variants[:1])
            for workload in variant.workloads
        )

    def _replace_library(self, library: Library) -> None:
        # The same model, compiled again because its files were lost, stays the version that it was.
        if not self.library_is_current:
            self.timing = self.registration = None
            self.profile = {}
            self.search_gain = self._gain_with(library)
        self.library, self.verification, self.comparison = library, None, None
        choices = {key: state.choice for key, state in self.tasks.items()}
        self.recipe = Recipe(self.next_graph, choices, self._schedules())

    def _gain_with(self, library: Library) -> SearchGain:
        gain, step = self.search_gain, self.comparison.timing.paired if self.comparison else None
        if gain and step and self.graph and self.graph.lowering == self.compiled_lowering:
            return replace(gain, speedup=gain.speedup.then(step), steps=gain.steps + 1)
        return SearchGain(library, self.trials)

    def _correct_tasks(self, event: events.ModelCompared, recipe: Recipe) -> None:
        """Replace the ratios of kernels that were timed alone with those found inside the model."""
        self.comparison, timing = event, event.timing
        for key in event.rejected:
            self.tasks[key].go_back_to(recipe.choices[key])
        before = {key: total_seconds(choice.chosen) or 0 for key, choice in recipe.choices.items()}
        changed = {key: self.tasks[key] for key in self.changed_tasks if before[key]}
        for key in changed.keys() & timing.tasks.keys():
            changed[key].correct(before[key] / timing.tasks[key].ratio)
        if changed and not timing.tasks and timing.speedup and (now := self.estimated_seconds):
            # Only the whole model was timed, so the changed tasks share the correction.
            wanted = (
                sum(before[key] * choice.task.calls for key, choice in recipe.choices.items())
                / timing.speedup
            )
            theirs = sum((task.seconds or 0) * task.task.calls for task in changed.values())
            if (factor := 1 + (wanted - now) / theirs) > 0:
                for task in changed.values():
                    task.correct((task.seconds or 0) * factor)

    def _restore(self, recipe: Recipe) -> None:
        self.graph = self.next_graph = recipe.graph
        self.comparison = None
        self.tasks = {key: self.known_tasks[key] for key in recipe.choices}
        for key, choice in recipe.choices.items():
            self.tasks[key].task = choice.task
            self.tasks[key].go_back_to(choice)
