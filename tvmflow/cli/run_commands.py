"""The commands that read, compare and mend runs: `runs`, `report`, `compare`, `sweep`, `sync`, `relocate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tvmflow.cli.shared_options import Json, as_for_tune
from tvmflow.cli.tables import print_comparison, print_table
from tvmflow.config import values
from tvmflow.errors import InputError

SHOWN_TASKS = 20
RUN_HELP = "A run's id, a unique prefix of it, its name, or MODEL@ALIAS."

Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the page to this file.")]


def register(app: typer.Typer) -> None:
    for command in (runs, report, compare, sweep, sync, relocate):
        app.command()(command)


def runs(
    model: Annotated[str | None, typer.Argument(metavar="[MODEL]", help="Only this model's runs.")] = None,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="Only this experiment's.")] = None,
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
    every_task: Annotated[bool, typer.Option("--all", help=f"List all tasks, not {SHOWN_TASKS}.")] = False,
) -> None:
    """Compare runs with the first: their results, their settings, and the tasks that made the difference."""
    try:
        limit = None if fail_if_slower is None else values.fraction(fail_if_slower)
    except InputError as error:
        raise InputError(f"--fail-if-slower {error}") from None
    from tvmflow.report.comparison import compare_runs
    from tvmflow.report.comparison_views import comparison_page
    from tvmflow.workflows.compare import digests_of
    from tvmflow.workflows.report import save_page

    digests = digests_of(runs)
    comparison = compare_runs(digests)
    if html:
        save_page(comparison_page(comparison, digests), html)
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
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Tune a grid of settings under one parent run, and compare them. The budgets are each run's."""
    from tvmflow.cli.progress import Progress
    from tvmflow.report.arms import arms_table
    from tvmflow.tracking.links import run_link
    from tvmflow.workflows.report import save_page
    from tvmflow.workflows.sweep import sweep

    options = {
        "time": time,
        "trials": trials,
        "task_trials": task_trials,
        "tasks": tasks,
        "experiment": experiment,
    }
    with Progress() as progress:
        result, page = sweep(project, options, progress)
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


def sync(
    run: Annotated[
        str | None,
        typer.Argument(metavar="[RUN_ID]", help="Default: every run here that the store lacks parts of."),
    ] = None,
) -> None:
    """Complete a run or a sweep in the store after an outage or a kill, and register a model that waits."""
    from tvmflow.cli.ending import ending_lines
    from tvmflow.report.arms import arms_table
    from tvmflow.tracking.links import run_link
    from tvmflow.workflows.sweep import SweepResult
    from tvmflow.workflows.sync import sync, unsynced_runs

    waiting = [run] if run else list(unsynced_runs())
    for reference in waiting:
        synced = sync(reference)
        if isinstance(synced, SweepResult):
            typer.echo("\nThe sweep is ended. Medians over seeds, with their intervals:\n")
            print_table(arms_table(synced.arms))
            typer.echo("\n".join(["", *synced.errors, f"Sweep: {run_link(synced.run_id)}"]))
        elif synced:
            typer.echo("\n".join(ending_lines(synced)))
    typer.echo("\nThe store is up to date." if waiting else "No run is waiting for this store.")


def relocate() -> None:
    """Point an SQLite store at its files, after the folder that holds both was moved."""
    from tvmflow.tracking import moved_store
    from tvmflow.tracking.store import reaching_store

    with reaching_store(may_have_moved=True) as client:
        moves = moved_store.relocate(client.tracking_uri)
    lines = [f"The store now looks in {new} for what was in {old}." for old, new in moves.items()]
    typer.echo("\n".join(lines) or "This store hasn't moved.")
