"""The Markdown summary at the top of a run's page in MLflow."""

from collections.abc import Iterable, Sequence

from tvmflow.domain.model import SEEDED_NOTICE
from tvmflow.journal.state import RunState
from tvmflow.report import tables, text, verdict

SIGNATURE = "The full account is `report.html`, under Artifacts."
"""Tells this summary from a description that a user wrote."""
SHOWN_ROWS = 5
MAX_LENGTH = 8000
"""MLflow's limit for a tag."""


def describe(state: RunState) -> str:
    blocks: list[str | None] = [f"**{_literal(verdict.headline(state))}**"]
    if situation := verdict.situation(state):
        blocks.append(f"**{_literal(situation, 800)}**")
    if state.start and state.start.model.weights == "seeded":
        blocks.append(_literal(SEEDED_NOTICE))
    if line := verdict.load_line(state):
        blocks.append(f"    {text.shorten(line, 600)}")
    blocks += [" ".join(verdict.timing_notes(state)), verdict.inputs_tried(state)]
    if state.start and state.start.model.training_run_id:
        blocks.append(_literal(verdict.origin(state) or "", 800))
    blocks.append(f"{verdict.work_done(state)} {SIGNATURE}")
    blocks += [_slowest_tasks(state), _failures(state), _notices(state)]
    kept: list[str] = []
    for block in filter(None, blocks):
        if sum(map(len, kept)) + 2 * len(kept) + len(block) <= MAX_LENGTH:
            kept.append(block)
    return "\n\n".join(kept)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([_literal(cell, 500) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _slowest_tasks(state: RunState) -> str | None:
    timed = [row for row in tables.task_rows(state) if row.total_ms][:SHOWN_ROWS]
    if not timed:
        return None
    return markdown_table(
        ["Slowest tasks", "Time", "Share", "GFLOPS"],
        (
            [r.task, text.milliseconds(r.total_ms), text.percent(r.share), text.number(r.gflops)]
            for r in timed
        ),
    )


def _failures(state: RunState) -> str | None:
    failures = sorted(
        tables.failure_rows(state), key=lambda row: (row.outcome != "unresolved", row.kind == "starved")
    )
    if not failures:
        return None
    table = markdown_table(
        ["Failed task", "Kind", "Cause", "Tried next", "Outcome"],
        ([r.task, r.kind, r.cause, r.remedy or "nothing", r.outcome] for r in failures[:SHOWN_ROWS]),
    )
    hidden = len(failures) - SHOWN_ROWS
    return table + (f"\n\n`failures.json` has {hidden} more." if hidden > 0 else "")


def _notices(state: RunState) -> str:
    notices = [notice for notice in state.notices if notice != SEEDED_NOTICE]
    lines = [f"- {_literal(notice)}" for notice in notices[:SHOWN_ROWS]]
    if len(notices) > SHOWN_ROWS:
        lines.append(f"- {len(notices) - SHOWN_ROWS} more in the report.")
    return "\n".join(lines)


def _literal(content: str, limit: int = 300) -> str:
    return text.markdown(text.shorten(content, limit))
