"""Whether a new or newly verified version takes an alias from the version that it names now."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from mlflow import MlflowClient

from tvmflow.domain.outcome import Registration, Timing
from tvmflow.domain.provenance import Provenance
from tvmflow.errors import TvmflowError, did_you_mean
from tvmflow.registry import interface, model_versions, tags
from tvmflow.registry.alias_lock import alias_lock
from tvmflow.registry.download import builds_of, identity_of, missing_files, preference
from tvmflow.registry.model_versions import CHAMPION, Version
from tvmflow.runtime.manifest import FAILED, VERIFIED
from tvmflow.runtime.needs import MachineThatRuns

PairedTimer = Callable[[Version], Timing]
"""Times the new version against an older one. Raises TvmflowError, with the reason, if it can't."""


class Decision(NamedTuple):
    takes: bool
    why: str
    gate_failed: bool = False


@dataclass(frozen=True)
class PromotionPolicy:
    """Decides which of its name's aliases a version takes."""

    version: Version
    provenance: Provenance
    time_against: PairedTimer
    alias: str | None = None
    """The alias that the user asked for."""
    most_slowdown: float | None = None
    """The limit of `--fail-if-slower`, against the version that this alias names, or else the champion."""

    def settle(self, client: MlflowClient) -> Registration:
        version = self.version
        with alias_lock(client, version):
            decisions = {alias: self._move_if_due(client, alias) for alias in self._aliases(client)}
        return Registration(
            model_uri=version.uri,
            name=version.name,
            version=version.number,
            aliases=model_versions.find(client, version.name, version.number).aliases,
            alias_note="\n".join(self._note(alias, decision) for alias, decision in decisions.items()),
            verified=version.state == VERIFIED,
            gate_failed=any(decision.gate_failed for decision in decisions.values()),
        )

    def _aliases(self, client: MlflowClient) -> list[str]:
        if self.version.state != VERIFIED:
            return [self.alias or CHAMPION]
        cured = (
            one for one in model_versions.versions(client, self.version.name) if self._cures(client, one)
        )
        return list(
            dict.fromkeys([self.alias or CHAMPION, CHAMPION, *(a for one in cured for a in one.aliases)])
        )

    def _cures(self, client: MlflowClient, other: Version) -> bool:
        return (
            tags.NEEDS_REBUILD in other.tags
            and other.format_version < self.version.format_version
            and (needs := other.needs) is not None
            and needs.target_name == self.provenance.environment.target_name
            # Whatever its threads, it runs wherever the other did.
            and self.version.mismatch(MachineThatRuns(needs)) is None
            and identity_of(client, other) == self.provenance.identity
        )

    def _move_if_due(self, client: MlflowClient, alias: str) -> Decision:
        name = self.version.name
        while True:
            current = model_versions.named_by(client, name, alias)
            decision = self._judge(client, alias, current)
            if not decision.takes:
                return decision
            # Someone may have promoted another version during the timing.
            now = model_versions.named_by(client, name, alias)
            if (now and now.number) == (current and current.number):
                client.set_registered_model_alias(name, alias, str(self.version.number))
                return decision

    def _judge(self, client: MlflowClient, alias: str, current: Version | None) -> Decision:
        version, asked = self.version, alias == self.alias
        limit = self.most_slowdown if alias == (self.alias or CHAMPION) else None
        is_required = asked or limit is not None
        if version.state != VERIFIED:
            return Decision(False, "it is unverified", gate_failed=is_required)
        if current and current.number == version.number:
            return Decision(True, "it had that alias already")
        if limit is not None and (current is None or current.state == FAILED):
            return Decision(False, self._no_baseline(client, alias, current), gate_failed=True)
        if current is None:
            return Decision(True, "as asked" if asked else "no version had that alias")
        theirs = f"version {current.number}"
        is_same = current.compiled and identity_of(client, current) == self.provenance.identity
        replaces_seeded = current.weights == "seeded" and version.weights == "trained"
        if (asked or is_same or replaces_seeded) and (
            difference := interface.difference(client, self.provenance, current)
        ):
            return Decision(False, difference, gate_failed=is_required)
        timed = self._side_by_side(current) if limit is not None else None
        if timed and limit is not None:
            timing, outcome = timed
            if not (timing and timing.speedup and 1 / timing.speedup - 1 <= limit):
                return Decision(
                    False, f"{outcome}, and --fail-if-slower is {100 * limit:g}%", gate_failed=True
                )
        if asked:
            return Decision(True, f"as asked; {timed[1]}" if timed else "as asked")
        if replaces_seeded:
            return Decision(True, f"its weights are trained, and those of {theirs} are seeded")
        if self._cures(client, current):
            return Decision(True, f"{theirs} needed this rebuild")
        if is_same:
            return self._among_builds(current, timed)
        if not current.compiled:
            return Decision(False, f"{theirs} is of another flavor")
        has_weights = (
            current.tags[tags.IDENTITY].partition("-")[0] == self.provenance.identity.partition("-")[0]
        )
        if not has_weights and current.tags.get(tags.WEIGHTS_ID, "") == self.provenance.model.weights_sha256:
            return Decision(False, f"{theirs} has the same weights, but takes other inputs")
        return Decision(False, f"{theirs} has {'another precision' if has_weights else 'other weights'}")

    def _among_builds(self, current: Version, timed: tuple[Timing | None, str] | None) -> Decision:
        version, theirs = self.version, f"version {current.number}"
        if current.state == FAILED:
            return Decision(True, f"{theirs} failed its check")
        if not version.has_target_of(current):
            return Decision(
                False,
                f"{theirs} has the same weights, built for another target; loading by name takes the fastest "
                "build that a machine can run",
            )
        if version.format_version != current.format_version:
            is_later = version.format_version > current.format_version
            return Decision(
                is_later, f"{theirs} is the same model in {'an earlier' if is_later else 'a later'} format"
            )
        timing, outcome = timed or self._side_by_side(current)
        return Decision(timing is not None and _wins(timing), outcome)

    def _no_baseline(self, client: MlflowClient, alias: str, current: Version | None) -> str:
        name, opening = self.version.name, "--fail-if-slower has nothing to compare it with"
        if current:
            return f"{opening}, since version {current.number} failed its check"
        known = [each for version in model_versions.versions(client, name) for each in version.aliases]
        near = did_you_mean(alias, known) or did_you_mean(name, set(model_versions.names(client)) - {name})
        return f"{opening}, since no version of {name!r} holds that alias.{near}".removesuffix(".")

    def _side_by_side(self, current: Version) -> tuple[Timing | None, str]:
        theirs = f"version {current.number}"
        try:
            timing = self.time_against(current)
        except TvmflowError as error:
            return None, f"it couldn't be timed against {theirs} ({str(error).rstrip('.')})"
        speedup = timing.speedup or 1.0
        if speedup < 1:
            return timing, f"side by side it is {1 / speedup - 1:.1%} slower than {theirs}"
        noise = "" if _wins(timing) else ", which is within the noise"
        return timing, f"side by side it is {speedup - 1:.1%} faster than {theirs}{noise}"

    def _note(self, alias: str, decision: Decision) -> str:
        subject, uri = f"Version {self.version.number}", shlex.quote(self.version.uri)
        if decision.takes:
            return f"{subject} is now @{alias}: {decision.why}."
        if self.version.state != VERIFIED:
            advice = f"To check it, run on its device: tvmflow verify {uri}"
        else:
            advice = (
                f"To move the alias: tvmflow promote {uri}{'' if alias == CHAMPION else f' --alias {alias}'}"
            )
        why = decision.why if decision.why.endswith("?") else f"{decision.why}."
        return f"{subject} didn't get @{alias}: {why} {advice}"


def withdraw_aliases(client: MlflowClient, failed: Version) -> list[str]:
    """Give a failed version's aliases to the best verified build of its model, or remove them. Say which."""
    builds = [
        one
        for one in builds_of(client, failed)
        if one.state == VERIFIED and one.number != failed.number
        if tags.NEEDS_REBUILD not in one.tags and not missing_files(client, one)
    ]
    # Whatever ran the failed one also runs a build for the same target.
    successor = min(
        builds,
        key=lambda one: (not one.has_target_of(failed), one.mismatch() is not None, preference(one)),
        default=None,
    )
    notes = []
    for alias in model_versions.find(client, failed.name, failed.number).aliases:
        if successor:
            client.set_registered_model_alias(failed.name, alias, str(successor.number))
            notes.append(f"@{alias} moved to version {successor.number}, a verified build of the same model.")
            continue
        removed = model_versions.if_permitted(
            partial(client.delete_registered_model_alias, failed.name, alias)
        )
        fate = "was removed" if removed else "loads nothing now, and you aren't permitted to remove it"
        notes.append(
            f"@{alias} {fate}. No other build of this model is verified. "
            f"To make one: tvmflow rebuild {shlex.quote(failed.uri)} --alias {alias}"
        )
    return notes


def _wins(timing: Timing) -> bool:
    return timing.paired is not None and timing.paired.wins
