"""A store whose tags, files, runs or models someone has edited, copied or deleted."""

import json
import shutil
import socket
import time
from pathlib import Path

import pytest

import tvmflow
from tests.runtime.libraries import affine, build
from tests.support.commands import run_command
from tests.support.tracked import own_store
from tests.workflows.releases import FinishedRun, Replaying, scale_of
from tvmflow.tracking import registry, registry_turns
from tvmflow.tracking import registry_tags as tags
from tvmflow.tracking.registry_download import locate


@pytest.fixture(scope="module")
def client(store_template, tmp_path_factory):
    with own_store(store_template, tmp_path_factory.mktemp("store")) as client:
        yield client


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(affine(), tmp_path_factory.mktemp("affine"))


def test_a_claim_that_no_run_wrote_holds_nobody_up(client, built):
    FinishedRun(client, built).release(name="claimed")
    live = {"host": socket.gethostname(), "pid": 1, "time": time.time()}
    edits = [live | change for change in ({"pid": "me"}, {"pid": 2**70}, {"time": None}, {"time": 1e18})]
    for claim in (*map(json.dumps, edits), "", "[]", "null", "{}", "done"):
        client.set_model_version_tag("claimed", "1", tags.CLAIM, claim)
        assert not registry_turns._is_deciding(registry.find(client, "claimed", 1)), claim
    assert FinishedRun(client, built).release(Replaying(2.0), name="claimed").aliases == ("champion",)


def test_edited_tags_stop_neither_loading_nor_listing_nor_a_release(client, built):
    FinishedRun(client, built).release(name="edited")
    sound = client.get_model_version("edited", "1").tags
    wrong_type = json.dumps(json.loads(sound[tags.NEEDS]) | {"cpu_features": 7})
    edits = [(tags.NEEDS, value) for value in ("avx2", "[1]", "{}", wrong_type, None)]
    edits += [(tags.LATENCY, "1.5 ms"), (tags.LATENCY, "nan"), (tags.FORMAT, "two")]
    edits += [(key, None) for key in (tags.IDENTITY, tags.TARGET, tags.STATE)]
    for key, value in edits:
        if value is None:
            client.delete_model_version_tag("edited", "1", key)
        else:
            client.set_model_version_tag("edited", "1", key, value)
        assert locate("edited", any_build=True).uri == "models:/edited/1", (key, value)
        row = run_command("models", "edited").splitlines()[1].split()
        assert (row[3], row[-1], "n/a" in row) == (sound[tags.TARGET], "yes", key == tags.LATENCY)
        client.set_model_version_tag("edited", "1", key, sound[key])
    client.set_model_version_tag("edited", "1", tags.NEEDS, "avx2")
    assert scale_of("edited") == 2
    assert FinishedRun(client, built).release(Replaying(2.0), name="edited").aliases == ("champion",)


def test_a_version_whose_files_are_gone_is_not_promoted_listed_as_running_or_chosen(client, built):
    FinishedRun(client, built, milliseconds=9).release(name="lost")
    FinishedRun(client, built, milliseconds=1, threads=1).release(name="lost")
    assert tvmflow.load_model("lost").address == "models:/lost/2"
    folder = Path(locate("models:/lost/2").location)
    (library,) = folder.glob("compiled/*.so")
    for lose, words in ((library.unlink, library.name), (lambda: shutil.rmtree(folder), "files are gone")):
        lose()
        assert words in run_command("promote", "models:/lost/2", status=3)
        assert registry.holder(client, "lost", "champion").number == 1
        rows = json.loads(run_command("models", "lost", "--json"))
        assert [row["runs_here"] for row in rows] == [True, False]
        assert words in run_command("models", "lost").partition("models:/lost/2 can't run")[2]
        assert tvmflow.load_model("lost").address == "models:/lost/1"
