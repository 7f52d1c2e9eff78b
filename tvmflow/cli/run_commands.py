"""The commands that read and compare runs: `runs`, `report`, `compare` and `sweep`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tvmflow.cli.shared_options import Experiment, Json, RunName, Tags, as_for_tune
from tvmflow.cli.tables import print_comparison, print_table
from tvmflow.config import values
from tvmflow.errors import InputError

SHOWN_TASKS = 20
RUN_HELP = "A run's id, a unique prefix of it, its name, or MODEL@ALIAS."

Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the page to this file.")]


def register(app: typer.Typer) -> None:
    for command in (runs, report, compare, sweep):
        app.command()(command)


def runs(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="A source's name, or a registered one.")
    ] = None,
    experiment: Experiment = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="The most to list.")] = 20,
    as_json: Json = False,
) -> None:
    """List the tuning runs in the store, the newest first."""
    from tvmflow.report import text
    from tvmflow.tracking.runs import list_runs
    from tvmflow.tracking.store import check_store

    found = list_runs(model, experiment, limit)
    if as_json:
        typer.echo(json.dumps([run.model_dump(mode="json") for run in found], indent=2))
    elif not found:
        typer.echo(f"No tuning runs found in {check_store()}.")
    else:
        header = ["Run", "Name", "Started", "Ending", "Latency ms", "Speed-up", "Trials", "Model"]
        rows = [
            [
                run.run_id[:8],
                " ".join(filter(None, [run.name, run.function])),
                f"{run.started.astimezone():%Y-%m-%d %H:%M}",
                run.ending,
                text.number(run.latency_ms),
                text.ratio(run.speedup),
                f"{run.trials:,}",
                run.model_uri or "",
            ]
            for run in found
        ]
        print_table(text.TextTable(header, rows))


def report(run: Annotated[str, typer.Argument(metavar="RUN_ID", help=RUN_HELP)], html: Html = None) -> None:
    """Write a run's report as one HTML file, also while the run is going on."""
    from tvmflow.workflows.report import write_report

    typer.echo(f"Wrote {write_report(run, html)}")


def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN_ID...", help=f"The baseline first. {RUN_HELP}")],
    html: Html = None,
    as_json: Json = False,
    fail_if_slower: Annotated[
        str | None,
        typer.Option(metavar="5%", help="Exit with 1 if a run is this much slower than the first."),
    ] = None,
    measure: Annotated[
        str | None, typer.Option(metavar="local", help="Time the runs' models again, side by side.")
    ] = None,
    every_task: Annotated[bool, typer.Option("--all", help=f"List all tasks, not {SHOWN_TASKS}.")] = False,
) -> None:
    """Compare runs with the first: their results, their settings, and the tasks that made the difference."""
    try:
        limit = None if fail_if_slower is None else values.fraction(fail_if_slower)
    except InputError as error:
        raise InputError(f"--fail-if-slower {error}") from None
    from tvmflow.cli.progress import Progress
    from tvmflow.workflows.compare import comparison_of

    with Progress() as progress:
        comparison = comparison_of(runs, html, measure, progress)
    if as_json:
        typer.echo(comparison.model_dump_json(indent=2))
    else:
        print_comparison(comparison, None if every_task else SHOWN_TASKS)
    for warning in comparison.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    if limit is not None and (failures := comparison.gate_failures(limit)):
        typer.echo("\n".join(failures), err=True)
        raise typer.Exit(1)


def sweep(
    project: Annotated[Path, typer.Argument(help="A project.yaml with a `sweep:` grid, or its folder.")],
    time: Annotated[str | None, as_for_tune("time")] = None,
    trials: Annotated[str | None, as_for_tune("trials")] = None,
    task_trials: Annotated[str | None, as_for_tune("task_trials")] = None,
    tasks: Annotated[str | None, as_for_tune("tasks")] = None,
    experiment: Annotated[str | None, as_for_tune("experiment")] = None,
    run_name: RunName = None,
    tag: Tags = None,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Tune a grid of settings under one parent run, and compare them. The budgets are each run's."""
    from tvmflow.cli.progress import Progress
    from tvmflow.report.arms import arms_table
    from tvmflow.tracking.links import run_link
    from tvmflow.workflows.report import save_page
    from tvmflow.workflows.sweep import run_sweep

    options = {
        "time": time,
        "trials": trials,
        "task_trials": task_trials,
        "tasks": tasks,
        "experiment": experiment,
        "run_name": run_name,
        "tag": tag or None,
    }
    with Progress() as progress:
        result, page = run_sweep(project, options, progress)
    if as_json:
        typer.echo(result.model_dump_json(indent=2))
    else:
        if result.comparison:
            typer.echo("\nThe median run of each arm:\n")
            print_comparison(result.comparison, SHOWN_TASKS)
        typer.echo("\nMedians over seeds, with their intervals:\n")
        print_table(arms_table(result.arms))
    typer.echo("\n".join(["", *result.errors, f"Sweep: {run_link(result.run_id)}"]), err=True)
    if html:
        save_page(page, html)
    raise typer.Exit(1 if result.errors else 0)
