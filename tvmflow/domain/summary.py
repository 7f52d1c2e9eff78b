"""The result of a run, as `--json`, `summary.json` and `tvmflow.tune` give it."""

import html
from enum import StrEnum

from tvmflow.domain.failure import FailureKind
from tvmflow.domain.frozen import Frozen


class TaskStatus(StrEnum):
    OK = "ok"
    RESOLVED = "resolved"
    REUSED = "reused"
    FALLBACK = "fallback"
    UNRESOLVED = "unresolved"


class TaskCounts(Frozen):
    total: int = 0
    ok: int = 0
    resolved: int = 0
    reused: int = 0
    fallback: int = 0
    unresolved: int = 0


class TrialCounts(Frozen):
    total: int = 0
    valid: int = 0
    failed: int = 0


class FailureSummary(Frozen):
    task: str
    kind: FailureKind
    cause: str
    remedy: str | None
    outcome: TaskStatus


class HandSchedule(Frozen):
    """The user's own schedule of a kernel against the one that was kept, from timings side by side."""

    latency_ms: float
    tuned_latency_ms: float
    speedup: float


class Summary(Frozen):
    format_version: int = 1
    run_id: str
    model_uri: str | None
    verified: bool
    checked_on: tuple[str, ...] = ()
    """The kinds of input that the check judged."""
    weights: str | None
    latency_ms: float | None
    reference_latency_ms: float | None
    speedup: float | None
    search_speedup: float | None = None
    """Of the kept model over the first one, side by side. None without search."""
    search_speedup_interval: tuple[float, float] | None = None
    hand_schedule: HandSchedule | None = None
    onnx_runtime_share: float | None = None
    """Of the model's time, in the parts that TVM can't compile. None without any."""
    precision: str = "model"
    """The value of `--precision`, or `model` if nothing was lowered."""
    error: float | None = None
    """What lower precision cost. None without it."""
    seconds: float
    search_seconds: float
    tasks: TaskCounts
    trials: TrialCounts
    failures: tuple[FailureSummary, ...]
    notices: tuple[str, ...]
    exit_status: int | None
    """None while the run is going on."""

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        speedup = self.speedup and f"{self.speedup:.2f}x the reference's speed"
        tasks = ", ".join(f"{n} {status}" for status, n in self.tasks if n and status != "total")
        facts = [
            ("Run", self.run_id),
            ("Model", self.model_uri),
            ("Exit status", "still running" if self.exit_status is None else self.exit_status),
            ("Verified", "yes" if self.verified else "no"),
            ("Latency", self.latency_ms and f"{self.latency_ms:.4g} ms"),
            ("Speed-up", speedup),
            ("Added by search", self.search_speedup and f"{self.search_speedup:.2f}x"),
            ("Error", self.error is not None and f"{self.error:.2%}, in {self.precision}"),
            ("Tasks", tasks),
            ("Trials", f"{self.trials.total:,}, of which {self.trials.failed:,} failed"),
            *((f"Failure, {one.outcome}", f"{one.task}: {one.cause}") for one in self.failures),
            *(("Note", notice) for notice in self.notices),
        ]
        left = 'style="text-align: left"'
        rows = (
            f"<tr><th {left}>{name}</th><td {left}>{html.escape(str(value))}</td></tr>"
            for name, value in facts
            if value
        )
        return f"<table>{''.join(rows)}</table>"
