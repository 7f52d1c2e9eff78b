"""`tvmflow gc`: what takes disk space, and the freeing of what nothing needs."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import filelock
from mlflow import MlflowClient
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from tvmflow.config import values
from tvmflow.config.model_address import LoggedModel, RegisteredModel, parse_model_address
from tvmflow.domain.frozen import Frozen
from tvmflow.errors import InputError, MachineError
from tvmflow.execution.temporary import abandoned_folders
from tvmflow.journal.file import lock_of, read_state
from tvmflow.journal.folder import RunFolder
from tvmflow.journal.home import home
from tvmflow.registry import flavor, local_copies, model_versions
from tvmflow.registry.removal import Inventory, StoredModel
from tvmflow.tracking import runs
from tvmflow.tracking.queries import REQUESTS_AT_ONCE, repository
from tvmflow.tracking.store import check_store, reaching_store


class Usage(Frozen):
    place: Literal["home", "store"]
    what: str
    count: int
    bytes: int
    freed_bytes: int
    """Without `--yes`, what it would free."""


class Collected(Frozen):
    """What `tvmflow gc --json` prints."""

    format_version: int = 1
    home: str
    store: str
    usage: tuple[Usage, ...]
    freed_bytes: int
    removed: tuple[str, ...]
    kept: dict[str, str]
    """Each model that was asked for and stays, with the reason."""
    problems: tuple[str, ...]


class _Item(NamedTuple):
    what: str
    bytes: int
    freed_bytes: int = 0


def collect(names: Sequence[str], older_than: str | None, frees: bool) -> Collected:
    store, age = check_store(), _age(older_than)
    in_store, removed, kept, problems = [], [], {}, []
    with reaching_store() as client:
        inventory = Inventory(client)
        asked = _asked_for(client, inventory.models, names, age)
        needs = {model: inventory.need_for(model, is_named) for model, is_named in asked.items()}
        locations = [run.info.artifact_uri for run in runs.tuning_runs(client, None, None)]
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            sizes = list(pool.map(lambda model: _stored_bytes(client, model.location), inventory.models))
            for size in pool.map(lambda location: _stored_bytes(client, location), locations):
                in_store.append(_Item("Runs' journals, tables, records and reports", size))
    stored_runs = set()
    for model, size in zip(inventory.models, sizes, strict=True):
        freed = 0
        try:
            with reaching_store() as client:
                if need := needs.get(model):
                    kept[model.address] = need
                elif model in needs and (not frees or inventory.remove(model)):
                    removed.append(model.address)
                    freed = size - _stored_bytes(client, f"{model.location}/{flavor.RECORDS}")
            if not freed and size and not model.is_being_removed:
                stored_runs.add(model.run_id)
        except MachineError as error:
            problems.append(f"{model.address} wasn't removed whole. {error}")
        in_store.append(_Item(_kind_of(model), size, freed))
    usage = [*_summed("home", list(_at_home(stored_runs, frees))), *_summed("store", in_store)]
    return Collected(
        home=str(home()),
        store=store,
        usage=tuple(usage),
        freed_bytes=sum(one.freed_bytes for one in usage),
        removed=tuple(removed),
        kept=kept,
        problems=tuple(problems),
    )


def _age(typed: str | None) -> float | None:
    """A bare number is refused, since seconds are surely not what was meant."""
    if typed is None:
        return None
    with suppress(InputError):
        if typed.strip()[-1:].isalpha():
            return values.duration(typed)
    raise InputError(
        f"--older-than must be an age with its unit, such as 30d or 12h, not {values.shown(typed)}."
    )


def _asked_for(
    client: MlflowClient, stored: list[StoredModel], names: Sequence[str], age: float | None
) -> dict[StoredModel, bool]:
    """Return the models that fit both options, each with whether it was named alone."""
    asked = dict.fromkeys(stored if age is not None and not names else (), False)
    for name in names:
        match parse_model_address(name):
            case LoggedModel(model_id) if found := [one for one in stored if one.model_id == model_id]:
                asked |= dict.fromkeys(found, True)
            case RegisteredModel() as wanted if not (wanted.alias or wanted.version):
                uris = {version.uri for version in model_versions.versions(client, wanted.name)}
                asked = {one: False for one in stored if one.address in uris} | asked
            case RegisteredModel() as wanted:
                uri = model_versions.find(client, wanted.name, wanted.version or f"@{wanted.alias}").uri
                if not (found := [one for one in stored if uri in (version.uri for version in one.versions)]):
                    raise InputError(f"tvmflow didn't store {uri}, so `gc` leaves it alone.")
                asked |= dict.fromkeys(found, True)
            case _:
                raise InputError(f"--model {name} names no stored model. Write NAME, NAME/3 or models:/m-ID.")
    unfinished = {one: True for one in stored if one.is_being_removed and not one.versions}
    return {
        one: named for one, named in asked.items() if age is None or one.created < time.time() - age
    } | unfinished


def _kind_of(model: StoredModel) -> str:
    if not model.versions:
        return "Logged models without a version"
    return "Versions with an alias" if any(one.aliases for one in model.versions) else "Other versions"


def _at_home(stored_runs: set[str | None], frees: bool) -> Iterator[_Item]:
    """`stored_runs` are those whose model this store holds."""
    for root in sorted((home() / "runs").glob("*/")):
        folder, size = RunFolder(root), _local_bytes(root)
        if not (folder.journal.exists() and folder.synced.exists()):
            yield _Item("Runs that are going on, or not yet synced", size)
            continue
        try:
            with lock_of(folder.journal).acquire(blocking=False):  # No resume may begin meanwhile.
                spare = local_copies.spare_files(folder, read_state(folder.journal), root.name in stored_runs)
                freed = _free(spare, frees)
        except (filelock.Timeout, InputError):
            yield _Item("Runs that are going on, or not yet synced", size)
        else:
            yield _Item("Runs that the store has whole", size, freed)
    for root in abandoned_folders():
        yield _Item("Files of commands that were killed", _local_bytes(root), _free([root], frees))


def _free(paths: list[Path], frees: bool) -> int:
    size = sum(map(_local_bytes, paths))
    for path in paths if frees else ():
        local_copies.remove(path)
        size -= _local_bytes(path)
    return size


def _summed(place: Literal["home", "store"], items: list[_Item]) -> Iterator[Usage]:
    groups = defaultdict(list)
    for item in items:
        groups[item.what].append(item)
    for what, own in sorted(groups.items()):
        sizes = sum(one.bytes for one in own), sum(one.freed_bytes for one in own)
        yield Usage(place=place, what=what, count=len(own), bytes=sizes[0], freed_bytes=sizes[1])


def _local_bytes(path: Path) -> int:
    files = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    total = 0
    for file in files if path.is_dir() else [path]:
        with suppress(OSError):  # A run that is going on removes files of its own.
            total += file.lstat().st_size
    return total


def _stored_bytes(client: MlflowClient, location: str) -> int:
    if is_local_uri(location, is_tracking_or_registry_uri=False):
        return _local_bytes(Path(local_file_uri_to_path(location)))
    files = repository(client, location)

    def under(path: str | None) -> int:
        return sum(
            under(one.path) if one.is_dir else one.file_size or 0 for one in files.list_artifacts(path)
        )

    return under(None)
