"""From the address of a stored model to its files on this machine."""

import math
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import mlflow.artifacts
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from tvmflow.config.model_address import LoggedModel, ModelOfRun, logged_model_id, parse_model_address
from tvmflow.config.secrets import redact
from tvmflow.domain.provenance import Provenance
from tvmflow.errors import InputError, MachineError
from tvmflow.registry import flavor, model_versions, tags
from tvmflow.runtime import IncompatibleModelError, Manifest
from tvmflow.runtime.manifest import COMPILED, FAILED, MANIFEST_FILE, PROVENANCE_FILE, VERIFIED
from tvmflow.runtime.origin import Origin
from tvmflow.tracking.datasets import datasets_of
from tvmflow.tracking.queries import NOT_FOUND, get_run, if_visible, repository
from tvmflow.tracking.store import StoreError, reaching_store


@dataclass(frozen=True)
class Stored:
    uri: str
    """An address that will always mean this model."""
    location: str
    """Where its artifacts lie."""
    version: model_versions.Version | None = None
    model_id: str | None = None
    state: str | None = None
    """What the store's tags say of it."""


def locate(address: str, any_build: bool = False) -> Stored:
    """With `any_build`, a bare NAME or NAME@ALIAS stands for the alias's weights in the build to run here."""
    if (Path(address).expanduser() / "MLmodel").is_file():
        folder = str(Path(address).expanduser().absolute())
        return Stored(folder, folder)
    if parsed := parse_model_address(address):
        with reaching_store() as client:
            if isinstance(parsed, LoggedModel):
                return _logged(client, parsed.model_id)
            if isinstance(parsed, ModelOfRun):
                return _logged(client, _model_of_run(client, parsed.run_id, parsed.path))
            which = parsed.version or f"@{parsed.alias or model_versions.CHAMPION}"
            version = model_versions.find(client, parsed.name, which)
            exact = parsed.version or (parsed.alias and parsed.has_scheme)
            return stored_version(
                client, build_for_here(client, version) if any_build and not exact else version
            )
    if re.match(r"[a-z][a-z0-9+-]+://|mlflow-artifacts:/", address):
        return Stored(address, address.rstrip("/"))
    raise InputError(
        f"{address!r} is no model's address or folder. "
        "Write NAME, models:/NAME/VERSION or models:/NAME@ALIAS."
    )


def stored_version(client: MlflowClient, version: model_versions.Version) -> Stored:
    location = client.get_model_version_download_uri(version.name, str(version.number))
    return Stored(version.uri, location, version, logged_model_id(version.source), version.state)


def origin_of(stored: Stored, folder: Path) -> Origin:
    """`folder` holds the manifest. That of the first release has no origin, so the registry's stands in."""
    own, version = Manifest.read(folder).origin, stored.version
    if version is None:
        return own
    if own.run_id:
        return replace(own, version=version.uri)
    with reaching_store() as client:
        return origin_of_version(client, version)


def origin_of_version(client: MlflowClient, version: model_versions.Version) -> Origin:
    """The version's files keep the datasets of a training run that has been deleted since."""
    training = version.tags.get(tags.TRAINING_RUN)
    datasets = datasets_of(client, training)
    if training and not datasets and (provenance := provenance_of(client, version)):
        datasets = provenance.model.training_datasets
    return Origin(version.uri, version.run_id, training, datasets)


def provenance_of(client: MlflowClient, version: model_versions.Version) -> Provenance | None:
    """None where the version's files are gone or damaged. A store that fails raises."""
    try:
        with fetched(stored_version(client, version), PROVENANCE_FILE) as folder:
            return flavor.read_provenance(folder)
    except MlflowException as error:
        if error.error_code not in NOT_FOUND:
            raise
    except StoreError:
        raise
    except MachineError:
        pass
    return None


def missing_files(client: MlflowClient, version: model_versions.Version) -> str | None:
    """Say which of the files that loading needs the store lacks, if any. Only the manifest is downloaded."""
    location = stored_version(client, version).location
    files = repository(client, location)
    present = {one.path for one in files.list_artifacts()}
    if not present:
        return f"its files are gone from {redact(location)}"
    if not version.compiled:
        return None
    present |= {one.path for one in files.list_artifacts(COMPILED)}
    manifest = f"{COMPILED}/{MANIFEST_FILE}"
    needed = {"MLmodel", PROVENANCE_FILE, flavor.CODE, manifest}
    if manifest in present:
        with tempfile.TemporaryDirectory(prefix="tvmflow-") as folder:
            try:
                listed = Manifest.read(Path(files.download_artifacts(manifest, folder)).parent).files
            except IncompatibleModelError:  # Damaged, or of a later format: loading it says which.
                listed = {}
        needed |= {f"{COMPILED}/{name}" for name in listed}
    if lost := sorted(needed - present):
        return f"some of its files are gone from {redact(location)}: {', '.join(lost)}"
    return None


def identity_of(client: MlflowClient, version: model_versions.Version) -> str:
    """Equal for builds of the same graph, weights, input shapes and precision."""
    if tags.PRECISION in version.tags:
        return version.tags[tags.IDENTITY]
    provenance = provenance_of(client, version)
    return provenance.identity if provenance else f"{version.tags[tags.IDENTITY]}-unknown{version.number}"


def builds_of(client: MlflowClient, version: model_versions.Version) -> list[model_versions.Version]:
    """Return the versions of a name that are builds of the same model as this one, itself included."""
    identity = identity_of(client, version)
    return [
        other
        for other in model_versions.versions(client, version.name)
        # The tag comes first, since it costs no download.
        if other.compiled
        and identity.startswith(other.tags[tags.IDENTITY])
        and identity_of(client, other) == identity
    ]


def targets_lost(
    client: MlflowClient, new: model_versions.Version, old: model_versions.Version
) -> str | None:
    """Say which targets have a build of the old version's model, and none of the new one's."""
    if not (new.compiled and old.compiled):
        return None
    now, before = (
        {build.tags[tags.TARGET] for build in builds_of(client, version) if build.state != FAILED}
        for version in (new, old)
    )
    if not (lost := sorted(before - now)):
        return None
    return (
        f"Version {old.number} had builds for {', '.join(lost)}, and version {new.number} has none. "
        f"To add them: tvmflow rebuild {shlex.quote(new.uri)} --target TARGET"
    )


def preference(version: model_versions.Version) -> tuple[float, ...]:
    """Sort builds of one model, the best first. One in a later format checks more, and takes more."""
    return -version.format_version, version.latency_ms or math.inf, -version.number


def build_for_here(client: MlflowClient, current: model_versions.Version) -> model_versions.Version:
    """Return the fastest verified build of this version's model that this machine can run."""
    if not current.compiled:
        return current
    usable = current.state != FAILED and current.mismatch() is None
    builds = [one for one in builds_of(client, current) if one.state == VERIFIED and one.mismatch() is None]
    builds.sort(key=preference)
    if current in builds:
        # On its own target a paired timing gave it the alias, which beats latencies from different days.
        builds.sort(key=lambda one: one != current and one.has_target_of(current))
    if len(builds) > 1:
        return next((one for one in builds if not missing_files(client, one)), builds[0])
    if builds:
        return builds[0]
    if usable:
        return current
    raise MachineError(
        f"{current.uri} can't be used here: {current.mismatch() or 'it failed its check'}. No other verified "
        "build of its weights runs here either. To make one, run: "
        f"tvmflow rebuild {shlex.quote(current.uri)} --target native"
    )


@contextmanager
def fetched(stored: Stored, *parts: str) -> Iterator[Path]:
    """Give a folder that holds the model, or at least these of its files and folders. Don't write to it."""
    if is_local_uri(stored.location, is_tracking_or_registry_uri=False):
        yield _checked(stored, Path(local_file_uri_to_path(stored.location)), parts)
        return
    folder = tempfile.mkdtemp(prefix="tvmflow-")
    try:
        with reaching_store():
            listed = mlflow.artifacts.list_artifacts(stored.location)
            for name in (Path(one.path).name for one in listed):
                if name == "MLmodel" or name in parts or not parts:
                    mlflow.artifacts.download_artifacts(f"{stored.location}/{name}", dst_path=folder)
        yield _checked(stored, Path(folder), parts)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _checked(stored: Stored, folder: Path, parts: tuple[str, ...]) -> Path:
    if not (folder / "MLmodel").is_file():
        raise MachineError(
            f"The files of {stored.uri} aren't at {stored.location}. Restore them, or tune the model again."
        )
    is_ours = (folder / PROVENANCE_FILE).exists() or (folder / COMPILED / MANIFEST_FILE).exists()
    if not is_ours and parts != ("MLmodel",):
        raise InputError(
            f"{stored.uri} isn't a model that tvmflow compiled. If it is an ONNX model, compile it: "
            f"tvmflow tune {shlex.quote(stored.uri)}"
        )
    return folder


def _logged(client: MlflowClient, model_id: str) -> Stored:
    logged, version = (
        if_visible(client.get_logged_model, model_id),
        model_versions.of_logged_model(client, model_id),
    )
    if logged is None and version:
        raise InputError(
            f"The logged model {model_id} has been deleted. Its version remains: use {version.uri}."
        )
    if logged is None:
        raise InputError(
            f"The store has no model {model_id} that you may see. Either it has been deleted, or "
            "MLFLOW_TRACKING_URI names another store."
        )
    if version:
        return stored_version(client, version)
    return Stored(
        f"models:/{model_id}", logged.artifact_location, None, model_id, logged.tags.get(tags.STATE)
    )


def _model_of_run(client: MlflowClient, run_id: str, name: str | None) -> str:
    """Where the run's only candidates have been deleted, return the last of them for `_logged` to explain."""
    run = get_run(client, run_id)
    if run is None:
        raise InputError(
            f"The store has no run {run_id} that you may see. Either `mlflow gc` has removed it, or "
            "MLFLOW_TRACKING_URI names another store."
        )
    outputs = run.outputs.model_outputs if run.outputs else ()
    logged = {str(one.model_id): if_visible(client.get_logged_model, one.model_id) for one in outputs}
    if named := [one for one in logged.values() if one and name in (None, one.name)]:
        return str(max(named, key=lambda one: one.creation_timestamp).model_id)
    if deleted := [model_id for model_id, one in logged.items() if one is None]:
        return deleted[-1]
    held = ", ".join(one.name for one in logged.values() if one) or "none"
    raise InputError(f"The run {run_id} has no model {name or 'at all'}. Its models: {held}.")
