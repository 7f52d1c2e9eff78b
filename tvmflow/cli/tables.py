"""Tables and comparisons, printed in the terminal."""

import sys
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from tvmflow.report.comparison import Comparison
    from tvmflow.report.text import TextTable


def print_table(table: "TextTable") -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    drawn = Table(box=None, pad_edge=False)
    for name in table.header:
        numeric = name.endswith((" ms", "change", "Speed-up", "Trials"))
        drawn.add_column(Text(name), justify="right" if numeric else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text("".join(c if c.isprintable() else " " for c in cell)) for cell in row))
    # Lines that go to a file or a pipe stay whole.
    Console(width=None if sys.stdout.isatty() else 10_000).print(drawn)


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
    typer.echo("\n".join(views.verdicts(comparison)))
