"""The options that several commands have."""

from typing import Annotated, Any

import typer

from tvmflow.config.options import BY_NAME

Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]


def as_for_tune(name: str, help_text: str | None = None) -> Any:
    return typer.Option(metavar=BY_NAME[name].metavar, help=help_text or BY_NAME[name].help)


RunName = Annotated[str | None, as_for_tune("run_name", "The MLflow run's name.")]
Tags = Annotated[list[str] | None, as_for_tune("tag")]
Experiment = Annotated[str | None, typer.Option(metavar="NAME", help="Only this experiment's runs.")]
