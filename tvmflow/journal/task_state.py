"""All that a journal says about one task."""

from dataclasses import dataclass, field

from tvmflow.domain.candidate import Origin
from tvmflow.domain.failure import Failure
from tvmflow.domain.summary import TaskStatus
from tvmflow.domain.task import Task
from tvmflow.journal.events import AttemptStarted, TrialFailed, TrialPassed


@dataclass(slots=True)
class Attempt:
    retry: AttemptStarted | None
    """None for the first attempt."""
    started: float
    failure: Failure | None = None


@dataclass(frozen=True, slots=True)
class TrialRow:
    trial: TrialPassed | TrialFailed
    attempt: int
    """An index into its task's attempts."""
    number: int
    """How many search trials the run had made, this one included."""
    elapsed: float
    """The run's working time so far, in seconds."""


@dataclass(slots=True)
class Best:
    trial: TrialPassed
    seconds: float | None
    """Its fastest timing so far: noise only ever adds time."""


@dataclass
class TaskState:
    task: Task
    attempts: list[Attempt]
    trials: list[TrialRow] = field(default_factory=list)
    """Of every origin, first schedules included."""
    best: dict[str, Best] = field(default_factory=dict)
    """By workload hash."""
    variant: str | None = None
    """The chosen variant. Each of its workloads has a best."""

    @property
    def chosen(self) -> list[Best]:
        if self.variant is None:
            return []
        return [self.best[workload.hash] for workload in self.task.variant(self.variant).workloads]

    @property
    def seconds(self) -> float | None:
        """The time of one call."""
        times = [best.seconds for best in self.chosen]
        return sum(filter(None, times)) if times and None not in times else None

    @property
    def gflops(self) -> float | None:
        seconds = self.seconds
        return self.task.flop / seconds / 1e9 if self.task.flop and seconds else None

    @property
    def status(self) -> TaskStatus:
        origins = {best.trial.candidate.origin for best in self.chosen}
        if not origins:
            return TaskStatus.UNRESOLVED
        if Origin.FALLBACK in origins:
            return TaskStatus.FALLBACK
        if len(self.attempts) > 1:
            return TaskStatus.RESOLVED
        return TaskStatus.REUSED if origins == {Origin.REUSED} else TaskStatus.OK

    def add(self, row: TrialRow) -> None:
        self.trials.append(row)
        trial = row.trial
        if isinstance(trial, TrialFailed):
            return
        if trial.holder_seconds:
            self._retime_holder(trial.workload, trial.holder_seconds)
        if trial.wins:
            self.best[trial.workload] = Best(trial, trial.seconds)
            if trial.leads and self._is_complete(trial.variant):
                self.variant = trial.variant

    def replace_task(self, task: Task) -> None:
        """Follow a new lowering of the model, which may have other workloads."""
        self.task = task
        if self.variant not in {variant.name for variant in task.variants if self._is_complete(variant.name)}:
            self.variant = None

    def _is_complete(self, variant: str) -> bool:
        return all(workload.hash in self.best for workload in self.task.variant(variant).workloads)

    def _retime_holder(self, workload: str, seconds: float) -> None:
        chosen = self.chosen
        holder = chosen[0] if len(chosen) == 1 else self.best.get(workload)
        if holder and holder.seconds:
            holder.seconds = min(holder.seconds, seconds)
