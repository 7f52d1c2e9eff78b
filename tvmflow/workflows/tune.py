"""Tune a model: from settings to a registered version."""

import dataclasses
import platform
from collections.abc import Sequence
from importlib import metadata
from os import PathLike

from tvmflow import __version__
from tvmflow.config.merge import settings_from
from tvmflow.config.settings import Settings
from tvmflow.domain.candidate import Record
from tvmflow.domain.environment import Environment
from tvmflow.domain.model import ModelInfo
from tvmflow.domain.summary import Summary
from tvmflow.errors import MachineError
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.folder import RunFolder
from tvmflow.workflows.observer import Observer
from tvmflow.workflows.preflight import start_preflight


def tune(model: str | PathLike[str] | None = None, **options: object) -> Summary:
    """Tune, verify and register a model as one MLflow run. The options of `tvmflow tune` are keywords.

        result = tvmflow.tune("model.onnx", time="10m", input={"images": (1, 3, 224, 224)})

    Raises InputError for bad input, and MachineError when the machine or the store is at fault.
    A run that fails its check or leaves a task unresolved returns, with `exit_status` 1.
    """
    return run_tuning(settings_from({"model": model, **options}), Observer())


def run_tuning(
    settings: Settings,
    observer: Observer,
    parent_run_id: str | None = None,
    run_name: str | None = None,
    origin: ModelInfo | None = None,
) -> Summary:
    """`origin` is the identity of a stored model that is being built again."""
    # All that can be refused is refused before the run exists. The heavy imports come after the
    # workers have been started, so that both go on at once.
    with start_preflight(settings) as preflight:
        observer.preparing("Loading the model")
        from tvmflow import models, tuner

        tuner.load_remedies(settings.remedies)
        model = models.load(settings)
        model = dataclasses.replace(model, info=origin or model.info)
        observer.preparing("Checking this machine")
        warnings = preflight.require()
        environment = preflight.environment()
        settings = settings.model_copy(update={"threads": environment.threads})
        from tvmflow.tracking import store
        from tvmflow.workflows.session import Session

        pinned = pinned_records(settings)
        with preflight.run_executor(observer) as executor:
            run_id = store.open_run(settings, model.info, environment, parent_run_id, run_name)
            with _begin_journal(start_event(run_id, settings, model.info, environment)) as journal:
                session = Session(run_id, journal, executor, settings, environment, observer, pinned)
                return session.run(model, [*model.notices, *warnings])


def pinned_records(settings: Settings) -> Sequence[Record]:
    from tvmflow.tracking.reuse import records_of

    return records_of(settings.records) if settings.records else ()


def start_event(
    run_id: str, settings: Settings, model: ModelInfo, environment: Environment
) -> events.RunStarted:
    return events.RunStarted(
        run_id=run_id,
        settings=settings.model_dump(mode="json", by_alias=True),
        model=model,
        environment=environment,
        versions=library_versions(environment),
    )


def _begin_journal(start: events.RunStarted) -> Journal:
    from tvmflow.tracking.store import fail_run

    try:
        journal = Journal(RunFolder.of(start.run_id).journal)
        try:
            journal.append(start)
        except BaseException:
            journal.close()
            raise
    except (MachineError, KeyboardInterrupt) as error:
        fail_run(start.run_id, str(error) or "Interrupted before any work was done.")
        raise
    return journal


def library_versions(environment: Environment) -> dict[str, str]:
    return {
        "tvmflow": __version__,
        "tvm": environment.tvm_version,
        "tvm_ffi": environment.ffi_version,
        "python": platform.python_version(),
        **{name: _version(name) for name in ("mlflow", "onnx", "onnxruntime", "numpy")},
    }


def _version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:  # A variant such as onnxruntime-gpu provides it.
        return metadata.version(metadata.packages_distributions()[name][0])
