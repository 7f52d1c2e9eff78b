"""Model versions and their aliases in the MLflow registry."""

import json
import math
import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.uri import is_databricks_unity_catalog_uri, is_oss_unity_catalog_uri
from pydantic import TypeAdapter

from tvmflow.config.settings import Settings
from tvmflow.domain.model import ModelInfo
from tvmflow.errors import InputError, MachineError, TvmflowError, did_you_mean
from tvmflow.registry import flavor, tags
from tvmflow.runtime.errors import NewerFormatError
from tvmflow.runtime.manifest import PROVENANCE_FILE
from tvmflow.runtime.needs import Machine, Needs
from tvmflow.runtime.program import require_known_format
from tvmflow.tracking.queries import all_pages, if_present, repository
from tvmflow.tracking.store import is_forbidden

CHAMPION = "champion"

_NEEDS = TypeAdapter(Needs)


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    tags: Mapping[str, str]
    aliases: tuple[str, ...]
    run_id: str | None
    source: str
    description: str

    @classmethod
    def of(cls, found: Any, aliases: Mapping[str, int]) -> Self:
        number = int(found.version)
        own = tuple(sorted(alias for alias, named in aliases.items() if named == number))
        return cls(
            found.name,
            number,
            dict(found.tags),
            own,
            found.run_id or None,
            found.source,
            found.description or "",
        )

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"

    @property
    def compiled(self) -> bool:
        """False for a version of another flavor under the same name."""
        return tags.NEEDS in self.tags

    @property
    def state(self) -> str | None:
        return self.tags.get(tags.STATE)

    @property
    def weights(self) -> str | None:
        return self.tags.get(tags.WEIGHTS)

    @property
    def latency_ms(self) -> float | None:
        try:
            latency = float(self.tags.get(tags.LATENCY, ""))
        except ValueError:
            return None
        return latency if 0 < latency < math.inf else None

    @property
    def needs(self) -> Needs | None:
        """None for a version of another flavor, or one whose needs a later release has stated."""
        try:
            return self._stated_needs() if self.compiled else None
        except NewerFormatError:
            return None

    @property
    def format_version(self) -> int:
        return int(self.tags.get(tags.FORMAT, 1))

    def has_library_of(self, other: "Version") -> bool:
        """With the same weights in it."""
        return other.tags.get(tags.LIBRARY) == self.tags.get(tags.LIBRARY, "")

    def has_target_of(self, other: "Version") -> bool:
        ours, theirs = (
            one and (one.target, one.threads, one.tvm_version) for one in (self.needs, other.needs)
        )
        return ours is not None and ours == theirs

    def mismatch(self, machine: Machine | None = None) -> str | None:
        """Say why a machine, by default this one, can't run it, if it can't. Nothing is downloaded."""
        if not self.compiled:
            return "it isn't a model that tvmflow compiled"
        try:
            require_known_format(self.format_version)
            mismatch = self._stated_needs().mismatch(machine)
        except NewerFormatError as error:
            return error.reason
        return str(mismatch) if mismatch else None

    def _stated_needs(self) -> Needs:
        return _NEEDS.validate_python(vars(Needs.of(json.loads(self.tags[tags.NEEDS]))))


def registered_name(wanted: str) -> str:
    """Replace what a `models:/` address can't hold."""
    return re.sub(r"""[/\\:@?#"\x00-\x1f]|^\.+""", "_", wanted.strip())[:200] or "model"


def name_for(settings: Settings, model: ModelInfo) -> str | None:
    """Return the name that a run will register its model as, if it will."""
    return registered_name(settings.name or model.name) if settings.registers else None


def require_supported() -> None:
    if _is_unity_catalog():
        raise MachineError(
            "MLflow's registry here is Unity Catalog, which tvmflow doesn't support: it chooses versions by "
            "their tags, and Unity Catalog's searches return none. Set MLFLOW_REGISTRY_URI to an MLflow "
            "server or database, or tune with --no-register and load the model by its models:/m-ID address."
        )


def has_name(client: MlflowClient, name: str) -> bool:
    return _registered_model(client, name) is not None


def names(client: MlflowClient) -> list[str]:
    require_supported()
    return [model.name for model in all_pages(client.search_registered_models)]


def versions(client: MlflowClient, name: str) -> list[Version]:
    """Return all versions of a name, oldest first. Raises InputError for an unknown name."""
    aliases = _aliases(client, name)
    quoted = f'"{name}"' if "'" in name else f"'{name}'"
    found = all_pages(client.search_model_versions, filter_string=f"name = {quoted}")
    named = (_read(client, one, aliases) for one in found if one.name == name)
    return sorted(named, key=lambda one: one.number)


def find(client: MlflowClient, name: str, which: str | int) -> Version:
    """`which` is a number, `latest`, or `@alias`."""
    known = versions(client, name)
    for version in reversed(known):
        if str(which) in (str(version.number), "latest", *(f"@{alias}" for alias in version.aliases)):
            return version
    listed = ", ".join(f"{one.number}{''.join(f' @{alias}' for alias in one.aliases)}" for one in known[-20:])
    raise InputError(
        f"The model {name!r} has no {'alias' if str(which).startswith('@') else 'version'} {which}. "
        f"Its versions: {listed or 'none'}. Name one as models:/{name}/NUMBER, or give it the alias with "
        "`tvmflow promote`."
    )


def named_by(client: MlflowClient, name: str, alias: str) -> Version | None:
    """Return the version that the alias names, if it names one."""
    aliases = _aliases(client, name)
    return (
        _read(client, client.get_model_version(name, str(aliases[alias])), aliases)
        if alias in aliases
        else None
    )


def of_logged_model(client: MlflowClient, model_id: str) -> Version | None:
    """Return the version that was registered from it. A copy has that version's tags, but another source."""
    if _is_unity_catalog():
        return None
    found = client.search_model_versions(f"source_path = 'models:/{model_id}'")
    ours = [one for one in found if one.tags.keys() & {tags.NEEDS, tags.RELEASE}]
    first = min(ours, key=lambda one: one.creation_timestamp, default=None)
    return _read(client, first, _aliases(client, first.name)) if first else None


def ensure_name(client: MlflowClient, name: str) -> None:
    if not has_name(client, name):
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another run may have just created it.
                raise


def set_tags(client: MlflowClient, version: Version, values: Mapping[str, str]) -> None:
    for key, value in values.items():
        client.set_model_version_tag(version.name, str(version.number), key, value)


def if_permitted(change: Callable[[], object]) -> bool:
    """Say whether the server allowed it. Only a model's managers may delete its tags and aliases."""
    try:
        change()
    except MlflowException as error:
        if not is_forbidden(error):
            raise
        return False
    return True


def _read(client: MlflowClient, found: Any, aliases: Mapping[str, int]) -> Version:
    """Anyone can edit a tag in the UI. The tags of a build only repeat its files, which stand in for them."""
    version = Version.of(found, aliases)
    if not version.tags.keys() & {tags.NEEDS, tags.RELEASE} or _has_sound_tags(version):
        return version
    restored = {key: value for key, value in version.tags.items() if key != tags.NEEDS}
    location = client.get_model_version_download_uri(version.name, str(version.number))
    with (
        suppress(MlflowException, OSError, TvmflowError),
        tempfile.TemporaryDirectory(prefix="tvmflow-") as folder,
    ):
        repository(client, location).download_artifacts(PROVENANCE_FILE, folder)
        restored |= tags.build_tags(flavor.read_provenance(Path(folder)))
    return replace(version, tags=restored)


def _has_sound_tags(version: Version) -> bool:
    try:
        _ = version.needs, version.format_version
    except (AttributeError, TypeError, ValueError):
        return False
    return version.compiled and all(
        version.tags.get(key) for key in (tags.IDENTITY, tags.TARGET, tags.WEIGHTS)
    )


def _registered_model(client: MlflowClient, name: str) -> Any | None:
    require_supported()
    return if_present(client.get_registered_model, name)


def _is_unity_catalog() -> bool:
    uri = mlflow.get_registry_uri()
    return bool(is_databricks_unity_catalog_uri(uri) or is_oss_unity_catalog_uri(uri))


def _aliases(client: MlflowClient, name: str) -> dict[str, int]:
    model = _registered_model(client, name)
    if model is None:
        hint = did_you_mean(name, names(client)) or " Check MLFLOW_TRACKING_URI; `tvmflow models` lists them."
        raise InputError(f"The registry has no model {name!r}.{hint}")
    return {alias: int(number) for alias, number in model.aliases.items()}


def earlier_twin(client: MlflowClient, version: Version) -> Version | None:
    """Return the first version of its name that has the same compiled code and weights."""
    same = (one for one in versions(client, version.name) if version.has_library_of(one))
    return min((one for one in same if one.number < version.number), key=lambda one: one.number, default=None)
