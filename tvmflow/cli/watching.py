"""Runs as the terminal shows them, from the first step to the exit status."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from tvmflow.domain.summary import Summary
    from tvmflow.workflows.observer import Observer


def watch(work: "Callable[[Observer], Iterable[Summary]]", as_json: bool) -> None:
    """Show each run's progress and its summary, and exit with the worst status."""
    from tvmflow.cli.ending import ending_lines
    from tvmflow.cli.progress import Progress

    summaries, endings = [], []
    try:
        with Progress() as progress:
            for summary in work(progress):
                assert progress.journal
                summaries.append(summary)
                endings.append("\n".join(ending_lines(progress.journal.state)))
    finally:
        for ending in endings:
            typer.echo(ending, err=as_json)
    if as_json:
        print_summaries(summaries)
    raise typer.Exit(max(summary.exit_status or 0 for summary in summaries))


def print_summaries(summaries: "Sequence[Summary]") -> None:
    """One run gives an object, and several give a list."""
    parsed = [json.loads(summary.model_dump_json()) for summary in summaries]
    typer.echo(json.dumps(parsed if len(parsed) > 1 else parsed[0], indent=2, ensure_ascii=False))
