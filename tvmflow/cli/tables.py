"""Tables and comparisons, printed in the terminal."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from tvmflow.report.compared import Comparison
    from tvmflow.report.text import TextTable


def printable(text: str) -> str:
    """Keep what others have stored from steering the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def print_table(table: "TextTable", styles: Mapping[str, str] | None = None) -> None:
    """A header of empty names isn't printed. `styles` has a Rich style for cells that hold some texts."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    drawn = Table(box=None, pad_edge=False, show_header=any(table.header))
    for name in table.header:
        numeric = name.endswith(
            (" ms", "change", "Speed-up", "Trials", "Rank", "GFLOPS", "Count", "Size", "Freed", "free")
        )
        drawn.add_column(Text(name), justify="right" if numeric else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(cell, (styles or {}).get(cell, "")) for cell in map(printable, row)))
    # Lines that go to a file or a pipe stay whole.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(drawn)
    # Rich pads every line to the longest.
    typer.echo("\n".join(line.rstrip(" ") for line in captured.get().splitlines()))


def print_comparison(comparison: "Comparison", most_tasks: int | None) -> None:
    from tvmflow.report import comparison_views as views

    shown = comparison.tasks[:most_tasks]
    for table in (
        views.runs_table(comparison),
        views.settings_table(comparison),
        views.tasks_table(comparison, shown),
    ):
        if table.rows:
            print_table(table)
            typer.echo()
    if len(shown) < len(comparison.tasks):
        typer.echo(f"{len(comparison.tasks) - len(shown)} more tasks have less effect: see --all or --html.")
    for edit in comparison.edits.values():
        typer.echo(f"{edit}\n")
    typer.echo("\n".join(views.verdicts(comparison)))
