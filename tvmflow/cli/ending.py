"""What the terminal says when a run has ended."""

from tvmflow.domain.failure import FailureKind
from tvmflow.journal.state import RunState
from tvmflow.journal.summary import summarise
from tvmflow.report import text, verdict
from tvmflow.tracking import links

MOST_FAILURES = 5


def ending_lines(state: RunState) -> list[str]:
    summary = summarise(state)
    lines = [
        "",
        verdict.headline(state),
        *verdict.timing_notes(state),
        *filter(None, [verdict.inputs_tried(state)]),
        verdict.work_done(state),
    ]
    # A task that only never had its turn says least about what went wrong.
    failures = sorted(summary.failures, key=lambda failure: failure.kind is FailureKind.STARVED)
    for failure in failures[:MOST_FAILURES]:
        remedy = f" Tried: {failure.remedy}" if failure.remedy else ""
        lines.append(f"  {failure.task} ({failure.outcome}): {failure.cause}{remedy}")
    if more := len(summary.failures[MOST_FAILURES:]):
        lines.append(f"  The run's report has {text.count(more, 'more failure')}.")
    lines += [f"Note: {notice}" for notice in summary.notices]
    if situation := verdict.situation(state):
        lines.append(situation)
    lines += ["", f"Run:   {links.run_link(summary.run_id)}"]
    if viewer := links.viewer_command():
        lines.append(f"       after: {viewer}")
    if load := verdict.load_line(state):
        lines.append(f"Load:  {load}")
    return lines
