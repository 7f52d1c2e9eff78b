"""A store whose tags, files, runs or models someone has edited, copied or deleted."""

import contextlib
import json
import os
import shutil
import socket
import time
from pathlib import Path

import mlflow
import pytest

import tvmflow
from tests.registry.releases import FinishedRun, Replaying, give_other_kernels, scale_of
from tests.runtime.libraries import affine, build
from tests.support.commands import run_command
from tests.support.synthetic_run import SyntheticRun
from tests.support.tracked import open_run, own_store, track
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.folder import RunFolder
from tvmflow.registry import alias_lock, flavor, model_versions, tags
from tvmflow.registry.download import locate
from tvmflow.tracking import store
from tvmflow.tracking.background_sync import catch_up
from tvmflow.workflows.preflight import readiness


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(affine(), tmp_path_factory.mktemp("affine"))


def test_a_claim_that_no_run_wrote_holds_nobody_up(client, built):
    FinishedRun(client, built).release(name="claimed")
    give_other_kernels(client, "claimed")
    live = {"host": socket.gethostname(), "pid": 1, "time": time.time()}
    edits = [live | change for change in ({"pid": "me"}, {"pid": 2**70}, {"time": None}, {"time": 1e18})]
    for claim in (*map(json.dumps, edits), "", "[]", "null", "{}", "done"):
        client.set_model_version_tag("claimed", "1", tags.CLAIM, claim)
        assert not alias_lock._is_deciding(model_versions.find(client, "claimed", 1)), claim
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
    assert "version 1 is the same build" in FinishedRun(client, built).release(name="edited").alias_note


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [(tags.NEEDS, '{"needs_version": 3}', "its needs in version 3"), (tags.FORMAT, "3", "in format 3")],
)
def test_a_version_of_a_later_release_is_passed_over_with_the_reason(client, built, key, value, words):
    FinishedRun(client, built, milliseconds=9).release(name=key)
    FinishedRun(client, built, milliseconds=1, threads=1).release(name=key)
    needs = json.loads(client.get_model_version(key, "1").tags[tags.NEEDS])
    assert needs.pop("needs_version") == 1
    client.set_model_version_tag(key, "1", tags.NEEDS, json.dumps(needs))  # As the first release wrote it.
    client.set_model_version_tag(key, "2", key, value)
    assert tvmflow.load_model(key).address == f"models:/{key}/1"
    assert [row["runs_here"] for row in json.loads(run_command("models", key, "--json"))] == [True, False]
    reason = model_versions.find(client, key, 2).mismatch()
    assert words in reason and "upgrade tvmflow" in reason


def test_a_version_whose_files_are_gone_is_not_promoted_listed_as_running_or_chosen(client, built):
    FinishedRun(client, built, milliseconds=9).release(name="lost")
    FinishedRun(client, built, milliseconds=1, threads=1).release(name="lost")
    assert tvmflow.load_model("lost").address == "models:/lost/2"
    folder = Path(locate("models:/lost/2").location)
    (library,) = folder.glob("compiled/*.so")
    for lose, words in ((library.unlink, library.name), (lambda: shutil.rmtree(folder), "files are gone")):
        lose()
        assert words in run_command("promote", "models:/lost/2", status=3)
        assert model_versions.named_by(client, "lost", "champion").number == 1
        rows = json.loads(run_command("models", "lost", "--json"))
        assert [row["runs_here"] for row in rows] == [True, False]
        assert words in run_command("models", "lost").partition("models:/lost/2 can't run")[2]
        assert tvmflow.load_model("lost").address == "models:/lost/1"


def test_a_logged_models_address_means_its_own_version_and_never_a_copy(client, built):
    FinishedRun(client, built).release(name="original")
    address = client.get_model_version("original", "1").source
    for name in ("a copy", "the copy"):
        client.copy_model_version("models:/original/1", name)
    assert locate(address).uri == "models:/original/1"
    client.delete_model_version("original", "1")
    assert (locate(address).uri, scale_of(address)) == (address, 2)


def ended(client, built, **settings):
    run = FinishedRun(client, built, milliseconds=12.5)
    run.release(**settings)
    with Journal(run.folder.journal) as journal:
        journal.append(events.RunEnded(exit_status=0))
    return run


@pytest.mark.parametrize("registers", [True, False])
def test_a_logged_model_shows_its_runs_results_which_the_run_has_once(client, built, registers):
    run = ended(client, built, name="measured", registers=registers)
    for _ in range(2):
        catch_up(run.run_id, run.folder)
    (output,) = client.get_run(run.run_id).outputs.model_outputs
    shown = sorted((metric.key, metric.value) for metric in client.get_logged_model(output.model_id).metrics)
    assert shown == [("latency_ms", 12.5), ("reference_latency_ms", 1000)]
    assert len(client.get_metric_history(run.run_id, "latency_ms")) == 1


def test_sync_tells_of_a_version_as_it_is_now(client, built):
    run = ended(client, built, name="synced")
    assert "is now @champion" in run_command("sync", run.run_id)
    client.delete_registered_model_alias("synced", "champion")
    said = run_command("sync", run.run_id)
    assert "@champion" not in said and "Version 1 holds no alias" in said
    client.delete_model_version("synced", "1")
    said = run_command("sync", run.run_id)
    assert "@champion" not in said and "Load:" not in said and "models:/synced/1 has been deleted" in said


def test_a_deleted_run_is_named_and_read_from_what_is_left(client):
    gone, other = (track(SyntheticRun(tasks=1, trials=2)) for _ in range(2))
    client.create_registered_model("orphan")
    client.create_model_version("orphan", f"runs:/{gone}/model", gone)
    client.delete_run(gone)
    for command in ("sync", "resume"):
        assert f"mlflow runs restore --run-id {gone}" in run_command(command, gone, status=2)
    with pytest.raises(tvmflow.MachineError, match=f"mlflow runs restore --run-id {gone}"):
        catch_up(gone, RunFolder.of(gone))

    collect_garbage("--run-ids", gone)
    for reference in (gone, "orphan/1"):
        assert "Wrote" in run_command("report", reference)
        assert "not in the store" in run_command("compare", reference, other)
        assert "`mlflow gc` has removed it" in run_command("sync", reference, status=2)
    shutil.rmtree(RunFolder.of(gone).root)
    for arguments in (["report", "orphan/1"], ["compare", "orphan/1", other]):
        assert f"The run {gone} has been deleted" in run_command(*arguments, status=2)


def collect_garbage(*arguments):
    from mlflow.cli import gc

    gc.main(["--backend-store-uri", mlflow.get_tracking_uri(), *arguments], standalone_mode=False)


def test_a_version_outlives_its_logged_model(client, built, monkeypatch):
    monkeypatch.setattr(
        "tvmflow.workflows.verify.LocalExecutor", lambda **_: contextlib.nullcontext(Replaying())
    )
    run = FinishedRun(client, built, agrees=None)
    run.release(name="outlives")
    address = client.get_model_version("outlives", "1").source
    model_id = address.removeprefix("models:/")
    client.delete_logged_model(model_id)
    for gone in (address, f"runs:/{run.run_id}/model"):
        with pytest.raises(tvmflow.InputError, match=f"{model_id} has been deleted.*models:/outlives/1"):
            tvmflow.load_model(gone)
    run_command("verify", "models:/outlives/1")
    client._tracking_client.store._hard_delete_logged_model(model_id)  # As an older `mlflow gc` does.
    run_command("verify", "models:/outlives/1")
    assert scale_of("outlives") == 2


def test_runs_go_elsewhere_once_the_default_experiment_is_deleted(store_template, tmp_path, monkeypatch):
    with own_store(store_template, tmp_path) as client:
        old = track(SyntheticRun(tasks=1, trials=2))
        client.delete_experiment("0")
        assert "mlflow experiments restore --experiment-id 0" in run_command("sync", old, status=2)
        assert "No tuning runs" in run_command("runs")
        assert "Default experiment is deleted" in readiness.require_for_new_run(None, "net")[0]
        run = client.get_run(open_run(SyntheticRun()))
        assert client.get_experiment(run.info.experiment_id).name == "tvmflow"
        monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "77")
        with pytest.raises(tvmflow.InputError, match="experiment 77, which this store doesn't have"):
            open_run(SyntheticRun())


def test_whatever_else_is_missing_is_not_called_an_outage(client):
    with (
        pytest.raises(tvmflow.MachineError, match=r"lacks something.*RUN_THAT_IS_GONE"),
        store.reaching_store(),
    ):
        client.get_run("RUN_THAT_IS_GONE")


def test_a_fault_on_this_machine_is_not_blamed_on_the_store(client, built, monkeypatch):
    monkeypatch.setattr(flavor, "copy_runtime", os.listdir)  # Of a folder that doesn't exist yet.
    with pytest.raises(FileNotFoundError):
        FinishedRun(client, built).release()
