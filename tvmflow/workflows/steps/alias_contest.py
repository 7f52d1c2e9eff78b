"""Whether a new or newly verified version takes an alias from its holder."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from mlflow import MlflowClient

from tvmflow.domain.outcome import Registration, Timing
from tvmflow.errors import TvmflowError
from tvmflow.tracking import registry
from tvmflow.tracking import registry_tags as tags
from tvmflow.tracking.registry import CHAMPION, Version
from tvmflow.tracking.registry_turns import turn_of

SMALLEST_WIN = 1.02
"""Builds of equal speed differ by this much side by side, and must not trade the alias back and forth."""

Duel = Callable[[Version], Timing]
"""Times the new version against an older one. Raises TvmflowError, with the reason, if it can't."""


class Verdict(NamedTuple):
    takes: bool
    why: str
    gate_failed: bool = False


@dataclass(frozen=True)
class Contest:
    """A version's bid for its name's aliases."""

    version: Version
    duel: Duel
    alias: str | None = None
    """The alias that the user asked for."""
    most_slowdown: float | None = None
    """A gate against the holder of that alias, or else against the champion."""

    def settle(self, client: MlflowClient) -> Registration:
        version = self.version
        with turn_of(client, version):
            verdicts = {alias: self._contest(client, alias) for alias in self._aliases()}
        return Registration(
            model_uri=version.uri,
            name=version.name,
            version=version.number,
            aliases=registry.find(client, version.name, version.number).aliases,
            alias_note="\n".join(self._note(alias, verdict) for alias, verdict in verdicts.items()),
            verified=version.state == tags.VERIFIED,
            gate_failed=any(verdict.gate_failed for verdict in verdicts.values()),
        )

    def _aliases(self) -> list[str]:
        if self.version.state != tags.VERIFIED:
            return [self.alias or CHAMPION]
        return list(dict.fromkeys([self.alias or CHAMPION, CHAMPION]))

    def _contest(self, client: MlflowClient, alias: str) -> Verdict:
        name = self.version.name
        while True:
            holder = registry.holder(client, name, alias)
            verdict = self.judge(alias, holder)
            if not verdict.takes:
                return verdict
            # Someone may have promoted another version during the timing.
            now = registry.holder(client, name, alias)
            if (now and now.number) == (holder and holder.number):
                client.set_registered_model_alias(name, alias, str(self.version.number))
                return verdict

    def judge(self, alias: str, holder: Version | None) -> Verdict:
        version, asked = self.version, alias == self.alias
        limit = self.most_slowdown if alias == (self.alias or CHAMPION) else None
        if version.state != tags.VERIFIED:
            return Verdict(False, "it is unverified", gate_failed=limit is not None)
        if holder is None:
            return Verdict(True, "as asked" if asked else "no version held it")
        if holder.number == version.number:
            return Verdict(True, "it held it already")
        theirs = f"version {holder.number}"
        if holder.weights == "seeded" and version.weights == "trained":
            return Verdict(True, f"its weights are trained, and those of {theirs} are seeded")
        same_weights = version.has_weights_of(holder)
        if same_weights and holder.state == tags.FAILED:
            return Verdict(True, f"{theirs} failed its check")
        rivals = same_weights and version.has_target_of(holder)
        timing, outcome = (
            self._side_by_side(holder) if limit is not None or (rivals and not asked) else (None, "")
        )
        if limit is not None and not (timing and timing.speedup and 1 / timing.speedup - 1 <= limit):
            return Verdict(False, f"{outcome}, and --fail-if-slower is {100 * limit:g}%", gate_failed=True)
        if asked:
            return Verdict(True, f"as asked; {outcome}" if outcome else "as asked")
        if rivals:
            return Verdict(timing is not None and _wins(timing), outcome)
        if same_weights:
            return Verdict(
                False,
                f"{theirs} has the same weights, built for another target; loading by name takes the fastest "
                "build that a machine can run",
            )
        return Verdict(
            False, f"{theirs} has other weights" if holder.compiled else f"{theirs} is of another flavor"
        )

    def _side_by_side(self, holder: Version) -> tuple[Timing | None, str]:
        theirs = f"version {holder.number}"
        try:
            timing = self.duel(holder)
        except TvmflowError as error:
            return None, f"it couldn't be timed against {theirs} ({str(error).rstrip('.')})"
        speedup = timing.speedup or 1.0
        if speedup < 1:
            return timing, f"side by side it is {1 / speedup - 1:.1%} slower than {theirs}"
        noise = "" if _wins(timing) else ", which is within the noise"
        return timing, f"side by side it is {speedup - 1:.1%} faster than {theirs}{noise}"

    def _note(self, alias: str, verdict: Verdict) -> str:
        subject, uri = f"Version {self.version.number}", shlex.quote(self.version.uri)
        if verdict.takes:
            return f"{subject} is now @{alias}: {verdict.why}."
        if self.version.state != tags.VERIFIED:
            advice = f"To check it, run on its device: tvmflow verify {uri}"
        else:
            advice = (
                f"To move the alias: tvmflow promote {uri}{'' if alias == CHAMPION else f' --alias {alias}'}"
            )
        return f"{subject} didn't get @{alias}: {verdict.why}. {advice}"


def _wins(timing: Timing) -> bool:
    """It must be ahead in three rounds of four, and by a margin."""
    quartiles = timing.speedup_quartiles
    return bool(timing.speedup and quartiles and timing.speedup >= SMALLEST_WIN and quartiles[0] > 1)
