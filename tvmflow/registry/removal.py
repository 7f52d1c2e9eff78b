"""Which stored models can go without harm, and how one is removed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from mlflow import MlflowClient

from tvmflow.config.model_address import logged_model_id
from tvmflow.journal.folder import RunFolder
from tvmflow.registry import alias_moves, flavor, model_versions, tags
from tvmflow.registry.download import builds_of, preference
from tvmflow.registry.model_versions import Version
from tvmflow.runtime.manifest import FAILED, VERIFIED
from tvmflow.tracking import runs
from tvmflow.tracking.queries import all_pages, get_run, if_present, repository


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A logged model of ours, or what is left of one."""

    model_id: str
    location: str
    run_id: str | None
    created: float
    """In seconds since the Unix epoch."""
    versions: tuple[Version, ...]
    """All that use its files, the one that was registered from it first."""
    is_being_removed: bool = False

    @property
    def address(self) -> str:
        return self.versions[0].uri if self.versions else f"models:/{self.model_id}"


class Inventory:
    def __init__(self, client: MlflowClient) -> None:
        self._client = client
        self._versions = {
            name: model_versions.versions(client, name) for name in model_versions.names(client)
        }

    @cached_property
    def models(self) -> list[StoredModel]:
        client, users = self._client, defaultdict(list)
        for version in (version for versions in self._versions.values() for version in versions):
            users[logged_model_id(version.source) or self._location(version)].append(version)
        found = {
            one.model_id: StoredModel(
                one.model_id,
                one.artifact_location,
                one.source_run_id,
                one.creation_timestamp / 1e3,
                (),
                tags.BEING_REMOVED in one.tags,
            )
            for one in all_pages(client.search_logged_models, experiment_ids=runs.experiment_ids(client))
            if tags.RELEASE in one.tags
        }
        for key, (version, *_) in users.items():
            if key not in found and version.compiled and logged_model_id(version.source):  # It was deleted.
                created = client.get_model_version(version.name, str(version.number)).creation_timestamp
                found[key] = StoredModel(key, self._location(version), version.run_id, created / 1e3, ())
        return [
            replace(one, versions=(*users.get(key, ()), *users.get(one.location.rstrip("/"), ())))
            for key, one in found.items()
        ]

    def need_for(self, model: StoredModel, is_named: bool) -> str | None:
        """Say why it must stay, if it must. One that `is_named` alone goes despite the weaker reasons."""
        if aliases := [f"{one.name}@{alias}" for one in model.versions for alias in one.aliases]:
            return f"it is {' and '.join(aliases)}"
        if len(model.versions) > 1:
            return f"{model.versions[1].uri} uses its files too"
        if model.versions and not model.versions[0].compiled:
            return "tvmflow didn't register that version"
        if model.run_id and self._is_unfinished(model.run_id):
            return f"its run {model.run_id[:8]} is going on, or isn't synced yet"
        return None if is_named else self._served.get(model.address)

    def remove(self, model: StoredModel) -> bool:
        """Return False if it has got an alias meanwhile. No version is ever left without its files."""
        client = self._client
        if_present(client.set_logged_model_tags, model.model_id, {tags.BEING_REMOVED: "true"})
        for version in model.versions:
            if client.get_model_version(version.name, str(version.number)).aliases:
                return False
            client.delete_model_version(version.name, str(version.number))
        files = repository(client, model.location)
        # Without its MLmodel file, every loader says at once that the model's files are gone.
        for path in sorted((one.path for one in files.list_artifacts()), key=lambda path: path != "MLmodel"):
            if path != flavor.RECORDS:
                files.delete_artifacts(path)
        if_present(client.delete_logged_model, model.model_id)
        return True

    def _location(self, version: Version) -> str:
        location = if_present(self._client.get_model_version_download_uri, version.name, str(version.number))
        return str(location or version.source).rstrip("/")

    def _is_unfinished(self, run_id: str) -> bool:
        folder, run = RunFolder.of(run_id), get_run(self._client, run_id)
        is_running = run is not None and (run.info.status, run.info.lifecycle_stage) == ("RUNNING", "active")
        return is_running or (folder.journal.exists() and not folder.synced.exists())

    @cached_property
    def _served(self) -> dict[str, str]:
        """The versions that an alias relies on without naming them, with the reason."""
        return {
            version.uri: why
            for versions in self._versions.values()
            for version, why in self._relied_on(versions)
        }

    def _relied_on(self, versions: list[Version]) -> Iterator[tuple[Version, str]]:
        moves, by_number = alias_moves.moves_of(versions), {one.number: one for one in versions}
        for holder, alias in ((one, alias) for one in versions for alias in one.aliases):
            name = f"{holder.name}@{alias}"
            for number in alias_moves.earlier_holders(moves, alias, holder.number)[:1]:
                if before := by_number.get(number):
                    for build in (before, *self._other_targets(before)):
                        yield build, f"a rollback of {name} would load it"
            for build in self._other_targets(holder):
                yield build, f"{name} loads it on {build.tags[tags.TARGET]}"

    def _other_targets(self, version: Version) -> list[Version]:
        """Return the best build of the same model for each."""
        best = [version]
        builds = builds_of(self._client, version) if version.compiled else []
        for build in sorted(builds, key=lambda one: (one.state != VERIFIED, preference(one))):
            if build.state != FAILED and not any(map(build.has_target_of, best)):
                best.append(build)
        return best[1:]
