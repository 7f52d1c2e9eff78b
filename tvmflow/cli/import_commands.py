"""The command that turns past work into a run: `import`."""

from pathlib import Path
from typing import Annotated

import typer

from tvmflow.cli.shared_options import Json, RunName, Tags
from tvmflow.cli.watching import print_summaries

PATH_HELP = "A MetaSchedule work folder, a tuner's log or console output, or a pasted error of TVM's."


def register(app: typer.Typer) -> None:
    app.command("import")(import_path)


def import_path(
    path: Annotated[Path, typer.Argument(metavar="PATH", help=PATH_HELP)],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The model's name. Default: the path's stem.")
    ] = None,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="The run's experiment.")] = None,
    run_name: RunName = None,
    tag: Tags = None,
    as_json: Json = False,
) -> None:
    """Turn past tuning work into a run for each target. Importing the same work again makes no second run."""
    from tvmflow.cli.ending import ending_lines
    from tvmflow.journal.summary import summarise
    from tvmflow.workflows import importing

    options = {"experiment": experiment, "run_name": run_name, "tag": tag or None}
    imported = importing.import_path(path, name, options)
    is_new = any(each.is_new for each in imported)
    typer.echo(f"Imported {path}." if is_new else f"{path} was imported before.", err=as_json)
    if as_json:
        print_summaries([summarise(each.state) for each in imported])
    for each in () if as_json else imported:
        typer.echo("\n".join(ending_lines(each.state)))
