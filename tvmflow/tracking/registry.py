"""Model versions and their aliases in the MLflow registry."""

import json
import math
import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from pydantic import TypeAdapter

from tvmflow.errors import InputError, TvmflowError, did_you_mean
from tvmflow.runtime import Manifest, guard
from tvmflow.runtime.manifest import PROVENANCE_FILE
from tvmflow.tracking import flavor
from tvmflow.tracking import registry_tags as tags
from tvmflow.tracking.store import NOT_FOUND, all_pages, repository

CHAMPION = "champion"

_MANIFEST = TypeAdapter(Manifest)
_NO_FILES = {"library": "", "sha256": "", "inputs": (), "outputs": ()}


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
        held = tuple(sorted(alias for alias, holder in aliases.items() if holder == number))
        return cls(
            found.name,
            number,
            dict(found.tags),
            held,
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
    def needs(self) -> dict[str, Any]:
        return dict(json.loads(self.tags[tags.NEEDS]))

    @property
    def format_version(self) -> int:
        return int(self.tags.get(tags.FORMAT, 1))

    def has_target_of(self, other: "Version") -> bool:
        return all(self.needs[key] == other.needs[key] for key in ("target", "threads", "tvm_version"))

    def mismatch(self) -> str | None:
        """Say why this machine can't run it, if it can't. Nothing is downloaded."""
        if not self.compiled:
            return "it isn't a model that tvmflow compiled"
        return guard.mismatch(Manifest.of(self.needs | _NO_FILES))


def registered_name(wanted: str) -> str:
    """Replace what a `models:/` address can't hold."""
    return re.sub(r"""[/\\:@?#"\x00-\x1f]|^\.+""", "_", wanted.strip())[:200] or "model"


def names(client: MlflowClient) -> list[str]:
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


def holder(client: MlflowClient, name: str, alias: str) -> Version | None:
    aliases = _aliases(client, name)
    return (
        _read(client, client.get_model_version(name, str(aliases[alias])), aliases)
        if alias in aliases
        else None
    )


def ensure_name(client: MlflowClient, name: str) -> None:
    if _registered_model(client, name) is None:
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another run may have just created it.
                raise


def set_tags(client: MlflowClient, version: Version, values: Mapping[str, str]) -> None:
    for key, value in values.items():
        client.set_model_version_tag(version.name, str(version.number), key, value)


def if_permitted(delete: Callable[[], object]) -> bool:
    """A server with accounts lets only a model's managers delete its tags and aliases. Say whether it did."""
    try:
        delete()
    except MlflowException as error:
        if error.get_http_status_code() != HTTPStatus.FORBIDDEN:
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
        _MANIFEST.validate_python(version.needs | _NO_FILES | {"format_version": version.format_version})
    except (KeyError, TypeError, ValueError):
        return False
    return all(version.tags.get(key) for key in (tags.IDENTITY, tags.TARGET, tags.WEIGHTS))


def _registered_model(client: MlflowClient, name: str) -> Any | None:
    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code in NOT_FOUND:
            return None
        raise


def _aliases(client: MlflowClient, name: str) -> dict[str, int]:
    model = _registered_model(client, name)
    if model is None:
        hint = did_you_mean(name, names(client)) or " Check MLFLOW_TRACKING_URI; `tvmflow models` lists them."
        raise InputError(f"The registry has no model {name!r}.{hint}")
    return {alias: int(number) for alias, number in model.aliases.items()}
