"""Opening a run in the store: its experiment, its name and its parent."""

import getpass
import itertools
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import mlflow
import psutil
from mlflow import MlflowClient
from mlflow.entities import Run, RunTag
from mlflow.exceptions import MlflowException

from tvmflow.config.secrets import redact
from tvmflow.config.settings import Settings
from tvmflow.domain.environment import Environment
from tvmflow.domain.model import ModelInfo
from tvmflow.errors import InputError, MachineError
from tvmflow.report.text import markdown, safe_name, shorten
from tvmflow.tracking import experiments, tags
from tvmflow.tracking.links import run_page
from tvmflow.tracking.queries import get_run, remember_experiment
from tvmflow.tracking.store import reaching_store

SOURCE = "tvmflow"
LAUNCHED_RUN = "MLFLOW_RUN_ID"
EXPERIMENT_KIND = "mlflow.experimentKind"


def open_run(
    settings: Settings,
    model: ModelInfo,
    environment: Environment | None,
    parent_run_id: str | None = None,
) -> str:
    """Adopt the run that `mlflow run` made, or create one, and return its id."""
    words = [model.name, environment.target_name if environment else None]
    if settings.space != "auto":
        words.append(settings.space)
    run_tags = settings.tag | {tags.SETTINGS: settings.model_dump_json()}
    subject = "-".join(filter(None, words))
    return start_run(subject, settings.experiment, parent_run_id, settings.run_name, run_tags)


def start_run(
    subject: str,
    experiment: str | None = None,
    parent_run_id: str | None = None,
    run_name: str | None = None,
    run_tags: Mapping[str, str] | None = None,
) -> str:
    """Return the id of a running run, which is named after `subject` unless someone chose its name."""
    with reaching_store() as client:
        experiment_id = experiment_for(client, experiment, parent_run_id)
        launched, parent = _launched_run(client), _parent_run(client, parent_run_id)
        os.environ.pop(LAUNCHED_RUN, None)  # So that a second run of this process doesn't adopt it too.
        first_tags = {key: shorten(redact(value), tags.MAX_LENGTH) for key, value in (run_tags or {}).items()}
        if launched and launched.info.experiment_id == experiment_id:
            run = launched
            client.log_batch(run.info.run_id, tags=[RunTag(*item) for item in first_tags.items()])
        else:
            if parent and parent.info.experiment_id == experiment_id:
                first_tags[tags.PARENT] = parent.info.run_id
            first_tags[tags.SOURCE] = SOURCE
            with suppress(KeyError, OSError):  # A container's user may have no name.
                first_tags["mlflow.user"] = getpass.getuser()
            run = client.create_run(experiment_id, tags=first_tags)
        run_id: str = run.info.run_id
        remember_experiment(run)
        if launched and run is not launched:
            note = (
                f"The work is in [run {run_id}]({run_page(experiment_id, run_id)}), in the chosen experiment."
            )
            client.set_tag(launched.info.run_id, tags.DESCRIPTION, note)
        if launched and not _is_generated(launched.info.run_name):
            run_name = run_name or launched.info.run_name
        client.set_tag(run_id, tags.RUN_NAME, run_name or f"{safe_name(subject, 80)}-{run_id[:6]}")
        _open_on_runs_page(client, experiment_id)
    return run_id


def experiment_for(client: MlflowClient, experiment: str | None, parent_run_id: str | None = None) -> str:
    """Return the id of the experiment that `start_run` would use."""
    host = _launched_run(client) or _parent_run(client, parent_run_id)
    return str(host.info.experiment_id) if host and not experiment else experiments.chosen(client, experiment)


def is_ours(run: Run) -> bool:
    """Tell a run that tvmflow began from a user's own, which it only adds to."""
    return tags.SETTINGS in run.data.tags or run.data.tags.get(tags.SOURCE) == SOURCE


def fail_run(run_id: str, message: str) -> None:
    """End a run that never got a journal. The message matters more than a store that fails too."""
    with suppress(MachineError), reaching_store() as client:
        if tags.FORMAT not in client.get_run(run_id).data.tags:
            client.set_tag(
                run_id, tags.DESCRIPTION, shorten(f"**Failed.** {markdown(message)}", tags.MAX_LENGTH)
            )
            client.set_terminated(run_id, "FAILED")


def _parent_run(client: MlflowClient, parent_run_id: str | None) -> Run | None:
    return get_run(client, parent_run_id) if parent_run_id else mlflow.active_run()


def _launched_run(client: MlflowClient) -> Run | None:
    run_id = os.environ.get(LAUNCHED_RUN)
    if not run_id:
        return None
    run = get_run(client, run_id)
    if run is None or run.info.lifecycle_stage != "active":
        raise InputError(f"MLFLOW_RUN_ID names the run {run_id}, which this store doesn't have. Unset it.")
    return None if run.data.tags.keys() & {tags.FORMAT, tags.SETTINGS} else run


def _open_on_runs_page(client: MlflowClient, experiment_id: str) -> None:
    """Without this tag the UI opens an experiment on its GenAI pages. A user may lack the right to set it."""
    with suppress(MlflowException):
        if EXPERIMENT_KIND not in client.get_experiment(experiment_id).tags:
            client.set_experiment_tag(experiment_id, EXPERIMENT_KIND, "custom_model_development")


def _is_generated(run_name: str | None) -> bool:
    """Tell MLflow's random names, such as `bold-owl-17`, from one that a user gave.

    The store doesn't say which a name is. So one of that form counts as random only if the `mlflow run`
    that started this process wasn't given it. In doubt the name stays.
    """
    if not run_name:
        return True
    if not re.fullmatch(r"[a-z]{3,}-[a-z]{2,}-(0|[1-9]\d{0,2}|1000)", run_name):
        return False
    with suppress(psutil.Error):
        for words in map(psutil.Process.cmdline, psutil.Process().parents()):
            if ("mlflow", "run") in itertools.pairwise(Path(word).stem for word in words):
                return not {run_name, f"--run-name={run_name}"} & set(words)
    return False
