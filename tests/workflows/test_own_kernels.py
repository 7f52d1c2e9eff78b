"""Kernels as their authors write them: with arguments, from a notebook, and against their own reference."""

import json

import numpy as np
import pytest

import tvmflow
from tests.support.commands import run_command
from tests.support.site import ROOT
from tests.support.tracked import own_store
from tvmflow import models, user_code
from tvmflow.config.merge import settings_from
from tvmflow.workflows.verify import verify

PROJECT = ROOT / "projects/kernel_sweep"
QUICK = {"trials": 0, "threads": 1}


@pytest.fixture
def client(store_template, tmp_path):
    with own_store(store_template, tmp_path) as client:
        yield client


@pytest.mark.parametrize(
    "given", [["n=4", "shape=(2, 3)", "kind=a,b", "on=true"], "n=4,shape=2,3,kind=a,b, on=True"]
)
def test_arguments_are_literals_or_else_text(given):
    assert settings_from({"model": "a.py:f", "arg": given}).arg == {
        "n": 4,
        "shape": [2, 3],
        "kind": "a,b",
        "on": True,
    }


def test_functions_and_arguments_tell_models_apart(tmp_path):
    (path := tmp_path / "k.py").write_text("def helper(x): pass\ndef first(n=1): pass\ndef second(): first()")

    def info(function, **arg):
        return models.load(settings_from({"model": f"{path}:{function}", "arg": arg})).info

    assert [info(name).name for name in ("first", "second", "helper")] == ["k", "k-second", "k-helper"]
    assert info("first", n=2).call == "first(n=2)" and info("first", n=2).sha256 != info("first", n=3).sha256
    with pytest.raises(tvmflow.InputError, match=r"has no argument 'm'"):
        user_code.call_function(path, "first", {"m": 2})


@pytest.mark.scenario
def test_a_reference_catches_a_wrong_constant_that_the_kernel_itself_would_not(client):
    wrong = {"arg": {"size": 32, "cubic": 0.047415}}
    caught = tvmflow.tune(PROJECT, **wrong, **QUICK)
    assert (caught.exit_status, caught.model_uri) == (1, None)
    (failure,) = caught.failures
    assert "disagrees with your reference function" in failure.cause
    alone = tvmflow.tune(f"{PROJECT}/gelu.py:dense_gelu", **wrong, **QUICK)
    assert alone.verified and any("Only the schedule was checked" in notice for notice in alone.notices)

    right = tvmflow.tune(PROJECT, arg={"size": 32}, trials=6, threads=1)
    assert right.verified and right.hand_schedule.speedup >= 1
    assert client.get_run(right.run_id).data.params["arg.size"] == "32"
    assert verify(right.model_uri).also == ("function",)
    assert "dense_gelu(size=32)" in run_command("runs") and "dense_gelu(size=32)" in run_command("models")

    compared = json.loads(run_command("compare", alone.run_id, right.run_id, "--json"))
    (task,) = compared["tasks"]
    assert task["total_ms"].keys() == {"A", "B"} and "0.0474" in compared["edits"]["B"]


@pytest.mark.scenario
def test_a_sweep_varies_an_argument(client, tmp_path):
    grid = "sweep: {arg: {tile: [4, 8]}}"
    (tmp_path / "project.yaml").write_text(f"model: {PROJECT}/gelu.py:dense_gelu\narg: size=16\n{grid}")
    result = json.loads(run_command("sweep", tmp_path, "--trials", 0, "--json"))
    runs = [client.get_run(arm["median_run_id"]).data.params for arm in result["arms"]]
    assert [(run["arg.size"], run["arg.tile"]) for run in runs] == [("16", "4"), ("16", "8")]


@pytest.mark.scenario
def test_a_notebook_passes_its_function_or_what_that_returns(client):
    from tvm import s_tir, te

    def shifted(size, by=1.0):
        x = te.placeholder((size,), name="x")
        schedule = s_tir.Schedule(
            te.create_prim_func([x, te.compute((size,), lambda i: x[i] + by, name="y")])
        )
        schedule.split(schedule.get_loops(schedule.get_sblock("y"))[0], [None, 4])
        return schedule

    summary = tvmflow.tune(shifted, arg={"size": 8, "by": 2.0}, reference=lambda x, by: x + by, **QUICK)
    assert summary.model_uri == "models:/shifted/1" and summary.hand_schedule
    assert json.loads(run_command("rebuild", "shifted", "--threads", 1, "--json"))["verified"]
    summary = tvmflow.tune(shifted(4), data=np.ones(4, "float32"), **QUICK)
    assert tvmflow.load_model(summary.model_uri)(np.zeros(4, "float32"))["y"].tolist() == [1] * 4
