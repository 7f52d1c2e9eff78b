"""How a run's figures moved while it ran, folded in time linear in the journal."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from tvmflow.domain.candidate import Origin
from tvmflow.journal import events
from tvmflow.journal.state import RunState

SMALLEST_TASK_CHANGE = 0.005
SMALLEST_MODEL_CHANGE = 0.001
"""Smaller relative changes get no point of their own, which bounds the length of a curve."""


@dataclass(frozen=True, slots=True)
class Point:
    value: float
    trials: int
    """The search trials made so far."""
    elapsed: float
    """The run's working time so far, in seconds."""
    entry: int
    """The number of the journal's entry that caused it."""
    time: float


class History:
    """A run's state, with the curves that led to it."""

    def __init__(self) -> None:
        self.state = RunState()
        self.entries = 0
        """The number of the last entry."""
        self.has_begun = False
        """The curves start from the model that search starts from. Until then they mean nothing."""
        self.estimated_ms: list[Point] = []
        """The sum of all kernels' times, from when every task has one. It moves only by paired ratios."""
        self.task_gflops: dict[str, list[Point]] = defaultdict(list)
        self.stage_seconds: dict[str, float] = defaultdict(float)
        self._task_seconds: dict[str, float] = {}
        self._total_seconds = 0.0

    @classmethod
    def of(cls, entries: Iterable[events.Entry]) -> Self:
        history = cls()
        for entry in entries:
            history.apply(entry)
        return history

    def apply(self, entry: events.Entry) -> None:
        state, event = self.state, entry.event
        stage, seconds = state.stage, state.seconds
        is_search = isinstance(event, events.Trial) and event.candidate.origin is Origin.SEARCH
        if is_search and not state.is_choosing_precision:
            self._begin(entry)
        state.apply(entry)
        self.entries = entry.number
        if stage:
            self.stage_seconds[stage] += state.seconds - seconds
        self._follow(entry, stage)
        if (
            state.stage in ("search", "register") or state.timing or state.end
        ) and not state.is_choosing_precision:
            self._begin(entry)

    def _begin(self, entry: events.Entry) -> None:
        """What came before, such as a slow task's retry or the choice of a layout, is no gain of search."""
        if self.has_begun:
            return
        self.has_begun = True
        self.task_gflops = defaultdict(
            list, {key: self.task_gflops[key] for key in self._task_seconds if self.task_gflops[key]}
        )
        for curve in (self.estimated_ms, *self.task_gflops.values()):
            curve[:] = [replace(point, entry=entry.number) for point in curve[-1:]]

    def _follow(self, entry: events.Entry, stage: str | None) -> None:
        state, event = self.state, entry.event
        if state.recipe and state.graph and state.graph.lowering != state.compiled_lowering:
            return  # Another lowering's times were paired with nothing, until its model has won.
        if isinstance(
            event, events.TasksExtracted | events.ModelCompared | events.ModelRestored | events.ModelCompiled
        ):
            self._task_seconds, self._total_seconds = {}, 0.0
            for key in state.tasks:
                self._follow_task(key, entry)
        elif (key := getattr(event, "task", "")) in state.tasks:
            self._follow_task(key, entry)
        if state.tasks and len(self._task_seconds) == len(state.tasks):
            smallest = SMALLEST_MODEL_CHANGE if isinstance(event, events.Trial) else 1e-9
            if stage == "search" and state.stage != "search":
                smallest = 0.0  # The curve must reach the last trial, even if it is flat.
            self._extend(self.estimated_ms, 1e3 * self._total_seconds, smallest, entry)

    def _follow_task(self, key: str, entry: events.Entry) -> None:
        task = self.state.tasks[key]
        self._total_seconds -= self._task_seconds.pop(key, 0.0)
        if seconds := task.seconds:
            self._task_seconds[key] = seconds * task.task.calls
            self._total_seconds += self._task_seconds[key]
            if gflops := task.gflops:
                smallest = SMALLEST_TASK_CHANGE if isinstance(entry.event, events.Trial) else 1e-9
                self._extend(self.task_gflops[key], gflops, smallest, entry)

    def _extend(self, curve: list[Point], value: float, smallest_change: float, entry: events.Entry) -> None:
        if (
            not (curve and self.has_begun)
            or abs(value - curve[-1].value) >= smallest_change * curve[-1].value
        ):
            curve.append(Point(value, self.state.trials, self.state.seconds, entry.number, entry.time))
