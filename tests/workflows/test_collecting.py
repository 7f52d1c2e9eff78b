"""`tvmflow gc`."""

import json
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

import tvmflow
from tests.registry.releases import FinishedRun, scale_of
from tests.runtime.libraries import affine, build
from tests.support.commands import run_command
from tests.support.tracked import own_store
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.registry import model_versions
from tvmflow.workflows.collecting import collect


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    return {scale: build(affine(scale), tmp_path_factory.mktemp("affine")) for scale in (2.0, 3.0)}


@pytest.fixture
def client(store_template, tmp_path):
    with own_store(store_template, tmp_path) as client:
        yield client


def ended(client, built, status=0, synced=True, needs=(), **settings):
    run = FinishedRun(client, built, **dict(needs))
    run.release(name="net", **settings)
    with Journal(run.folder.journal) as journal:
        journal.append(events.RunEnded(exit_status=status))
    client.set_terminated(run.run_id)
    if synced:
        run.folder.synced.touch()
    return run


def files_in(folder):
    return {
        path: path.stat().st_size for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"
    }


def numbers(client):
    return [version.number for version in model_versions.versions(client, "net")]


def test_only_copies_go_by_default_and_only_with_yes(client, builds, tmp_path):
    done, unsynced, waiting, resumed = (
        ended(client, builds[2.0], **how) for how in ({}, {"synced": False}, {"status": 3}, {})
    )
    with Journal(resumed.folder.journal):
        run_command("gc")  # It makes lock files.
        before = files_in(tmp_path)
        planned = json.loads(run_command("gc", "--json"))
        assert files_in(tmp_path) == before
        freed = json.loads(run_command("gc", "--yes", "--json"))
    gone = before.keys() - files_in(tmp_path).keys()
    assert {path.parent for path in gone} == {done.folder.compiled}
    assert planned["freed_bytes"] == freed["freed_bytes"] == sum(map(before.get, gone))
    assert (
        unsynced.folder.compiled.exists()
        and waiting.folder.compiled.exists()
        and numbers(client) == [1, 2, 3, 4]
    )


def test_what_an_alias_relies_on_stays_unless_it_is_named(client, builds):
    for scale, alias in ((2.0, "champion"), (2.0, "champion"), (3.0, "champion"), (3.0, None)):
        ended(client, builds[scale], alias=alias)
    ended(client, builds[3.0], needs={"agrees": None, "target": "other", "target_name": "board"})
    ended(client, builds[2.0], synced=False)
    ended(client, builds[2.0])
    client.copy_model_version("models:/net/7", "copied")
    client.set_registered_model_alias("copied", "live", "1")
    logged = ended(client, builds[2.0], register=False)

    assert not collect(["net"], "1d", frees=True).removed
    found = collect(["net"], None, frees=True)
    assert (sorted(found.removed), numbers(client)) == (["models:/net/1", "models:/net/4"], [2, 3, 5, 6, 7])
    reasons = {2: "a rollback", 3: "net@champion", 5: "on board", 6: "synced", 7: "copied@live"}
    assert all(words in found.kept[f"models:/net/{number}"] for number, words in reasons.items())
    assert (scale_of("net"), scale_of("models:/copied@live"), scale_of(f"runs:/{logged.run_id}/model")) == (
        3,
        2,
        2,
    )
    assert len(collect([], "0s", frees=True).removed) == 1
    assert "Kept models:/net/3: it is net@champion" in run_command(
        "gc", "--yes", "--model", "net/3", "--model", "net/2"
    )
    assert numbers(client) == [3, 5, 6, 7]
    assert "with its unit" in run_command("gc", "--older-than", "30", status=2)


@pytest.mark.parametrize(
    ("owner", "step"),
    [
        (MlflowClient, "delete_model_version"),
        (LocalArtifactRepository, "delete_artifacts"),
        (MlflowClient, "delete_logged_model"),
    ],
)
def test_an_interrupted_gc_breaks_no_version_and_the_next_finishes_it(client, builds, tmp_path, owner, step):
    def interrupted(*arguments):
        real(*arguments)
        raise KeyboardInterrupt

    for scale in (2.0, 3.0):
        ended(client, builds[scale])
    folder, real = Path(client.get_model_version_download_uri("net", "2")), getattr(owner, step)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, interrupted)
        collect(["net/2"], None, frees=True)
    assert (numbers(client), scale_of("net")) == ([1], 2)
    run_command("gc", "--yes")
    assert [path.name for path in folder.iterdir()] == ["records"]
    with pytest.raises(tvmflow.InputError, match="has no version 2"):
        scale_of("models:/net/2")
