"""Runs a command, and turns its ending into a message and an exit status."""

import atexit
import gc
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from tvmflow import __version__
from tvmflow.cli import (
    import_commands,
    model_commands,
    question_commands,
    run_commands,
    store_commands,
    tune_commands,
)
from tvmflow.cli.repeats import Command
from tvmflow.cli.signals import interruptible
from tvmflow.config.secrets import redact, redact_error
from tvmflow.errors import INTERRUPTED, TvmflowError

DEBUG_FLAG = "--debug"


def build_app() -> typer.Typer:
    app = typer.Typer(
        name="tvmflow",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_root)
    for commands in (
        tune_commands,
        run_commands,
        question_commands,
        import_commands,
        model_commands,
        store_commands,
    ):
        commands.register(app)
    for command in app.registered_commands:
        command.cls = Command
    return app


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if arguments is None:
        _collect_less()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    debug = DEBUG_FLAG in arguments
    if tune_commands.LAUNCHED not in arguments[:1]:
        arguments = [argument for argument in arguments if argument != DEBUG_FLAG]
    if not debug:
        # MLflow logs the traceback of each store error that it then raises.
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")
    try:
        with interruptible():
            build_app()(arguments, prog_name="tvmflow")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except Exception as error:
        print(_describe(error, debug), file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, TvmflowError) else 1)
    sys.exit(0)


def _collect_less() -> None:
    """MLflow's imports make many objects that last. Looking for garbage among them slows start and exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _describe(error: Exception, debug: bool) -> str:
    if debug:
        return redact_error("".join(traceback.format_exception(error)).rstrip())
    if isinstance(error, TvmflowError):
        return f"Error: {redact(str(error))}"
    return (
        f"Error: {type(error).__name__}: {redact_error(str(error))}\n"
        f"tvmflow didn't expect this. Run it again with {DEBUG_FLAG}, and report what that prints."
    )


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"tvmflow {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
    # Declared for the help alone: `main` takes it from anywhere on the line.
    debug: Annotated[
        bool, typer.Option(DEBUG_FLAG, help="Show an error's traceback, with any command.")
    ] = False,
) -> None:
    """Tune models with Apache TVM; track, verify and register them with MLflow."""
