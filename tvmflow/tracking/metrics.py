"""A run's metrics. Steps count search trials, and timestamps come from the journal."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from mlflow.entities import Metric

from tvmflow.journal.state import RunState
from tvmflow.journal.summary import milliseconds, summarise
from tvmflow.report.history import History, Point
from tvmflow.report.tables import model_gflops
from tvmflow.report.text import safe_name

ESTIMATE = "estimated_latency_ms"
RESULTS = ("latency_ms", "reference_latency_ms", "speedup", "search_speedup", "error", "gflops", ESTIMATE)


def new_metrics(history: History, after_entry: int, stored: Mapping[str, float]) -> list[Metric]:
    """Return what a store lacks that has the journal up to `after_entry`, and these latest values."""
    state = history.state
    curves = {_task_key(task): curve for task, curve in history.task_gflops.items()}
    curves[ESTIMATE] = history.estimated_ms
    curves = curves if history.has_begun else {}
    metrics = [metric for key, curve in curves.items() for metric in _curve_metrics(key, curve, after_entry)]
    latest = {**stored, **{metric.key: metric.value for metric in metrics}}
    last_stamps = {metric.key: metric.timestamp for metric in metrics}
    current = current_values(state, history.has_begun)
    if state.end:
        # A metric can't be deleted, so a result that no longer holds is ended with NaN.
        current |= {key: math.nan for key in RESULTS if key in latest and key not in current}
    now = round(1e3 * (state.last_time or 0))
    for key, value in current.items():
        if key not in latest or not _same(latest[key], value):
            metrics.append(Metric(key, value, max(now, last_stamps.get(key, 0) + 1), state.trials))
    return metrics


def current_values(state: RunState, with_curves: bool = True) -> dict[str, float]:
    summary = summarise(state)
    values: dict[str, float | None] = {
        "latency_ms": summary.latency_ms,
        "reference_latency_ms": summary.reference_latency_ms,
        "speedup": summary.speedup,
        "search_speedup": summary.search_speedup,
        "error": summary.error,
        "onnx_runtime_share": summary.onnx_runtime_share,
        "gflops": model_gflops(state),
    }
    if with_curves:
        values[ESTIMATE] = milliseconds(state.estimated_seconds)
        values |= {_task_key(key): task.gflops for key, task in state.tasks.items()}
    if state.end:
        values |= {"seconds": summary.seconds, "search_seconds": summary.search_seconds}
    if state.tasks or state.end:
        values |= {f"tasks/{status}": amount for status, amount in summary.tasks}
        values |= {f"trials/{outcome}": amount for outcome, amount in summary.trials}
    values |= Counter(f"failures/{failure.kind}" for failure in summary.failures)
    return {key: value for key, value in values.items() if value is not None}


def _task_key(task: str) -> str:
    return f"task_gflops/{safe_name(task)}"


def _curve_metrics(key: str, curve: list[Point], after_entry: int) -> Iterator[Metric]:
    timestamp = 0
    for point in curve:
        # Of two points with one step and one timestamp, MLflow calls the larger the later.
        timestamp = max(round(1e3 * point.time), timestamp + 1)
        if point.entry > after_entry:
            yield Metric(key, point.value, timestamp, point.trials)


def _same(stored: float, value: float) -> bool:
    return math.isclose(stored, value, rel_tol=1e-9) or (math.isnan(stored) and math.isnan(value))
