"""The result of a comparison, as its pages, its frame and `--json` show it."""

from typing import Literal

import pandas as pd

from tvmflow.domain.frozen import Frozen
from tvmflow.domain.summary import Summary

Verdict = Literal[
    "faster", "slower", "level", "within noise", "same schedule", "not timed", "added", "removed"
]


class ModelChange(Frozen):
    change: float
    """Of the time: 0.05 is 5% slower than the first run."""
    noise: float
    basis: Literal["side by side", "latency relative to the reference", "latency", "sum of kernels"]
    verdict: Verdict
    interval: tuple[float, float] | None = None
    """Side by side: the 90% interval of the change."""
    latencies_ms: tuple[float, float] | None = None
    """Side by side: the times of the first run's model, and of this one's."""


class ComparedRun(Frozen):
    label: str
    name: str
    summary: Summary
    estimated_latency_ms: float | None
    against_first: ModelChange | None
    """None for the first run, and where the two have no time in common."""


class TaskChange(Frozen):
    verdict: Verdict
    effect_ms: float | None = None
    """What it adds to the model's time."""
    change: float | None = None
    noise: float | None = None


class ComparedTask(Frozen):
    task: str
    total_ms: dict[str, float | None]
    """Of all its calls, by the label of each run that has it."""
    changes: dict[str, TaskChange]


class Comparison(Frozen):
    """What `tvmflow compare --json` prints."""

    format_version: int = 1
    runs: tuple[ComparedRun, ...]
    settings: dict[str, tuple[str, ...]]
    """Those that differ, with each run's value."""
    tasks: tuple[ComparedTask, ...]
    """The largest effect on the model first."""
    warnings: tuple[str, ...]
    edits: dict[str, str] = {}
    """By a run's label, how the TIR of its kernel differs from the first run's."""

    @property
    def is_measured(self) -> bool:
        return any(run.against_first and run.against_first.latencies_ms for run in self.runs)

    def as_frame(self) -> pd.DataFrame:
        columns: dict[str, pd.Series] = {"task": pd.Series([task.task for task in self.tasks], dtype="str")}
        for run in self.runs:
            times = [task.total_ms.get(run.label) for task in self.tasks]
            columns[f"ms_{run.label}"] = pd.Series(times, dtype="float64")
        for run in self.runs[1:]:
            changes = [task.changes.get(run.label) for task in self.tasks]
            for field, dtype in (("effect_ms", "float64"), ("change", "float64"), ("verdict", "object")):
                values = [getattr(change, field, None) for change in changes]
                columns[f"{field}_{run.label}"] = pd.Series(values, dtype=dtype)
        frame = pd.DataFrame(columns)
        frame.attrs.update(self.model_dump(mode="json", exclude={"tasks"}))
        return frame

    def gate_failures(self, limit: float) -> list[str]:
        """Say why each run fails a limit on slowing down. What can't be judged doesn't pass."""
        failures, first = [], self.runs[0]
        for run in self.runs[1:]:
            against = run.against_first
            untimed = run.summary.latency_ms is None and first.summary.latency_ms is not None
            if against is None or (untimed and not against.latencies_ms):
                failures.append(f"{run.name} can't be held to the limit: it or {first.name} has no latency.")
            elif against.change > limit:
                doubt = ", though within noise" if against.verdict != "slower" else ""
                failures.append(
                    f"{run.name} is {against.change:.1%} slower than {first.name}: "
                    f"over the limit of {100 * limit:g}%{doubt}."
                )
        return failures
