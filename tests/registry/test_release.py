import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import mlflow.pyfunc
import pytest
from mlflow import MlflowClient

import tvmflow
from tests.registry.releases import FinishedRun, Replaying, give_other_kernels, scale_of
from tests.runtime.libraries import affine, build
from tvmflow.journal.file import read_state
from tvmflow.registry import alias_lock, model_versions, tags


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return build(affine(2.0), tmp_path_factory.mktemp("two"))


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    return build(affine(3.0), tmp_path_factory.mktemp("three"))


@pytest.fixture
def name(request):
    return "".join(filter(str.isalnum, request.node.name))


def champion(client, name):
    current = model_versions.named_by(client, name, "champion")
    return current and current.number


def test_the_first_verified_version_is_champion_and_has_every_address(client, two, name):
    run = FinishedRun(client, two)
    registration = run.release(name=name)
    assert (registration.model_uri, registration.aliases) == (f"models:/{name}/1", ("champion",))
    state = read_state(run.folder.journal)
    assert state.registration == registration
    assert registration.alias_note in state.notices
    version = client.get_model_version(name, "1")
    assert version.run_id == run.run_id
    named = (name, f"{name}@champion", f"models:/{name}@champion", f"models:/{name}/latest")
    for address in (*named, registration.model_uri, version.source, f"runs:/{run.run_id}/model"):
        assert scale_of(address) == 2


def test_a_model_that_failed_its_check_is_not_even_logged(client, two, name):
    run = FinishedRun(client, two, agrees=False)
    assert run.release(name=name) is None
    assert name not in model_versions.names(client)
    assert not client.get_run(run.run_id).outputs.model_outputs


def test_no_register_only_logs(client, two, name):
    registration = FinishedRun(client, two).release(name=name, registers=False)
    assert name not in model_versions.names(client)
    assert scale_of(registration.model_uri) == 2


def test_an_unverified_version_gets_no_alias_but_loads(client, two, name):
    registration = FinishedRun(client, two, agrees=None).release(name=name)
    assert (registration.aliases, registration.verified) == ((), False)
    assert f"tvmflow verify models:/{name}/1" in registration.alias_note
    assert tags.LATENCY not in model_versions.find(client, name, 1).tags
    assert scale_of(registration.model_uri) == 2
    with pytest.raises(tvmflow.InputError, match="no alias @champion"):
        scale_of(name)


@pytest.mark.parametrize(
    "step",
    [
        "log_outputs",
        "log_model_artifacts",
        "finalize_logged_model",
        "set_logged_model_tags",
        "set_registered_model_alias",
        "delete_model_version_tag",
    ],
)
def test_a_release_that_is_repeated_after_a_crash_adds_nothing(client, two, name, step, monkeypatch):
    run = FinishedRun(client, two)
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, step, lambda *_, **__: 1 / 0)
        with pytest.raises(tvmflow.MachineError):
            run.release(name=name)
    assert run.release(name=name) == run.release(name=name)
    [version] = model_versions.versions(client, name)
    assert version.aliases == ("champion",)
    assert tags.CLAIM not in version.tags
    assert len(client.get_run(run.run_id).outputs.model_outputs) == 1
    assert len(client.search_logged_models(["0"], f"source_run_id = '{run.run_id}'")) == 1
    assert scale_of(name) == 2


@pytest.mark.parametrize(
    ("speedup", "spread", "current"), [(0.8, 0.005, 1), (1.01, 0.005, 1), (1.1, 0.2, 1), (1.1, 0.005, 2)]
)
def test_the_same_model_takes_the_alias_only_by_a_clear_win(client, two, name, speedup, spread, current):
    FinishedRun(client, two, milliseconds=9).release(name=name)
    give_other_kernels(client, name)
    FinishedRun(client, two, milliseconds=1).release(Replaying(speedup, spread), name=name)
    assert champion(client, name) == current
    assert tvmflow.load_model(name).address == f"models:/{name}/{current}"


@pytest.mark.parametrize("first_gains", [0.9, 1.1])
def test_being_loaded_first_neither_takes_an_alias_nor_fails_the_gate(client, two, name, first_gains):
    FinishedRun(client, two).release(name=name)
    give_other_kernels(client, name)
    equal = Replaying(first_gains=first_gains)
    assert not FinishedRun(client, two).release(equal, name=name, fail_if_slower=0.03).gate_failed
    assert champion(client, name) == 1


def test_no_timing_lets_the_same_library_take_the_alias(client, two, name):
    FinishedRun(client, two).release(name=name)
    assert (
        "version 1 is the same build"
        in FinishedRun(client, two).release(Replaying(2.0), name=name).alias_note
    )
    assert champion(client, name) == 1


def test_other_weights_stay_behind_however_fast_unless_asked(client, two, three, name):
    FinishedRun(client, two).release(name=name)
    executor = Replaying(5.0)
    note = FinishedRun(client, three, milliseconds=0.1).release(executor, name=name).alias_note
    assert "other weights or another graph" in note
    assert f"tvmflow promote models:/{name}/2" in note
    assert FinishedRun(client, three).release(executor, name=name, alias="staging").aliases == ("staging",)
    assert (scale_of(name), scale_of(f"{name}@staging"), executor.paired_timings) == (2, 3, 0)


def test_seeded_weights_are_said_and_give_way_to_trained_ones(client, two, three, name, caplog):
    FinishedRun(client, two, weights="seeded").release(name=name)
    assert "seeded weights, not trained" in model_versions.find(client, name, 1).description
    for load in (tvmflow.load_model, mlflow.pyfunc.load_model):
        caplog.clear()
        load(f"models:/{name}/1")
        assert "has seeded weights" in caplog.text
    assert FinishedRun(client, three).release(Replaying(0.1), name=name, fail_if_slower=0.05).gate_failed
    assert FinishedRun(client, three).release(Replaying(0.1), name=name).aliases == ("champion",)
    FinishedRun(client, two, weights="seeded").release(Replaying(5.0), name=name)
    assert scale_of(name) == 3


@pytest.mark.parametrize(("speedup", "passes"), [(1 / 1.04, True), (1 / 1.06, False)])
def test_the_gate(client, two, three, name, speedup, passes):
    FinishedRun(client, two).release(name=name)
    registration = FinishedRun(client, three).release(
        Replaying(speedup), name=name, alias="champion", fail_if_slower=0.05
    )
    assert registration.gate_failed is not passes
    assert scale_of(name) == (3 if passes else 2)


def test_a_gate_that_cannot_be_judged_is_shut(client, two, name):
    FinishedRun(client, two, architecture="riscv64").release(name=name)
    registration = FinishedRun(client, two).release(name=name, alias="champion", fail_if_slower=0.05)
    assert registration.gate_failed
    assert "built for riscv64" in registration.alias_note


def test_a_name_loads_the_fastest_build_of_the_champions_weights_that_runs_here(client, two, three, name):
    FinishedRun(client, two, architecture="riscv64", target="riscv").release(name=name)
    FinishedRun(client, three, milliseconds=0.1).release(name=name)
    FinishedRun(client, two, agrees=None).release(name=name)
    with pytest.raises(tvmflow.MachineError, match=f"built for riscv64.*tvmflow rebuild models:/{name}/1"):
        tvmflow.load_model(name)
    for milliseconds, threads in ((3, 1), (2, 2), (4, 3)):
        FinishedRun(client, two, milliseconds=milliseconds, threads=threads).release(name=name)
    assert champion(client, name) == 1
    assert tvmflow.load_model(name).address == f"models:/{name}/5"
    with pytest.raises(tvmflow.MachineError, match="built for riscv64"):
        tvmflow.load_model(f"models:/{name}@champion")


def test_runs_that_end_together_decide_one_after_the_other(client, two, three, name, monkeypatch):
    """The seeded version sees no champion, and stalls before it sets the alias."""
    stalled, second_is_waiting = threading.Event(), threading.Event()
    set_alias, is_deciding = MlflowClient.set_registered_model_alias, alias_lock._is_deciding

    def stalling(self, name, alias, version):
        if version == "1":
            stalled.set()
            assert second_is_waiting.wait(60)
        set_alias(self, name, alias, version)

    def noticing(version):
        if deciding := is_deciding(version):
            second_is_waiting.set()
        return deciding

    monkeypatch.setattr(MlflowClient, "set_registered_model_alias", stalling)
    monkeypatch.setattr(alias_lock, "_is_deciding", noticing)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(FinishedRun(client, two, weights="seeded").release, name=name)
        assert stalled.wait(60)
        FinishedRun(client, three).release(name=name)
        first.result()
    assert champion(client, name) == 2


@pytest.mark.parametrize("change", [{"pid": 2**22 + os.getpid()}, {"host": "elsewhere", "time": 0}])
def test_the_claim_of_a_run_that_died_holds_nobody_up(client, two, name, change):
    FinishedRun(client, two).release(name=name)
    for held, deciding in (({}, True), (change, False)):
        claim = json.loads(alias_lock.claim()[tags.CLAIM]) | held
        client.set_model_version_tag(name, "1", tags.CLAIM, json.dumps(claim))
        assert alias_lock._is_deciding(model_versions.find(client, name, 1)) is deciding


@pytest.mark.parametrize(
    "wanted", ["my net.v2", "it's", "=1+1", "50%", "模型", "../x", "a@b?c#d", "</script><b>"]
)
def test_any_name_makes_an_address_that_loads(client, two, wanted):
    registration = FinishedRun(client, two).release(name=wanted)
    assert scale_of(registration.model_uri) == scale_of(registration.name) == 2
    assert "/" not in registration.name


def test_unknown_addresses(client, two):
    FinishedRun(client, two).release(name="detector")
    for address, words in {
        "detecter": "Did you mean 'detector'",
        "models:/detector/7": "no version 7. Its versions: 1 @champion",
        "detector@staging": "no alias @staging",
        "models:/m-" + "0" * 32: "no model m-0",
        "runs:/nothing/model": "no run nothing",
        "/no/such/folder": "no model's address or folder",
    }.items():
        with pytest.raises(tvmflow.InputError, match=words):
            tvmflow.load_model(address)


def test_a_version_says_how_to_load_it_and_whether_its_library_is_new(client, two, three, name):
    runs = [FinishedRun(client, built) for built in (two, three, two)]
    for run in runs:
        run.release(name=name)
    twins = [
        [text for text in read_state(run.folder.journal).notices if "same library" in text] for run in runs
    ]
    assert [len(found) for found in twins] == [0, 0, 1] and "as version 1," in twins[2][0]
    line = client.get_model_version(name, "2").description.splitlines()[-1].strip()
    assert line == f"mlflow.pyfunc.load_model('models:/{name}/2')"
