"""`tvmflow promote` and `tvmflow rollback`: point an alias at a version, or back at the one before."""

import shlex

from mlflow import MlflowClient

from tvmflow.config.options import parse_options
from tvmflow.domain.frozen import Frozen
from tvmflow.errors import InputError, MachineError, did_you_mean
from tvmflow.registry import alias_moves, interface, model_versions
from tvmflow.registry.download import locate, missing_files, provenance_of, targets_lost
from tvmflow.registry.model_versions import CHAMPION, Version
from tvmflow.runtime.manifest import FAILED, VERIFIED
from tvmflow.tracking.store import reaching_store
from tvmflow.workflows.objects import ModelUri, address_of


class Promoted(Frozen):
    """What `promote` and `rollback` did."""

    name: str
    alias: str
    model_uri: str
    version: int
    previous: int | None
    notices: tuple[str, ...]

    def __str__(self) -> str:
        before = f"; it was version {self.previous}" if self.previous not in (None, self.version) else ""
        return "\n".join([f"{self.name}@{self.alias} is now version {self.version}{before}.", *self.notices])


def promote(model_uri: ModelUri, alias: str = CHAMPION, unverified: bool = False) -> Promoted:
    """Point an alias at a version. One that was never checked needs `unverified`."""
    alias, address = _alias(alias), address_of(model_uri)
    version = locate(address).version
    if version is None:
        raise InputError(f"{address} isn't a registered version, so it can't have an alias.")
    if version.state == FAILED:
        raise InputError(
            f"{version.uri} failed its check, so it can't be promoted. Rebuild it, or tune again."
        )
    if version.state != VERIFIED and not unverified:
        raise InputError(
            f"{version.uri} is unverified. Check it on its device: "
            f"tvmflow verify {shlex.quote(version.uri)}\n"
            "To promote it as it is, add --unverified."
        )
    with reaching_store() as client:
        return _move(client, alias, version, is_rollback=False)


def rollback(name: str, alias: str = CHAMPION) -> Promoted:
    """Move an alias back to the version that it named before. A second call goes back one further."""
    name, _, own = name.removeprefix("models:/").partition("@")
    if own and _alias(alias) not in (CHAMPION, own):
        raise InputError(f"{name}@{own} and --alias {alias} name two aliases. Give one.")
    alias = _alias(own or alias)
    with reaching_store() as client:
        versions = {version.number: version for version in model_versions.versions(client, name)}
        current = next((number for number, version in versions.items() if alias in version.aliases), None)
        moves = alias_moves.moves_of(versions.values())
        earlier = alias_moves.earlier_holders(moves, alias, current)
        advice = (
            f"To choose a version: tvmflow promote {shlex.quote(f'models:/{name}/NUMBER')} --alias {alias}"
        )
        if not earlier and current is None:
            known = [each for version in versions.values() for each in version.aliases]
            raise InputError(
                f"The model {name!r} has no alias @{alias}.{did_you_mean(alias, known)} {advice}"
            )
        if not earlier:
            raise InputError(
                f"{name}@{alias} is version {current}, and no version before it is on record. {advice}"
            )
        version = versions.get(earlier[0])
        if version is None or version.state == FAILED:
            fate = "has failed its check" if version else "has been deleted"
            further = f" Before that, it was version {earlier[1]}." if earlier[1:] else ""
            raise InputError(
                f"{name}@{alias} stays as it is. It was version {earlier[0]} before, which {fate}.{further} "
                f"{advice}"
            )
        return _move(client, alias, version, is_rollback=True)


def _alias(typed: str) -> str:
    return str(parse_options({"alias": typed}, ()).get("alias", CHAMPION))


def _move(client: MlflowClient, alias: str, version: Version, is_rollback: bool) -> Promoted:
    if problem := missing_files(client, version):
        raise MachineError(
            f"{version.uri} can't be promoted: {problem}. Restore them, or tune the model again."
        )
    before = model_versions.named_by(client, version.name, alias)
    notices = ["Its weights are seeded, not trained."] if version.weights == "seeded" else []
    if before and before.number != version.number:
        own = provenance_of(client, version) if version.compiled else None
        if own and (difference := interface.difference(client, own, before)):
            notices.append(f"Warning: callers of the alias may now fail, since {difference}.")
        if lost := targets_lost(client, version, before):
            notices.append(f"Warning: {lost}")
    why = "rolled back" if is_rollback else "promoted"
    alias_moves.move(client, alias, version, before, why, is_rollback=is_rollback)
    return Promoted(
        name=version.name,
        alias=alias,
        model_uri=version.uri,
        version=version.number,
        previous=before.number if before else None,
        notices=tuple(notices),
    )
