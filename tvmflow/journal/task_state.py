"""All that a journal says about one task."""

from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from tvmflow.domain.candidate import Origin
from tvmflow.domain.failure import Failure, FailureKind
from tvmflow.domain.plan import Plan
from tvmflow.domain.summary import TaskStatus
from tvmflow.domain.task import Task, Workload
from tvmflow.journal.events import (
    AttemptStarted,
    DuplicateSkipped,
    TaskAttemptStarted,
    Trial,
    TrialFailed,
    TrialPassed,
)

Retry = TypeVar("Retry", bound=AttemptStarted, covariant=True)


@dataclass(slots=True)
class Attempt(Generic[Retry]):
    retry: Retry | None
    """None for the first attempt, and for the first after the task was lowered anew."""
    started: float
    failure: Failure | None = None
    elapsed: float = 0.0
    """The run's working time when it started, in seconds."""


@dataclass(frozen=True, slots=True)
class TrialRow:
    trial: TrialPassed | TrialFailed
    """One that lost is kept without its trace: a long search has many. `Journal.candidate_at` has it."""
    entry: int
    """Its number in the journal."""
    attempt: int
    """An index into its task's attempts."""
    number: int
    """How many search trials the run had made, this one included."""
    elapsed: float
    """The run's working time so far, in seconds."""
    cost: float | None = None
    """Its time with the machine's drift taken out: the best schedule's cost, times their paired ratio."""


@dataclass(frozen=True, slots=True)
class Best:
    trial: TrialPassed
    seconds: float | None
    """The first schedule's time, over the paired ratio of each win since. The model corrects those ratios."""
    cost: float | None = None
    """The same without the model's corrections, so that search can compare it with its trials' costs."""


@dataclass(frozen=True, slots=True)
class Choice:
    """A task's schedules at one moment."""

    task: Task
    best: dict[str, Best]
    variant: str | None
    first: list[Best]
    chosen: list[Best]


@dataclass
class TaskState:
    task: Task
    attempts: list[Attempt[TaskAttemptStarted]]
    trials: list[TrialRow] = field(default_factory=list)
    """Of every origin, first schedules included."""
    duplicates: list[tuple[int, DuplicateSkipped]] = field(default_factory=list)
    """Each with the index of its attempt."""
    best: dict[str, Best] = field(default_factory=dict)
    """By workload hash."""
    variant: str | None = None
    """The chosen variant. Each of its workloads has a best."""
    first: list[Best] = field(default_factory=list)
    """The schedules that search started from, or else the first that it found."""
    search_trials: int = 0
    counted_trials: int = 0
    """Known from an imported log by their number alone."""
    logged_gflops: float | None = None
    fingerprints: set[tuple[str, str]] = field(default_factory=set)
    """The code that has been timed, each with its workload's hash."""
    _first_is_final: bool = False

    @property
    def plan(self) -> Plan | None:
        """The plan that a remedy gave the current attempt. None for a first attempt."""
        retry = self.attempts[-1].retry
        return retry.plan if retry else None

    @property
    def chosen(self) -> list[Best]:
        if self.variant is None:
            return []
        return [self.best[workload.hash] for workload in self.task.variant(self.variant).workloads]

    @property
    def seconds(self) -> float | None:
        """The time of one call."""
        return total_seconds(self.chosen)

    @property
    def gflops(self) -> float | None:
        seconds = self.seconds
        return self.task.flop / seconds / 1e9 if self.task.flop and seconds else self.logged_gflops

    @property
    def status(self) -> TaskStatus:
        origins = {best.trial.candidate.origin for best in self.chosen}
        if not origins:
            return TaskStatus.UNRESOLVED
        if Origin.FALLBACK in origins:
            return TaskStatus.FALLBACK
        # A task that was only slow is cured if another schedule has won since.
        was_only_slow = all(
            each.failure and each.failure.kind is FailureKind.TOO_SLOW for each in self.attempts[:-1]
        )
        wins = (row.attempt and isinstance(row.trial, TrialPassed) and row.trial.wins for row in self.trials)
        if len(self.attempts) > 1 and (not was_only_slow or any(wins)):
            return TaskStatus.RESOLVED
        return TaskStatus.REUSED if origins == {Origin.REUSED} else TaskStatus.OK

    def workload_of(self, trial: Trial) -> Workload:
        return next(
            each for each in self.task.variant(trial.variant).workloads if each.hash == trial.workload
        )

    def failed_trials(self, workload: str) -> list[TrialFailed]:
        """Return those of the current attempt. A reused record that fails says nothing of its plan."""
        return [
            row.trial
            for row in self.trials
            if isinstance(row.trial, TrialFailed)
            and (row.attempt, row.trial.workload) == (len(self.attempts) - 1, workload)
            and row.trial.candidate.origin is not Origin.REUSED
        ]

    def best_for(self, workload: str) -> Best | None:
        """What a candidate for this workload has to beat: the task's one kernel, or the same part of it."""
        chosen = self.chosen
        return chosen[0] if len(chosen) == 1 else self.best.get(workload)

    def add(self, trial: TrialPassed | TrialFailed, entry: int, number: int, elapsed: float) -> None:
        best = self.best_for(trial.workload)
        cost = _paired(trial, best.cost if best else None) if isinstance(trial, TrialPassed) else None
        self.trials.append(
            TrialRow(_without_losing_trace(trial), entry, len(self.attempts) - 1, number, elapsed, cost)
        )
        self.search_trials += trial.candidate.origin is Origin.SEARCH
        self._first_is_final |= bool(self.first) and trial.candidate.origin is Origin.SEARCH
        if isinstance(trial, TrialFailed):
            return
        if trial.fingerprint:
            self.fingerprints.add((trial.workload, trial.fingerprint))
        if trial.wins:
            self.best[trial.workload] = Best(trial, _paired(trial, best.seconds if best else None), cost)
            if trial.leads and self._is_complete(trial.variant):
                self.variant = trial.variant
                self.first = self.first if self._first_is_final else self.chosen

    @property
    def choice(self) -> Choice:
        return Choice(self.task, dict(self.best), self.variant, self.first, self.chosen)

    def differs_from(self, choice: Choice) -> bool:
        return [best.trial for best in self.chosen] != [best.trial for best in choice.chosen]

    def go_back_to(self, choice: Choice) -> None:
        self.best, self.variant, self.first = dict(choice.best), choice.variant, choice.first

    def correct(self, seconds: float) -> None:
        """Make the chosen schedules' times add up to this."""
        if before := self.seconds:
            is_first = self.first == self.chosen
            for best in {each.trial.workload: each for each in self.chosen}.values():
                self.best[best.trial.workload] = replace(best, seconds=(best.seconds or 0) * seconds / before)
            self.first = self.chosen if is_first else self.first

    def replace_task(self, task: Task, fresh: Attempt[TaskAttemptStarted]) -> None:
        """Follow a new lowering of the model, which may have other workloads."""
        if task.variants == self.task.variants[: len(task.variants)]:
            self.task = task.model_copy(update={"variants": self.task.variants})
            return
        self.task = task
        if self.attempts[-1].failure or self.attempts[-1].retry:
            self.attempts.append(fresh)
        if self.variant not in {variant.name for variant in task.variants if self._is_complete(variant.name)}:
            self.variant = next((each.name for each in task.variants if self._is_complete(each.name)), None)
        self.first, self._first_is_final = self.chosen, False

    def _is_complete(self, variant: str) -> bool:
        return all(workload.hash in self.best for workload in self.task.variant(variant).workloads)


def _paired(trial: TrialPassed, best: float | None) -> float | None:
    """Return a trial's time on the scale on which its rival takes `best`."""
    if best and trial.seconds and trial.holder_seconds:
        return best * trial.seconds / trial.holder_seconds
    return trial.seconds


def total_seconds(schedules: list[Best]) -> float | None:
    times = [best.seconds for best in schedules]
    return sum(filter(None, times)) if times and None not in times else None


def _without_losing_trace(trial: TrialPassed | TrialFailed) -> TrialPassed | TrialFailed:
    if isinstance(trial, TrialFailed) or trial.wins or trial.candidate.trace is None:
        return trial
    return trial.model_copy(update={"candidate": trial.candidate.model_copy(update={"trace": None})})
