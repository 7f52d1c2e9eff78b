"""Tune a model: from settings to a registered version."""

import dataclasses

from tvmflow.config.merge import settings_from
from tvmflow.config.model_address import has_scheme
from tvmflow.config.settings import Settings
from tvmflow.domain.precision import INHERITED
from tvmflow.domain.provenance import Provenance
from tvmflow.domain.summary import Summary
from tvmflow.errors import MachineError
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.folder import RunFolder
from tvmflow.journal.start import start_event
from tvmflow.workflows.objects import as_files
from tvmflow.workflows.observer import Observer
from tvmflow.workflows.preflight.machine import start_preflight
from tvmflow.workflows.progress import python_observer


def tune(model: object = None, **options: object) -> Summary:
    """Tune, verify and register a model as one MLflow run. The options of `tvmflow tune` are keywords.

        result = tvmflow.tune("model.onnx", time="10m", input={"images": (1, 3, 224, 224)})

    The model may also be a function such as `FILE.py:FUNCTION` names, or what that returns: TVM's tensors,
    a PrimFunc, a Schedule, a Relax module, or a PyTorch module. `data` may hold arrays.

    Raises InputError for bad input, and MachineError when the machine or the store is at fault.
    A run that fails its check or leaves a task unresolved returns, with `exit_status` 1.
    """
    with as_files({"model": model, **options}) as given:
        return run_tuning(settings_from(given), python_observer())


def run_tuning(
    settings: Settings,
    observer: Observer,
    parent_run_id: str | None = None,
    origin: Provenance | None = None,
) -> Summary:
    """`origin` is a stored model that is being built again. The new one has its identity and build plan."""
    # All that can be refused is refused before the run exists. The heavy imports come after the
    # workers have been started, so that both go on at once.
    with start_preflight(settings) as preflight:
        observer.preparing("Loading the model")
        from tvmflow import models, tuner

        tuner.load_remedies(settings.remedies)
        if has_scheme(settings.model):
            from tvmflow.tracking.store import check_store

            check_store()  # A store that has moved would seem to lack the model.
        model = models.load(settings, preflight.on_gpu, origin.build_plan if origin else None)
        if origin:
            resized = {
                name: getattr(model.info, name) for name in ("sha256", "inputs", "outputs") if settings.axis
            }
            model = dataclasses.replace(model, info=origin.model.changed(**resized))
        observer.preparing("Checking this machine")
        warnings = preflight.require()
        environment = preflight.environment()
        settings = settings.model_copy(update={"threads": environment.threads})
        from tvmflow.registry import model_versions
        from tvmflow.tracking import opening
        from tvmflow.tracking.datasets import datasets_of
        from tvmflow.tracking.store import reaching_store
        from tvmflow.workflows.preflight import readiness
        from tvmflow.workflows.session import Session, pinned_records

        pinned = pinned_records(settings)
        name = model_versions.name_for(settings, model.info)
        warnings += readiness.require_for_new_run(settings.experiment, name, parent_run_id)
        if settings.fail_if_slower is not None:
            model_versions.require_supported()
        if model.info.training_run_id and not model.info.training_datasets:
            with reaching_store() as client:
                datasets = datasets_of(client, model.info.training_run_id)
            model = dataclasses.replace(model, info=model.info.changed(training_datasets=datasets))
        with preflight.run_executor(observer) as executor:
            run_id = opening.open_run(settings, model.info, environment, parent_run_id)
            with _begin_journal(
                start_event(run_id, settings, model.info, model.plan, environment)
            ) as journal:
                notices = [*model.notices, *warnings]
                if origin and origin.accuracy and origin.accuracy.real and not settings.data:
                    journal.append(events.ErrorMeasured(accuracy=origin.accuracy))
                    notices.append(INHERITED)
                session = Session(run_id, journal, executor, settings, environment, observer, pinned)
                return session.run(model, notices)


def _begin_journal(start: events.RunStarted) -> Journal:
    from tvmflow.tracking.opening import fail_run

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
