"""A run, cut down to what a comparison reads."""

import hashlib
from dataclasses import dataclass
from typing import Self

from tvmflow.domain.outcome import Registration, Timing
from tvmflow.domain.summary import Summary
from tvmflow.journal.events import RunStarted
from tvmflow.journal.summary import milliseconds, summarise
from tvmflow.report.history import History, Point
from tvmflow.report.tables import TaskRow, task_rows


@dataclass(frozen=True)
class RunDigest:
    """What a comparison needs of a run, which lets its trials be freed."""

    name: str
    start: RunStarted
    summary: Summary
    timing: Timing | None
    reference: str | None
    estimated_ms: float | None
    curve: list[Point]
    tasks: dict[str, TaskRow]
    schedules: dict[str, str]
    """A hash of what each task runs."""
    kernel: tuple[str, str] | None = None
    """The task and the TIR of a kernel that the user wrote."""
    registration: Registration | None = None

    @classmethod
    def of(cls, name: str, history: History) -> Self:
        state = history.state
        assert state.start
        kept = {
            key: [(best.trial.workload, best.trial.candidate.trace) for best in task.chosen]
            for key, task in state.tasks.items()
        }
        return cls(
            name=name,
            start=state.start.model_copy(update={"settings": state.settings}),
            summary=summarise(state),
            timing=state.timing,
            reference=state.verification.reference if state.verification else None,
            estimated_ms=milliseconds(state.estimated_seconds),
            curve=history.estimated_ms,
            tasks={row.task: row for row in task_rows(state)},
            schedules={
                key: hashlib.sha256(repr(pairs).encode()).hexdigest()
                for key, pairs in kept.items()
                if pairs and all(trace for _, trace in pairs)
            },
            kernel=next(((key, task.task.tir) for key, task in state.tasks.items() if task.task.tir), None),
            registration=state.registration,
        )
