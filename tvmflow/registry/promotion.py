"""Whether a new or newly verified version takes an alias from the version that it names now."""

import shlex
from dataclasses import dataclass
from typing import NamedTuple

from mlflow import MlflowClient

from tvmflow.domain.outcome import Registration
from tvmflow.domain.provenance import Provenance
from tvmflow.registry import alias_moves, gate, interface, model_versions, tags
from tvmflow.registry.alias_lock import alias_lock
from tvmflow.registry.download import builds_of, identity_of, missing_files, preference, targets_lost
from tvmflow.registry.gate import PairedTimer, Timed
from tvmflow.registry.model_versions import CHAMPION, Version
from tvmflow.runtime.manifest import FAILED, VERIFIED
from tvmflow.runtime.needs import MachineThatRuns


class Decision(NamedTuple):
    takes: bool
    why: str
    gate_failed: bool = False
    notes: tuple[str, ...] = ()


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
            alias_note="\n".join(
                line for alias, one in decisions.items() for line in (self._note(alias, one), *one.notes)
            ),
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
                alias_moves.move(client, alias, self.version, current, decision.why)
                lost = targets_lost(client, self.version, current) if current else None
                return decision._replace(notes=(*decision.notes, *filter(None, [lost])))

    def _judge(self, client: MlflowClient, alias: str, current: Version | None) -> Decision:
        version, asked = self.version, alias == self.alias
        limit = self.most_slowdown if alias == (self.alias or CHAMPION) else None
        is_required = asked or limit is not None
        if version.state != VERIFIED:
            return Decision(False, "it is unverified", gate_failed=is_required)
        if current and current.number == version.number:
            return Decision(True, "it had that alias already")
        if limit is not None and (problem := gate.no_baseline(client, version.name, alias, current)):
            return Decision(False, problem, gate_failed=True)
        if current is None:
            return Decision(True, "as asked" if asked else "no version had that alias")
        is_same = current.compiled and identity_of(client, current) == self.provenance.identity
        if (asked or is_same or self._replaces_seeded(current)) and (
            difference := interface.difference(client, self.provenance, current)
        ):
            return Decision(False, difference, gate_failed=is_required)
        if limit is None:
            return self._on_merit(client, asked, current, is_same, None)
        timed = gate.side_by_side(self.time_against, current)
        if not timed.is_within(limit):
            return Decision(
                False, f"{timed.outcome}, and --fail-if-slower is {100 * limit:g}%", gate_failed=True
            )
        return self._on_merit(client, asked, current, is_same, timed)._replace(
            notes=(gate.verdict(timed, limit),)
        )

    def _on_merit(
        self, client: MlflowClient, asked: bool, current: Version, is_same: bool, timed: Timed | None
    ) -> Decision:
        theirs = f"version {current.number}"
        if asked:
            return Decision(True, f"as asked; {timed.outcome}" if timed else "as asked")
        if self._replaces_seeded(current):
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
        difference = "another precision" if has_weights else "other weights or another graph"
        return Decision(False, f"{theirs} has {difference}")

    def _replaces_seeded(self, current: Version) -> bool:
        return current.weights == "seeded" and self.version.weights == "trained"

    def _among_builds(self, current: Version, timed: Timed | None) -> Decision:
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
        if version.has_library_of(current):  # A timing could only tell them apart by chance.
            return Decision(False, f"{theirs} is the same build")
        timed = timed or gate.side_by_side(self.time_against, current)
        return Decision(timed.wins, timed.outcome)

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
    why = f"version {failed.number} failed its check"
    for alias in model_versions.find(client, failed.name, failed.number).aliases:
        if successor:
            alias_moves.move(client, alias, successor, failed, why)
            notes.append(f"@{alias} moved to version {successor.number}, a verified build of the same model.")
            continue
        removed = alias_moves.remove(client, alias, failed, why)
        fate = "was removed" if removed else "loads nothing now, and you aren't permitted to remove it"
        notes.append(
            f"@{alias} {fate}. No other build of this model is verified. "
            f"To make one: tvmflow rebuild {shlex.quote(failed.uri)} --alias {alias}"
        )
    return notes
