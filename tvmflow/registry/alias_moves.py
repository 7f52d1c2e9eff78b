"""Every move of an alias, with its time and reason. MLflow keeps only where an alias is now.

A move is a tag of its own on the version that got the alias, so two writers never overwrite each other.
"""

import getpass
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from mlflow import MlflowClient
from pydantic import AwareDatetime, ValidationError

from tvmflow.domain.frozen import Frozen
from tvmflow.registry import model_versions, tags
from tvmflow.registry.model_versions import Version
from tvmflow.report.text import shorten

MOST_LETTERS = 1000


class AliasMove(Frozen):
    """A stored format."""

    format_version: int = 1
    name: str
    alias: str
    version: int | None
    """None where the alias was removed."""
    previous: int | None
    time: AwareDatetime
    why: str
    user: str | None = None
    is_rollback: bool = False


def move(
    client: MlflowClient,
    alias: str,
    to: Version,
    previous: Version | None,
    why: str,
    is_rollback: bool = False,
) -> None:
    client.set_registered_model_alias(to.name, alias, str(to.number))
    if previous is None or previous.number != to.number:
        _record(
            client,
            to,
            alias=alias,
            version=to.number,
            previous=previous and previous.number,
            why=why,
            is_rollback=is_rollback,
        )


def remove(client: MlflowClient, alias: str, holder: Version, why: str) -> bool:
    """Say whether the server allowed it."""
    is_removed = model_versions.if_permitted(lambda: client.delete_registered_model_alias(holder.name, alias))
    if is_removed:
        _record(client, holder, alias=alias, version=None, previous=holder.number, why=why)
    return is_removed


def moves_of(versions: Iterable[Version]) -> list[AliasMove]:
    """Return them in their order. A copy of a version has its original's tags, and anyone can edit one."""
    moves = []
    for version in versions:
        for value in (value for key, value in version.tags.items() if key.startswith(tags.ALIAS_MOVE)):
            with suppress(ValidationError):
                one = AliasMove.model_validate_json(value)
                if (one.name, one.version or one.previous) == (version.name, version.number):
                    moves.append(one)
    return sorted(moves, key=lambda one: one.time)


def earlier_holders(moves: Sequence[AliasMove], alias: str, current: int | None) -> list[int]:
    """Return the versions that rollbacks would go to, in turn. One that was rolled back isn't among them."""
    trail: list[int] = []
    for one in (one for one in moves if one.alias == alias):
        if one.is_rollback and one.version in trail:
            while trail[-1] != one.version:
                trail.pop()
            continue
        # Someone may have moved the alias in MLflow's UI since the last move.
        for number in (None if one.is_rollback else one.previous, one.version):
            if number is not None and trail[-1:] != [number]:
                trail.append(number)
    if trail[-1:] == [current]:
        trail.pop()
    return trail[::-1]


def _record(client: MlflowClient, holder: Version, why: str, **fields: object) -> None:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        fields["user"] = getpass.getuser()
    now = datetime.now(UTC)
    one = AliasMove.model_validate(
        {"name": holder.name, "time": now, "why": shorten(why, MOST_LETTERS)} | fields
    )
    key = f"{tags.ALIAS_MOVE}{now:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
    model_versions.set_tags(client, holder, {key: one.model_dump_json()})
