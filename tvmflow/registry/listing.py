"""The rows of `tvmflow models`."""

from concurrent.futures import ThreadPoolExecutor

from tvmflow.domain.frozen import Frozen
from tvmflow.registry import model_versions, tags
from tvmflow.registry.alias_moves import AliasMove, moves_of
from tvmflow.registry.download import identity_of, missing_files, origin_of_version
from tvmflow.runtime.origin import Dataset
from tvmflow.tracking.datasets import datasets_of
from tvmflow.tracking.queries import REQUESTS_AT_ONCE
from tvmflow.tracking.store import StoreError, reaching_store


class ListedVersion(Frozen):
    """A row of `tvmflow models --json`."""

    name: str
    version: int
    model_uri: str
    aliases: tuple[str, ...]
    target: str
    latency_ms: float | None
    state: str | None
    weights: str | None
    model_sha256: str
    shapes: str | None
    function: str | None
    runs_here: bool
    missing_files: str | None
    run_id: str | None
    """Of the run that tuned it."""
    training_run_id: str | None
    datasets: tuple[Dataset, ...]
    """Of that training run."""
    alias_moves: tuple[AliasMove, ...]
    """Those that gave it an alias, or removed one from it."""


def list_versions(name: str | None) -> list[ListedVersion]:
    """Return the compiled versions of one name, or of all."""
    with reaching_store() as client, ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        names = [name] if name else sorted(model_versions.names(client))
        found = [one for each in names for one in model_versions.versions(client, each) if one.compiled]
        return [
            ListedVersion(
                name=version.name,
                version=version.number,
                model_uri=version.uri,
                aliases=version.aliases,
                target=version.tags[tags.TARGET],
                latency_ms=version.latency_ms,
                state=version.state,
                weights=version.weights,
                model_sha256=identity_of(client, version),
                shapes=version.tags.get(tags.SHAPES),
                function=version.tags.get(tags.FUNCTION),
                runs_here=missing is None and version.mismatch() is None,
                missing_files=missing,
                run_id=version.run_id,
                training_run_id=version.tags.get(tags.TRAINING_RUN),
                datasets=datasets_of(client, version.tags.get(tags.TRAINING_RUN))
                if missing
                else origin_of_version(client, version).datasets,
                alias_moves=tuple(moves_of([version])),
            )
            for version, missing in zip(found, pool.map(_missing, found), strict=True)
        ]


def _missing(version: model_versions.Version) -> str | None:
    """A bucket that this machine can't reach doesn't hide the other versions."""
    try:
        with reaching_store() as client:
            return missing_files(client, version)
    except StoreError as error:
        return f"its files can't be reached. {error}".rstrip(".")
