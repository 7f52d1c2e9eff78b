"""The MLflow store: reaching it, and opening and ending runs in it."""

import getpass
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils import name_utils

from tvmflow.config.secrets import redact
from tvmflow.config.settings import Settings
from tvmflow.domain.environment import Environment
from tvmflow.domain.model import ModelInfo
from tvmflow.errors import InputError, MachineError, TvmflowError
from tvmflow.report.text import markdown, safe_name, shorten
from tvmflow.tracking import tags

DEFAULT_EXPERIMENT_ID = "0"
SOURCE = "tvmflow"
LOCAL_VIEWER = "http://127.0.0.1:5000"
MACHINE_LEARNING_PAGES = "?workflowType=machine_learning"
EXPERIMENT_KIND = "mlflow.experimentKind"
NOT_FOUND = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
"""MLflow gives the second code for some names and ids that it doesn't have."""

_experiment_of_run: dict[str, str] = {}
"""Lets `run_link` answer while the store is down."""


@contextmanager
def reaching_store(uri: str | None = None) -> Iterator[MlflowClient]:
    """Give a client, and turn whatever the store, its driver or the network raises into a MachineError."""
    # MLflow's defaults wait four minutes for a server that is down, and print its address, password included.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    uri = uri or mlflow.get_tracking_uri()
    try:
        yield MlflowClient(uri)
    except TvmflowError:
        raise
    except Exception as error:
        cause = shorten(redact(" ".join(str(error).split())), 400) or type(error).__name__
        address = redact(uri)
        raise MachineError(
            f"The MLflow store at {address} failed: {cause.rstrip('.')}. "
            "Check that it is up and writable, or set MLFLOW_TRACKING_URI to another."
        ) from (error if address == uri else None)


def check_store() -> str:
    """Return the store's address once it has answered."""
    with reaching_store() as client:
        client.search_experiments(max_results=1)
    return redact(mlflow.get_tracking_uri())


def all_pages(search: Callable[..., Any], **arguments: object) -> Iterator[Any]:
    """Yield every result of one of the client's searches."""
    token = None
    while True:
        page = search(max_results=1000, page_token=token, **arguments)
        yield from page
        if not (token := page.token):
            return


def get_run(client: MlflowClient, run_id: str) -> Run | None:
    try:
        run = client.get_run(run_id)
    except MlflowException as error:
        if error.error_code in NOT_FOUND:
            return None
        raise
    _experiment_of_run[run_id] = run.info.experiment_id
    return run


def open_run(
    settings: Settings,
    model: ModelInfo,
    environment: Environment | None,
    parent_run_id: str | None = None,
    run_name: str | None = None,
) -> str:
    """Adopt the run that `mlflow run` made, or create one, and return its id."""
    words = [model.name, environment.target_name if environment else None]
    if settings.space != "auto":
        words.append(settings.space)
    run_tags = {tags.SETTINGS: shorten(redact(settings.model_dump_json()), tags.MAX_LENGTH)}
    return start_run("-".join(filter(None, words)), settings.experiment, parent_run_id, run_name, run_tags)


def start_run(
    subject: str,
    experiment: str | None = None,
    parent_run_id: str | None = None,
    run_name: str | None = None,
    run_tags: Mapping[str, str] | None = None,
) -> str:
    """Return the id of a running run, which is named after `subject` unless someone chose its name."""
    with reaching_store() as client:
        launched = _launched_run(client)
        active = mlflow.active_run()
        parent = get_run(client, parent_run_id) if parent_run_id else active
        host = launched or parent
        if host and not experiment:
            experiment_id = host.info.experiment_id
        else:
            experiment_id = _experiment_id(client, experiment)
        first_tags = dict(run_tags or {})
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
        _experiment_of_run[run_id] = experiment_id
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


def run_page(experiment_id: str, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}{MACHINE_LEARNING_PAGES}"


def run_link(run_id: str) -> str:
    """Return the run's page on the server, or on the `mlflow ui` that `viewer_command` starts."""
    if run_id not in _experiment_of_run:
        with suppress(MachineError), reaching_store() as client:
            get_run(client, run_id)
    uri = redact(mlflow.get_tracking_uri())
    viewer = uri.replace("://***@", "://").partition("?")[0].rstrip("/") if _is_server(uri) else LOCAL_VIEWER
    return f"{viewer}/{run_page(_experiment_of_run.get(run_id, DEFAULT_EXPERIMENT_ID), run_id)}"


def viewer_command() -> str | None:
    """Return the command that serves `run_link`, or None when a server does."""
    uri = redact(mlflow.get_tracking_uri())
    return None if _is_server(uri) else f"mlflow ui --backend-store-uri {shlex.quote(uri)}"


def _is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def _launched_run(client: MlflowClient) -> Run | None:
    # Taken out of the environment, so that a second run of this process doesn't adopt it too.
    run_id = os.environ.pop("MLFLOW_RUN_ID", None)
    if not run_id:
        return None
    run = get_run(client, run_id)
    if run is None or run.info.lifecycle_stage != "active":
        raise InputError(f"MLFLOW_RUN_ID names the run {run_id}, which this store doesn't have. Unset it.")
    return None if run.data.tags.keys() & {tags.FORMAT, tags.SETTINGS} else run


def _experiment_id(client: MlflowClient, name: str | None) -> str:
    name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
    if not name:
        return os.environ.get("MLFLOW_EXPERIMENT_ID") or DEFAULT_EXPERIMENT_ID
    if client.get_experiment_by_name(name) is None:
        try:
            return str(client.create_experiment(name))
        except MlflowException as error:
            if error.error_code == "INVALID_PARAMETER_VALUE":
                raise InputError(f"MLflow refuses the experiment's name: {error.message}") from None
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another run may have just created it.
                raise
    experiment = client.get_experiment_by_name(name)
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"The experiment {name!r} is deleted. Choose another, or restore it: "
            f"mlflow experiments restore --experiment-id {experiment.experiment_id}"
        )
    return str(experiment.experiment_id)


def _open_on_runs_page(client: MlflowClient, experiment_id: str) -> None:
    """Without this tag the UI opens an experiment on its GenAI pages. A user may lack the right to set it."""
    with suppress(MlflowException):
        if EXPERIMENT_KIND not in client.get_experiment(experiment_id).tags:
            client.set_experiment_tag(experiment_id, EXPERIMENT_KIND, "custom_model_development")


def _is_generated(run_name: str | None) -> bool:
    """Tell MLflow's random names, such as `bold-owl-17`, from one that a user gave."""
    words = re.fullmatch(r"([a-z]+)-([a-z]+)-\d+", run_name or "")
    if words is None:
        return not run_name
    return words[1] in name_utils._GENERATOR_PREDICATES and words[2] in name_utils._GENERATOR_NOUNS
