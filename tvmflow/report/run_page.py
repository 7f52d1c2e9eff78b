"""The report of one run: `report.html`."""

import base64
import json
import zlib
from collections import defaultdict
from typing import Any

from tvmflow.domain.model import SEEDED_NOTICE
from tvmflow.journal.events import TrialFailed, TrialPassed
from tvmflow.journal.state import RunState
from tvmflow.journal.summary import summarise
from tvmflow.journal.task_state import TaskState, TrialRow
from tvmflow.report import tables, text, verdict
from tvmflow.report.advice import advise
from tvmflow.report.history import History
from tvmflow.report.rendering import render, render_part
from tvmflow.report.run_charts import run_charts
from tvmflow.report.schedule_file import schedule_file

SHOWN_ON_CARD = 5
MAX_MESSAGE = 1000
"""Of a failed trial. `trials.parquet` has the whole text."""


def run_page(history: History) -> str:
    state = history.state
    rows = tables.task_rows(state)
    failures: dict[str, list[tables.FailureRow]] = defaultdict(list)
    for failure in tables.failure_rows(state):
        failures[failure.task].append(failure)
    charts = run_charts(history, rows)
    return render(
        "run.html",
        title=_title(state),
        state=state,
        summary=summarise(state),
        headline=verdict.headline(state),
        situation=verdict.situation(state),
        seeded=SEEDED_NOTICE if state.start and state.start.model.weights == "seeded" else None,
        timing_notes=verdict.timing_notes(state),
        inputs_tried=verdict.inputs_tried(state),
        work_done=verdict.work_done(state),
        load_line=verdict.load_line(state),
        reference=verdict.reference_name(state),
        peer=verdict.peer_name(state),
        gflops=tables.model_gflops(state),
        advice=advise(history, rows),
        attempts_chart=charts.pop("attempts", None),
        charts=charts.values(),
        origin=verdict.origin(state),
        failures=failures,
        rows=rows,
        details=[_packed(_task_details(state.tasks[row.task], row)) for row in rows],
        notices=[notice for notice in state.notices if notice != SEEDED_NOTICE],
    )


def run_card(name: str, link: str, state: RunState) -> str:
    """Return the short account that a notebook shows."""
    rows = tables.task_rows(state)
    return render_part(
        "card.html",
        name=name,
        link=link,
        headline=verdict.headline(state),
        sentences=[
            verdict.situation(state),
            *verdict.timing_notes(state),
            verdict.work_done(state),
            verdict.origin(state),
        ],
        rows=rows[:SHOWN_ON_CARD],
        more=max(0, len(rows) - SHOWN_ON_CARD),
        failures=tables.failure_rows(state)[:SHOWN_ON_CARD],
        notices=state.notices,
    )


def _title(state: RunState) -> str:
    if state.start is None:
        return "A run that never started"
    environment = state.start.environment
    return (state.start.model.call or state.start.model.name) + (
        f" on {environment.target_name}" if environment else ""
    )


def _task_details(task: TaskState, row: tables.TaskRow) -> dict[str, Any]:
    """What opening a task shows. page.js reads it."""
    first = row.first_schedule and f"{row.first_schedule}, {text.milliseconds(row.first_latency_ms)}"
    best = row.best_schedule and f"{row.best_schedule}, {text.milliseconds(row.latency_ms)}"
    facts = {
        "Operators": row.operators,
        "ONNX nodes": row.nodes,
        "Variant": row.variant,
        "Precision": row.precision != "model" and row.precision,
        "First schedule": first,
        "Best schedule": best,
        "Timing noise": row.noise and text.percent(row.noise),
    }
    return {
        "facts": {name: value for name, value in facts.items() if value},
        "trials": [_trial_cells(trial) for trial in task.trials],
        "schedule": schedule_file(task),
    }


def _trial_cells(row: TrialRow) -> list[object]:
    trial, seconds = row.trial, tables.seconds_of(row)
    decisions = " ".join(f"{name}={value}" for name, value in trial.candidate.decisions.items())
    return [
        row.number,
        trial.candidate.origin.value,
        trial.variant,
        "new best" if isinstance(trial, TrialPassed) and trial.wins else tables.outcome_of(row),
        seconds and float(f"{1e3 * seconds:.4g}"),
        trial.build_seconds and round(trial.build_seconds, 2),
        text.shorten(decisions, MAX_MESSAGE),
        text.shorten(trial.message, MAX_MESSAGE) if isinstance(trial, TrialFailed) else "",
    ]


def _packed(details: dict[str, Any]) -> str:
    """Compressed, since a long run's trials would otherwise be most of the file."""
    return base64.b64encode(zlib.compress(json.dumps(details, separators=(",", ":")).encode())).decode()
