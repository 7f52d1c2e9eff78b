"""The commands that answer questions about tasks: `show`, `history` and `failures`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from tvmflow.cli.run_commands import RUN_HELP
from tvmflow.cli.shared_options import Experiment, Json
from tvmflow.cli.tables import print_table, printable

if TYPE_CHECKING:
    import pandas as pd

SHOWN_RUNS, SHOWN_RUNS_OF_ONE_TASK = 3, 20

Model = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only the runs of this source or registered model.")
]


def register(app: typer.Typer) -> None:
    for command in (show, history, failures):
        app.command()(command)


def show(
    run: Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)],
    task: Annotated[str, typer.Argument(metavar="TASK", help="Its key, the start of that, or an ONNX node.")],
    form: Annotated[
        str, typer.Option("--as", metavar="FORM", help="schedule, tir, llvm, asm or cuda.")
    ] = "schedule",
) -> None:
    """Print the schedule that a task kept, or its code."""
    from tvmflow.workflows.get_run import get_run

    typer.echo(get_run(run).source(task, form), nl=False)


def history(
    task: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="A key, the start of one, or a pattern: 'conv2d*'.")
    ] = None,
    model: Model = None,
    experiment: Experiment = None,
    every_run: Annotated[
        bool, typer.Option("--all", help="List all runs, not only each task's best.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List each task's results across runs, the fastest first. Each device has a ranking of its own."""
    from tvmflow.workflows.history import task_history

    frame, warnings = task_history(task, model, experiment)
    if as_json:
        typer.echo(frame.to_json(orient="records", date_format="iso", double_precision=15))
    elif frame.empty:
        typer.echo("No run has such a task. `tvmflow runs` lists the runs, and `tvmflow history` all tasks.")
    else:
        most = SHOWN_RUNS_OF_ONE_TASK if frame.task.nunique() == 1 else SHOWN_RUNS
        _print_history(frame, len(frame) if every_run else most)
    _warn(warnings)


def _print_history(frame: "pd.DataFrame", most: int) -> None:
    from tvmflow.report import text
    from tvmflow.workflows.history import RANKED_TOGETHER

    shown = frame.groupby(RANKED_TOGETHER, dropna=False).head(most)
    header = ["Task", "Rank", "Call ms", "GFLOPS", "Schedule", "Target", "TVM", "Run", "Name", "Started"]
    for _, group in shown.groupby(["device", "threads"], dropna=False):
        rows = group.astype(object).where(group.notna(), None).to_dict("records")
        device, threads = rows[0]["device"], rows[0]["threads"]
        place = f"{device}, with {text.count(threads, 'thread')}" if threads else device
        typer.echo(f"On {place}:" if device else "On no known device, and so not ranked:")
        cells = [
            [
                row["task"],
                str(row["rank"] or "-"),
                text.number(row["latency_ms"]),
                text.number(row["gflops"]),
                *(row[name] or "-" for name in ("schedule", "target", "tvm_version")),
                row["run_id"][:8],
                row["run_name"],
                f"{row['started'].to_pydatetime().astimezone():%Y-%m-%d %H:%M}",
            ]
            for row in rows
        ]
        print_table(text.TextTable(header, cells))
        typer.echo()
    if hidden := len(frame) - len(shown):
        typer.echo(f"--all and --json add {text.count(hidden, 'more row')}.")
    typer.echo(
        "Equal schedules differ only by noise. `tvmflow compare --measure local` settles a close case."
    )


def failures(model: Model = None, experiment: Experiment = None, as_json: Json = False) -> None:
    """Group the failures of all runs by kind, cause and operator, with the remedies that cured them."""
    from tvmflow.report.text import count
    from tvmflow.workflows.failures import failure_groups

    groups, warnings = failure_groups(model, experiment)
    if as_json:
        typer.echo(json.dumps([group.model_dump() for group in groups], indent=2))
    elif not groups:
        typer.echo("None of these runs has a failure.")
    for group in () if as_json else groups:
        remedies = ", ".join(f"{one.name} cured {one.cured} of {one.tried}" for one in group.remedies)
        lines = [
            f"{group.kind} in {group.operator}: {count(group.count, 'time')}, in {count(group.runs, 'run')}",
            group.cause,
            f"Remedies: {remedies or 'none was tried'}",
            f"Ended as: {', '.join(f'{outcome} ({n})' for outcome, n in group.outcomes.items())}",
            f"Last seen: {group.last_task}, in run {group.last_run_id[:8]}",
        ]
        typer.echo("\n  ".join(map(printable, lines)) + "\n")
    _warn(warnings)


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        typer.echo(f"Warning: {warning}", err=True)
