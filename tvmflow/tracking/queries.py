"""Asking the MLflow store for things that may be many, or missing."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from tvmflow.config.secrets import read_address
from tvmflow.errors import InputError, MachineError
from tvmflow.tracking.store import deletion, is_forbidden, reaching_store

DEFAULT_EXPERIMENT_ID = "0"
NOT_FOUND = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
"""MLflow gives the second code for some names and ids that it doesn't have."""
REQUESTS_AT_ONCE = 4
"""As many as `mlflow server` has workers by default."""

_experiment_of_run: dict[str, str] = {}
"""Lets `experiment_of` answer while the store is down."""


def all_pages(search: Callable[..., Any], **arguments: object) -> Iterator[Any]:
    """Yield every result of one of the client's searches."""
    token = None
    while True:
        with _no_collections():
            page = search(max_results=1000, page_token=token, **arguments)
        yield from page
        if not (token := page.token):
            return


@contextmanager
def _no_collections() -> Iterator[None]:
    """A page of runs makes a million objects, and scanning them again and again would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def repository(client: MlflowClient, location: str) -> ArtifactRepository:
    """The client's own methods for files would fetch their run twice more, and search its models."""
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    return get_artifact_repository(location, tracking_uri=client.tracking_uri)


def if_present(call: Callable[..., Any], *arguments: object) -> Any | None:
    """Make one of the client's calls. Return None if the store doesn't have what it names."""
    try:
        return call(*arguments)
    except MlflowException as error:
        if error.error_code in NOT_FOUND:
            return None
        raise


def if_visible(call: Callable[..., Any], *arguments: object) -> Any | None:
    """A server with accounts forbids a run or a model that is gone, as it does one that is hidden."""
    try:
        return if_present(call, *arguments)
    except MlflowException as error:
        if is_forbidden(error):
            return None
        raise


def get_run(client: MlflowClient, run_id: str) -> Run | None:
    run: Run | None = if_visible(client.get_run, run_id)
    if run:
        remember_experiment(run)
    return run


def writable_run(client: MlflowClient, run_id: str) -> Run:
    """Raises InputError for a run that has been deleted."""
    run = get_run(client, run_id)
    if run is None:
        raise InputError(
            f"The store {read_address(client.tracking_uri).shown} has no run {run_id} that you may see. "
            "Either `mlflow gc` has removed it, or it is in another store: use the folder, the account and "
            "the MLFLOW_TRACKING_URI that it began with."
        )
    if run.info.lifecycle_stage == "active":
        return run
    if client.get_experiment(run.info.experiment_id).lifecycle_stage != "active":
        raise InputError(
            f"Run {run_id} went with its experiment. {deletion('experiment', run.info.experiment_id)}"
        )
    raise InputError(deletion("run", run_id))


def remember_experiment(run: Run) -> None:
    _experiment_of_run[run.info.run_id] = run.info.experiment_id


def experiment_of(run_id: str) -> str:
    """Return the id of a run's experiment, or of the default one where the store can't say."""
    if run_id not in _experiment_of_run:
        with suppress(MachineError), reaching_store() as client:
            get_run(client, run_id)
    return _experiment_of_run.get(run_id, DEFAULT_EXPERIMENT_ID)
