"""The fold from a journal's entries to the state of its run."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tvmflow.domain.candidate import Origin
from tvmflow.domain.environment import Roofline
from tvmflow.domain.failure import GRAPH
from tvmflow.domain.outcome import Library, Registration, Timing, Verification
from tvmflow.domain.plan import GraphPlan
from tvmflow.journal import events
from tvmflow.journal.task_state import Attempt, TaskState, TrialRow


@dataclass
class RunState:
    start: events.RunStarted | None = None
    end: events.RunEnded | None = None
    resumes: list[events.RunResumed] = field(default_factory=list)
    stage: events.Stage | None = None
    notices: list[str] = field(default_factory=list)
    roofline: Roofline | None = None
    graph: GraphPlan | None = None
    graph_attempts: list[Attempt] = field(default_factory=list)
    tasks: dict[str, TaskState] = field(default_factory=dict)
    """The tasks of the current lowering."""
    known_tasks: dict[str, TaskState] = field(default_factory=dict)
    """Those of earlier lowerings too."""
    valid_trials: int = 0
    failed_trials: int = 0
    library: Library | None = None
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
    def trials(self) -> int:
        return self.valid_trials + self.failed_trials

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

    def attempts_of(self, task: str) -> list[Attempt]:
        return self.graph_attempts if task == GRAPH else self.known_tasks[task].attempts

    def apply(self, entry: events.Entry) -> None:
        self._advance_clock(entry)
        match event := entry.event:
            case events.TrialPassed() | events.TrialFailed():
                self._add_trial(event)
            case events.RunStarted():
                self.start = event
                self.graph_attempts.append(Attempt(None, entry.time))
            case events.RunResumed():
                self.resumes.append(event)
                self.end = self.stage = None
            case events.StageEntered():
                self.stage = event.stage
            case events.Noticed() if event.text not in self.notices:
                self.notices.append(event.text)
            case events.RooflineMeasured():
                self.roofline = event.roofline
            case events.TasksExtracted():
                self._replace_tasks(event, entry.time)
            case events.VariantAdded():
                state = self.known_tasks[event.task]
                variants = (*state.task.variants, event.variant)
                state.task = state.task.model_copy(update={"variants": variants})
            case events.AttemptStarted():
                self.attempts_of(event.task).append(Attempt(event, entry.time))
            case events.AttemptFailed():
                self.attempts_of(event.task)[-1].failure = event.failure
            case events.BestWithdrawn():
                state = self.known_tasks[event.task]
                state.best, state.variant = {}, None
            case events.ModelCompiled():
                self.library = event.library
                self.verification = self.timing = self.registration = None
                self.profile = {}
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

    def _add_trial(self, trial: events.TrialPassed | events.TrialFailed) -> None:
        if trial.candidate.origin is Origin.SEARCH:
            if isinstance(trial, events.TrialPassed):
                self.valid_trials += 1
            else:
                self.failed_trials += 1
        state = self.known_tasks[trial.task]
        state.add(TrialRow(trial, len(state.attempts) - 1, self.trials, self.seconds))

    def _replace_tasks(self, event: events.TasksExtracted, time: float) -> None:
        self.graph = event.graph
        for task in event.tasks:
            self.known_tasks.setdefault(task.key, TaskState(task, [Attempt(None, time)])).replace_task(task)
        self.tasks = {task.key: self.known_tasks[task.key] for task in event.tasks}
