"""Rollbacks, the record of an alias's moves, and the gate without a version."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tvmflow
from tests.registry.releases import FinishedRun, Replaying, scale_of
from tests.runtime.libraries import affine, build
from tests.support.commands import run_command
from tvmflow.registry import model_versions
from tvmflow.registry.alias_moves import AliasMove, earlier_holders


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    return {scale: build(affine(scale), tmp_path_factory.mktemp("affine")) for scale in (2.0, 3.0)}


def test_rollbacks_go_back_one_move_at_a_time(client, builds):
    for scale in (2.0, 3.0, 2.0):
        FinishedRun(client, builds[scale]).release(name="weekly", alias="champion")
    assert "is now version 2; it was version 3" in run_command("rollback", "weekly")
    assert scale_of("weekly") == 3
    assert tvmflow.rollback("models:/weekly@champion").version == 1
    assert "no version before it is on record" in run_command("rollback", "weekly", status=2)
    assert "Did you mean 'champion'" in run_command("rollback", "weekly", "--alias", "champ", status=2)
    rows = json.loads(run_command("models", "weekly", "--json"))
    assert [(move["previous"], move["why"]) for move in rows[1]["alias_moves"]] == [
        (1, "as asked"),
        (3, "rolled back"),
    ]

    client.set_registered_model_alias("weekly", "champion", "3")
    assert "moved by another program" in run_command("models", "weekly")
    client.set_model_version_tag("weekly", "1", "tvmflow.state", "failed")
    assert "version 1 before, which has failed its check" in run_command("rollback", "weekly", status=2)
    assert model_versions.find(client, "weekly", "@champion").number == 3


@given(st.lists(st.one_of(st.none(), st.integers(1, 4)), max_size=12))
def test_the_moves_are_undone_as_a_stack(steps):
    stack, moves = [], []
    for step in steps:
        current = stack[-1] if stack else None
        if (step is None and len(stack) < 2) or (step and step == current):
            continue
        stack = [*stack, step] if step else stack[:-1]
        fields = {"version": stack[-1], "previous": current, "is_rollback": step is None}
        moves.append(AliasMove(name="m", alias="a", time="2026-01-01T00:00Z", why="", **fields))
        assert earlier_holders(moves, "a", stack[-1]) == stack[-2::-1][: len(stack) - 1]


def test_a_move_names_the_targets_that_lose_their_build(client, builds):
    FinishedRun(client, builds[2.0]).release(name="fleet")
    FinishedRun(client, builds[2.0], agrees=None, target="other", target_name="cortex-a76").release(
        name="fleet"
    )
    new = FinishedRun(client, builds[3.0]).release(name="fleet", alias="champion")
    assert "Version 1 had builds for cortex-a76, and version 3 has none" in new.alias_note
    assert tvmflow.rollback("fleet").notices == ()
    assert "builds for cortex-a76" in run_command("promote", new.model_uri)


@pytest.fixture(scope="module")
def gated(client, builds):
    FinishedRun(client, builds[2.0]).release(name="gated")


@pytest.mark.parametrize(
    ("name", "speedup", "fails", "words"),
    [
        ("gated", 0.98, False, "passed --fail-if-slower 5%: side by side it is 2.0% slower than version 1"),
        ("gated", 0.9, True, "failed --fail-if-slower 5%: side by side it is 11.1% slower"),
        ("gate", 1, True, "Did you mean 'gated'"),
    ],
)
def test_the_gate_needs_no_version(client, builds, gated, name, speedup, fails, words):
    run = FinishedRun(client, builds[3.0])
    logged = run.release(Replaying(speedup), name=name, register=False, fail_if_slower=0.05)
    assert (logged.gate_failed, words in logged.alias_note) == (fails, True), logged.alias_note
    assert len(model_versions.versions(client, "gated")) == 1 and not model_versions.has_name(client, "gate")


def test_a_gate_that_passes_gives_its_figure_though_the_alias_stays(client, builds):
    FinishedRun(client, builds[2.0]).release(name="passed")
    new = FinishedRun(client, builds[3.0]).release(Replaying(1.1), name="passed", fail_if_slower=0.05)
    assert not (new.aliases or new.gate_failed) and "10.0% faster than version 1" in new.alias_note
