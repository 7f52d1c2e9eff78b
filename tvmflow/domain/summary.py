"""The result of a run, as `--json`, `summary.json` and `tvmflow.tune` give it."""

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
