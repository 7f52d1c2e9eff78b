"""The command that turns past work into a run: `import`."""

from pathlib import Path
from typing import Annotated

import typer

from tvmflow.cli.shared_options import Json

PATH_HELP = "A MetaSchedule work folder or console log, or an AutoTVM or auto_scheduler log."


def register(app: typer.Typer) -> None:
    app.command("import")(import_path)


def import_path(
    path: Annotated[Path, typer.Argument(metavar="PATH", help=PATH_HELP)],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The model's name. Default: the path's stem.")
    ] = None,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="The run's experiment.")] = None,
    as_json: Json = False,
) -> None:
    """Turn past tuning work into a run. Importing the same work again makes no second run."""
    from tvmflow.cli.ending import ending_lines
    from tvmflow.journal.summary import summarise
    from tvmflow.workflows.importing import import_work

    imported = import_work(path, experiment, name)
    typer.echo(f"Imported {path}." if imported.is_new else f"{path} was imported before.", err=as_json)
    if as_json:
        typer.echo(summarise(imported.state).model_dump_json(indent=2))
    else:
        typer.echo("\n".join(ending_lines(imported.state)))
