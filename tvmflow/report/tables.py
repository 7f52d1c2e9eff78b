"""A run's tasks, trials and failures as tables. Their columns are a stored format: add, but never rename."""

import hashlib
import json
import math
import statistics
from collections import Counter
from dataclasses import dataclass, fields
from typing import Any

import pandas as pd

from tvmflow.domain.candidate import Origin
from tvmflow.domain.frozen import Frozen
from tvmflow.journal.events import AttemptStarted, TrialFailed, TrialPassed
from tvmflow.journal.state import RunState
from tvmflow.journal.summary import failed_attempts, milliseconds
from tvmflow.journal.task_state import Best, TaskState, TrialRow, total_seconds
from tvmflow.report.text import safe_name

FORMAT_VERSION = 1
VALID = "valid"
"""The outcome of a trial that didn't fail."""

_TRIAL_COLUMNS = {
    "trial": "int64",
    "task": "str",
    "variant": "str",
    "workload": "str",
    "attempt": "int64",
    "outcome": "str",
    "latency_ms": "float64",
    "gflops": "float64",
    "best": "bool",
    "build_seconds": "float64",
    "elapsed_seconds": "float64",
    "decisions": "str",
    "error": "object",
    "speedup": "float64",
}


@dataclass(frozen=True, slots=True)
class TaskRow:
    task: str
    status: str
    calls: int | float
    latency_ms: float | None
    """Of one call: its first schedule's time alone, over the paired ratio of each win."""
    total_ms: float | None
    """Of all its calls."""
    share: float | None
    """Of the sum of `total_ms`. None unless every task has a time."""
    in_model_ms: float | None
    """Of all its calls, inside the running model."""
    gflops: float | None
    roofline_share: float | None
    """Its speed over the most that the device's arithmetic and memory allow."""
    first_schedule: str | None
    """The origin of the schedule that search started from."""
    first_latency_ms: float | None
    best_schedule: str | None
    """The origin of the schedule that it kept."""
    variant: str | None
    trials: int
    failed_trials: int
    retries: int
    noise: float | None
    """The relative scatter of repeated timings of one schedule."""
    flop: int | None
    bytes: int | None
    operators: str
    nodes: str
    schedule: str | None
    """A short digest of the schedules that it kept. It is equal in runs where they are."""
    precision: str
    """What its products read: `model`, `float16`, `bfloat16` or `int8`."""


@dataclass(frozen=True, slots=True)
class FailureRow:
    task: str
    kind: str
    cause: str
    remedy: str | None
    """What was tried next, in plain words."""
    outcome: str
    """How the task ended."""
    attempt: int
    remedy_name: str | None
    evidence: str
    script: str | None


def task_rows(state: RunState) -> list[TaskRow]:
    """Return a row for each task: those without a time first, then the slowest."""
    model_seconds = state.estimated_seconds
    rows = [_task_row(task, state, model_seconds) for task in state.tasks.values()]
    return sorted(rows, key=lambda row: -(row.total_ms or math.inf))


def failure_rows(state: RunState) -> list[FailureRow]:
    """Return a row for each failed attempt, in the order of the summary's failures."""
    rows = []
    for task, attempt, following, outcome in failed_attempts(state):
        if failure := attempt.failure:
            retry = following.retry if following else None
            rows.append(
                FailureRow(
                    task=task,
                    kind=failure.kind.value,
                    cause=failure.cause,
                    remedy=retry.description if retry else None,
                    outcome=outcome.value,
                    attempt=next(i for i, other in enumerate(state.attempts_of(task)) if other is attempt),
                    remedy_name=retry.remedy if retry else None,
                    evidence="\n".join(
                        f"{name}: {text}" for name, text in failure.evidence.as_text().items()
                    ),
                    script=failure.script,
                )
            )
    return rows


def trials_table(state: RunState) -> pd.DataFrame:
    """Return a row for each search trial, in the order made. First schedules aren't trials."""
    rows = [
        (
            row.number,
            key,
            row.trial.variant,
            row.trial.workload,
            row.attempt,
            outcome_of(row),
            milliseconds(seconds_of(row)),
            _gflops(task, row),
            isinstance(row.trial, TrialPassed) and row.trial.wins,
            row.trial.build_seconds,
            row.elapsed,
            json.dumps(row.trial.candidate.decisions),
            row.trial.message if isinstance(row.trial, TrialFailed) else None,
            _paired_speedup(row),
        )
        for key, task in state.known_tasks.items()
        for row in search_trials(task)
    ]
    table = pd.DataFrame(rows, columns=list(_TRIAL_COLUMNS)).astype(_TRIAL_COLUMNS)
    return table.sort_values("trial", ignore_index=True)


def as_table(rows: list[Any], row_type: type) -> dict[str, list[Any]]:
    """Lay rows out as MLflow's JSON tables are."""
    columns = [field.name for field in fields(row_type)]
    return {"columns": columns, "data": [[getattr(row, column) for column in columns] for row in rows]}


def as_frame(rows: list[Any], row_type: type) -> pd.DataFrame:
    """A column of numbers has NaN where a value is missing, even if all are."""
    table = as_table(rows, row_type)
    frame = pd.DataFrame(table["data"], columns=table["columns"])
    numbers = (field.name for field in fields(row_type) if field.type in (float | None, int | None))
    return frame.astype(dict.fromkeys(numbers, "float64"))


def search_trials(task: TaskState) -> list[TrialRow]:
    return [row for row in task.trials if row.trial.candidate.origin is Origin.SEARCH]


def outcome_of(row: TrialRow) -> str:
    return row.trial.kind.value if isinstance(row.trial, TrialFailed) else VALID


def seconds_of(row: TrialRow) -> float | None:
    return row.trial.seconds if isinstance(row.trial, TrialPassed) else None


def trial_outcomes(state: RunState) -> Counter[str]:
    return Counter(outcome_of(row) for task in state.known_tasks.values() for row in search_trials(task))


def model_gflops(state: RunState) -> float | None:
    return state.flop / state.timing.seconds / 1e9 if state.flop and state.timing else None


def schedule_digest(task: TaskState) -> str | None:
    kept = [(best.trial.workload, best.trial.candidate.trace or best.trial.listing) for best in task.chosen]
    return hashlib.sha256(repr(kept).encode()).hexdigest()[:8] if kept else None


def script_name(failure: FailureRow) -> str:
    return f"{safe_name(failure.task)}.{failure.attempt}.py"


def retry_settings(retry: AttemptStarted) -> dict[str, Any]:
    plans = (value for _, value in retry if isinstance(value, Frozen))
    return {
        name: value
        for plan in plans
        for name, value in plan.model_dump(mode="json", exclude={"ranges", "cases", "axes"}).items()
    }


def _task_row(task: TaskState, state: RunState, model_seconds: float | None) -> TaskRow:
    seconds, calls = task.seconds, task.task.calls
    total = seconds and seconds * calls
    profiled = state.profile.get(task.task.key)
    trials = search_trials(task)
    return TaskRow(
        task=task.task.key,
        status=task.status.value,
        calls=calls,
        latency_ms=milliseconds(seconds),
        total_ms=milliseconds(total),
        share=total / model_seconds if total and model_seconds else None,
        in_model_ms=milliseconds(profiled and profiled * calls),
        gflops=task.gflops,
        roofline_share=_roofline_share(task, state),
        first_schedule=_origins(task.first),
        first_latency_ms=milliseconds(total_seconds(task.first)),
        best_schedule=_origins(task.chosen),
        variant=task.variant,
        trials=len(trials) + task.counted_trials,
        failed_trials=sum(isinstance(row.trial, TrialFailed) for row in trials),
        retries=len(task.attempts) - 1,
        noise=_noise(task),
        flop=task.task.flop,
        bytes=task.task.bytes,
        operators=", ".join(task.task.operators),
        nodes=", ".join(task.task.nodes),
        schedule=schedule_digest(task),
        precision=state.precision_of(task.task.key),
    )


def _origins(schedules: list[Best]) -> str | None:
    return ", ".join(sorted({best.trial.candidate.origin.value for best in schedules})) or None


def _noise(task: TaskState) -> float | None:
    """Each trial times the best schedule again, so its successive timings show the machine's scatter."""
    previous: dict[str, float] = {}
    steps = []
    for row in task.trials:
        if not isinstance(trial := row.trial, TrialPassed):
            continue
        if trial.holder_seconds:
            if trial.workload in previous:
                steps.append(abs(math.log(trial.holder_seconds / previous[trial.workload])))
            previous[trial.workload] = trial.holder_seconds
        if trial.wins and trial.seconds:
            previous[trial.workload] = trial.seconds
    return math.expm1(statistics.median(steps)) if len(steps) >= 3 else None


def _roofline_share(task: TaskState, state: RunState) -> float | None:
    if not (state.roofline and task.seconds and (task.task.flop or task.task.bytes)):
        return None
    return state.roofline.least_seconds(task.task) / task.seconds


def _is_whole(variant: str, task: TaskState) -> bool:
    return any(each.name == variant and len(each.workloads) == 1 for each in task.task.variants)


def _paired_speedup(row: TrialRow) -> float | None:
    trial = row.trial
    if isinstance(trial, TrialPassed) and trial.seconds and trial.holder_seconds:
        return trial.holder_seconds / trial.seconds
    return None


def _gflops(task: TaskState, row: TrialRow) -> float | None:
    """A part of a split task does an unknown share of its work, so it gets none."""
    seconds = seconds_of(row)
    whole = _is_whole(row.trial.variant, task)
    return task.task.flop / seconds / 1e9 if whole and seconds and task.task.flop else None
