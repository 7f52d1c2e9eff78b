"""Logging and registering a model. Each step first looks for its own result, so a repeat adds nothing."""

import json
import logging
import tempfile
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, LoggedModelStatus

from tvmflow.config.secrets import redact
from tvmflow.domain.provenance import Provenance
from tvmflow.registry import alias_lock, flavor, model_versions, tags
from tvmflow.runtime.manifest import COMPILED
from tvmflow.runtime.origin import write_version
from tvmflow.tracking.queries import repository

VERSIONS_OF_LOGGED_MODEL = "mlflow.modelVersions"


def log(
    client: MlflowClient, package: flavor.Package, run_id: str, key: str, name: str, step: int = 0
) -> str:
    """Store the package as a model of the run, and return its id. `key` is equal for a repeat."""
    run = client.get_run(run_id)
    experiment_id = run.info.experiment_id
    earlier = client.search_logged_models([experiment_id], f"tags.`{tags.RELEASE}` = '{key}'")
    provenance = package.provenance
    logged = (
        earlier[0]
        if earlier
        else client.create_logged_model(
            experiment_id,
            name,
            source_run_id=run_id,
            tags=_all_tags(provenance, key),
            params=run.data.params,
            model_type=flavor.FLAVOR,
        )
    )
    model_id: str = logged.model_id
    if all(output.model_id != model_id for output in (run.outputs.model_outputs if run.outputs else ())):
        client.log_outputs(run_id, [LoggedModelOutput(model_id, step)])
    if logged.status != LoggedModelStatus.READY:
        with tempfile.TemporaryDirectory(prefix="tvmflow-") as folder:
            identifiers = {"model_id": model_id, "model_uuid": model_id, "run_id": run_id}
            flavor.write_model(
                package, Path(folder), artifact_path=redact(logged.artifact_location), **identifiers
            )
            client.log_model_artifacts(model_id, folder)
        client.finalize_logged_model(model_id, LoggedModelStatus.READY)
    return model_id


def register(client: MlflowClient, provenance: Provenance, model_id: str, key: str) -> model_versions.Version:
    """Return the logged model's version. A new one holds a claim: see `alias_lock`."""
    name = provenance.name
    model_versions.ensure_name(client, name)
    version = next(
        (one for one in model_versions.versions(client, name) if one.tags.get(tags.RELEASE) == key), None
    )
    if version is None:
        version = model_versions.Version.of(_create_version(client, provenance, model_id, key), {})
    if (line := f"    mlflow.pyfunc.load_model({version.uri!r})") not in version.description:
        # Only now is its number known.
        text = f"{version.description}\n\nTo load it:\n\n{line}"
        model_versions.if_permitted(lambda: client.update_model_version(name, str(version.number), text))
    with tempfile.TemporaryDirectory(prefix="tvmflow-") as folder:
        files = repository(client, client.get_logged_model(model_id).artifact_location)
        files.log_artifact(str(write_version(Path(folder), version.uri)), COMPILED)
    link = json.dumps([{"name": name, "version": version.number}])
    client.set_logged_model_tags(model_id, {VERSIONS_OF_LOGGED_MODEL: link})
    return version


def _create_version(client: MlflowClient, provenance: Provenance, model_id: str, key: str) -> Any:
    # MLflow announces a wait that only some hosted registries need.
    logging.getLogger("mlflow.store.model_registry.abstract_store").setLevel(logging.WARNING)
    return client.create_model_version(
        provenance.name,
        f"models:/{model_id}",
        run_id=client.get_logged_model(model_id).source_run_id,
        tags=_all_tags(provenance, key) | alias_lock.claim(),
        description=tags.describe(provenance),
        model_id=model_id,
    )


def _all_tags(provenance: Provenance, key: str) -> dict[str, str]:
    return tags.build_tags(provenance) | tags.evidence_tags(provenance) | {tags.RELEASE: key}
