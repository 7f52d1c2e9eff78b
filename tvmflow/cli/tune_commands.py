"""The commands `tune`, `resume` and `doctor`, and the entry point of `mlflow run`."""

import inspect
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from tvmflow.cli.shared_options import Json
from tvmflow.cli.tables import print_table
from tvmflow.cli.watching import watch
from tvmflow.config import values
from tvmflow.config.options import BY_NAME, MODEL, OPTIONS, Option
from tvmflow.errors import MachineError, TvmflowError

LAUNCHED = "mlflow-entry"


def register(app: typer.Typer) -> None:
    app.command("tune")(tune)
    app.command("resume")(resume)
    app.command("doctor")(doctor)
    takes_all = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
    app.command(LAUNCHED, hidden=True, context_settings=takes_all)(launched)


def tune(as_json: bool, **options: object) -> None:
    """Tune a model, verify it, and register it, as one MLflow run."""
    _tune(options, as_json)


def resume(
    run: Annotated[str, typer.Argument(metavar="RUN_ID", help="The run's id, a prefix of it, or its name.")],
    time: Annotated[str | None, typer.Option(metavar="TIME", help="Search for this much longer.")] = None,
    executor: Annotated[str | None, typer.Option(metavar="local|ray", help="Replace the run's own.")] = None,
    as_json: Json = False,
) -> None:
    """Continue an interrupted run, or give a finished one more time."""
    from tvmflow.workflows.resume import resume_run

    watch(lambda observer: [resume_run(run, time, observer, executor)], as_json)


def doctor(
    target: Annotated[str | None, typer.Option(metavar="TARGET", help=BY_NAME["target"].help)] = None,
    measure: Annotated[str | None, typer.Option(metavar="WHERE", help=BY_NAME["measure"].help)] = None,
) -> None:
    """Check that this machine can build, run and track kernels for a target."""
    from tvmflow.report.text import TextTable
    from tvmflow.workflows.doctor import doctor

    findings = doctor(target, measure)
    rows = [[finding.status, finding.check, finding.detail] for finding in findings]
    print_table(TextTable(["", "", ""], rows), styles={"ok": "green", "warning": "yellow", "failed": "red"})
    if any(finding.status == "failed" for finding in findings):
        raise typer.Exit(MachineError.exit_status)


def launched(context: typer.Context) -> None:
    from tvmflow.cli.launched import RUN_VARIABLE, callers_folder, parameters

    run_id, project = os.environ.get(RUN_VARIABLE), Path.cwd()
    # Relative paths, those in the store's address too, then mean what they meant to the caller.
    os.chdir(callers_folder())
    try:
        options = parameters(context.args)
        options.pop("debug", None)
        as_json = values.flag(options.pop("json", None) or False)
        _tune(options, as_json, project)
    except TvmflowError as error:
        if run_id:
            from tvmflow.tracking.opening import fail_run

            fail_run(run_id, str(error))
        raise


def _tune(options: dict[str, object], as_json: bool, *folders: Path) -> None:
    from tvmflow.config.merge import settings_from
    from tvmflow.workflows.tune import run_tuning

    settings = settings_from(options, folders)
    watch(lambda observer: [run_tuning(settings, observer)], as_json)


def _parameter(option: Option) -> inspect.Parameter:
    kind: Any = list[str] if option.is_repeatable else str if option.metavar else bool
    flags = option.flag if option.metavar else f"{option.flag}/--no-{option.flag[2:]}"
    declared = (
        typer.Argument(metavar=option.metavar, help=option.help, show_default=False)
        if option is MODEL
        else typer.Option(flags, metavar=option.metavar, help=option.help, show_default=False)
    )
    annotation = Annotated[kind | None, declared]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


# Typer reads a command's options from its signature, and those of `tune` come from their table.
_TUNE_PARAMETERS = [
    *map(_parameter, (MODEL, *OPTIONS)),
    inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Json),
]
vars(tune)["__signature__"] = inspect.Signature(_TUNE_PARAMETERS)
tune.__annotations__ = {parameter.name: parameter.annotation for parameter in _TUNE_PARAMETERS}
