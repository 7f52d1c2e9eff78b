"""The commands that look after the store: `sync`, `relocate` and `gc`."""

from typing import Annotated

import typer

from tvmflow.cli.shared_options import Json
from tvmflow.cli.tables import print_table, printable
from tvmflow.errors import MachineError


def register(app: typer.Typer) -> None:
    for command in (sync, relocate, gc):
        app.command()(command)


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


def gc(
    yes: Annotated[
        bool, typer.Option("--yes", help="Free the space. Without it, nothing is changed.")
    ] = False,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also remove versions of NAME, or just NAME/3. Repeatable."),
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Also remove models that are older than this: 30d.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say what takes disk space, and with --yes free what nothing needs."""
    from tvmflow.report import text
    from tvmflow.workflows.collecting import collect

    found = collect(model or (), older_than, frees=yes)
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
    else:
        rows = [
            [
                one.place,
                one.what,
                f"{one.count:,}",
                text.size(one.bytes),
                text.size(one.freed_bytes) if one.freed_bytes else "-",
            ]
            for one in found.usage
        ]
        typer.echo(f"Home:  {found.home}\nStore: {found.store}\n")
        print_table(text.TextTable(["Where", "What", "Count", "Size", "Freed" if yes else "To free"], rows))
        lines = [
            *(f"{'Removed' if yes else 'Would remove'} {address}." for address in found.removed),
            *(f"Kept {address}: {why}." for address, why in found.kept.items()),
            f"Freed {text.size(found.freed_bytes)}."
            if yes
            else f"--yes would free {text.size(found.freed_bytes)}.",
        ]
        if not (model or older_than):
            lines.append("Stored models go only if you ask, as with --model NAME or --older-than 30d.")
        typer.echo("\n".join(["", *map(printable, lines)]))
    for problem in found.problems:
        typer.echo(f"Error: {problem}", err=True)
    raise typer.Exit(MachineError.exit_status if found.problems else 0)
