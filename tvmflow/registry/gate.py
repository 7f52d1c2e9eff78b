"""`--fail-if-slower`: a new model, registered or not, timed against the version that an alias names."""

from collections.abc import Callable
from typing import NamedTuple

from mlflow import MlflowClient

from tvmflow.domain.speedup import SideBySide, Speedup
from tvmflow.errors import TvmflowError, did_you_mean
from tvmflow.registry import model_versions
from tvmflow.registry.model_versions import Version
from tvmflow.runtime.manifest import FAILED

PairedTimer = Callable[[Version], SideBySide]
"""Times the new model against a version. Raises TvmflowError, with the reason, if it can't."""


class Timed(NamedTuple):
    speedup: Speedup | None
    outcome: str
    """In words."""

    @property
    def wins(self) -> bool:
        return bool(self.speedup and self.speedup.wins)

    def is_within(self, limit: float) -> bool:
        return bool(self.speedup and 1 / self.speedup.ratio - 1 <= limit)


def side_by_side(timer: PairedTimer, current: Version) -> Timed:
    theirs = f"version {current.number}"
    try:
        speedup = timer(current).speedup
    except TvmflowError as error:
        return Timed(None, f"it couldn't be timed against {theirs} ({str(error).rstrip('.')})")
    if speedup.ratio < 1:
        return Timed(speedup, f"side by side it is {1 / speedup.ratio - 1:.1%} slower than {theirs}")
    noise = "" if speedup.wins else ", which is within the noise"
    return Timed(speedup, f"side by side it is {speedup.ratio - 1:.1%} faster than {theirs}{noise}")


def no_baseline(client: MlflowClient, name: str, alias: str, current: Version | None) -> str | None:
    """Say why the version that the alias names can't serve, if it can't."""
    opening = "--fail-if-slower has nothing to compare it with"
    if current:
        return (
            f"{opening}, since version {current.number} failed its check" if current.state == FAILED else None
        )
    own = model_versions.versions(client, name) if model_versions.has_name(client, name) else []
    known = [each for version in own for each in version.aliases]
    near = did_you_mean(alias, known) or did_you_mean(name, set(model_versions.names(client)) - {name})
    return f"{opening}, since no version of {name!r} holds that alias.{near}".removesuffix(".")


def verdict(timed: Timed, limit: float) -> str:
    result = "passed" if timed.is_within(limit) else "failed"
    return f"The model {result} --fail-if-slower {100 * limit:g}%: {timed.outcome}."


def judge_unregistered(
    client: MlflowClient, name: str, alias: str, limit: float, timer: PairedTimer | None
) -> tuple[bool, str]:
    """Return whether it passes, and a sentence. An unverified model has no timer."""
    current = model_versions.named_by(client, name, alias) if model_versions.has_name(client, name) else None
    if timer is None:
        timed = Timed(None, "it is unverified")
    elif (problem := no_baseline(client, name, alias, current)) or current is None:
        return (
            False,
            f"The model wasn't held to @{alias}: {problem}{'' if str(problem).endswith('?') else '.'}",
        )
    else:
        timed = side_by_side(timer, current)
    return timed.is_within(limit), verdict(timed, limit)
