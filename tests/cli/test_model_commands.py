import contextlib
import json
import subprocess
import sys
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import onnx
import pytest

import tvmflow
from tests.registry.releases import INPUTS, FinishedRun, Replaying, scale_of
from tests.runtime.libraries import affine, build
from tvmflow.cli import main
from tvmflow.registry import model_versions
from tvmflow.registry.download import locate


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(affine(), tmp_path_factory.mktemp("affine"))


@pytest.fixture
def command(capsys, monkeypatch):
    monkeypatch.setattr(
        "tvmflow.workflows.verify.LocalExecutor", lambda **_: contextlib.nullcontext(Replaying())
    )

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.out or printed.err

    return run


def test_models_lists_target_latency_and_state(client, built, command):
    FinishedRun(client, built, milliseconds=12.5).release(name="listed")
    FinishedRun(client, built, agrees=None, architecture="riscv64", target_name="sifive").release(
        name="listed"
    )
    client.create_model_version("listed", str(built.folder))
    _, first, second, _, _, moved = (line.split() for line in command("models", "listed").splitlines())
    assert (moved[0], moved[3:5], moved[-5:]) == (
        "listed@champion",
        ["-", "1"],
        ["no", "version", "had", "that", "alias"],
    )
    assert first[:7] == ["listed", "1", "champion", built.environment.target_name, "12.5", "ms", "verified"]
    assert (second[3:6], first[-1], second[-1]) == (["sifive", "n/a", "unverified"], "yes", "no")
    assert [row["latency_ms"] for row in json.loads(command("models", "listed", "--json"))] == [12.5, None]


def test_verify_marks_a_version_and_gives_it_the_free_alias(client, built, command):
    FinishedRun(client, built, agrees=None).release(name="checked")
    before = model_versions.find(client, "checked", 1).description
    client.update_model_version("checked", "1", f"For the gate camera.\n\n{before}")
    assert "unverified" in command("promote", "models:/checked/1", status=2)
    result = json.loads(command("verify", "models:/checked/1", "--json"))
    assert (result["verified"], result["reference"]) == (True, "onnxruntime")
    version = model_versions.find(client, "checked", 1)
    assert (version.state, version.aliases, version.latency_ms) == (
        "verified",
        ("champion",),
        result["latency_ms"],
    )
    assert version.description.startswith("For the gate camera.")
    assert "Unverified" not in version.description


def spoil(address):
    onnx.save(affine(scale=5.0), Path(locate(address).location, "source", "source.onnx"))


@pytest.mark.scenario
def test_a_version_that_fails_verify_loses_its_aliases_and_loads_no_more(client, built, command, tmp_path):
    run = FinishedRun(client, built)
    run.release(name="wrong", alias="staging")
    spoil("wrong")
    said = command("verify", "wrong", status=1)
    assert "DISAGREES" in said and "@champion was removed" in said and "@staging was removed" in said
    version = model_versions.find(client, "wrong", 1)
    assert (version.state, version.latency_ms, version.aliases) == ("failed", None, ())
    assert "failed its check" in command("promote", "wrong/1", "--unverified", status=2)
    for address in (version.uri, version.source, f"runs:/{run.run_id}/model", locate(version.uri).location):
        assert "failed its check" in command("export", address, tmp_path / "out", status=3)
        for load in (tvmflow.load_model, mlflow.pyfunc.load_model):
            with pytest.raises(Exception, match="failed its check"):
                load(address)
    assert not (tmp_path / "out").exists()

    onnx.save(affine(), Path(locate(version.uri).location, "source", "source.onnx"))
    command("verify", version.uri)
    assert scale_of("wrong") == 2


@pytest.mark.scenario
def test_a_failed_versions_aliases_go_to_a_build_of_the_same_model(client, built, command, tmp_path):
    FinishedRun(client, built, milliseconds=5).release(name="heirs")
    FinishedRun(client, build(affine(3.0), tmp_path), milliseconds=1).release(name="heirs")
    FinishedRun(client, built, milliseconds=1).release(name="heirs", precision="float16")
    FinishedRun(client, built, milliseconds=1, agrees=None).release(name="heirs")
    FinishedRun(client, built, milliseconds=2, target="another").release(name="heirs")
    for milliseconds in (6, 7):
        FinishedRun(client, built, milliseconds=milliseconds).release(name="heirs")
    spoil("models:/heirs/1")
    assert "@champion moved to version 6" in command("verify", "models:/heirs/1", status=1)
    assert model_versions.find(client, "heirs", "@champion").number == 6


def test_a_version_that_only_its_tag_calls_failed_is_refused(client, built, command, tmp_path):
    """As the first release marked it."""
    FinishedRun(client, built).release(name="tagged")
    client.set_model_version_tag("tagged", "1", "tvmflow.state", "failed")
    assert "failed its check" in command("export", "models:/tagged@champion", tmp_path / "out", status=3)
    with pytest.raises(tvmflow.MachineError, match="failed its check"):
        scale_of("models:/tagged@champion")


def test_verify_refuses_another_machines_model(client, built, command):
    FinishedRun(client, built, agrees=None, architecture="riscv64").release(name="foreign")
    assert "built for riscv64" in command("verify", "models:/foreign/1", status=3)
    assert model_versions.find(client, "foreign", 1).state == "unverified"


def test_promote(client, built, command, tmp_path):
    FinishedRun(client, built).release(name="promoted")
    FinishedRun(client, build(affine(3.0), tmp_path)).release(name="promoted")
    assert "is now version 2; it was version 1" in command("promote", "models:/promoted/2")
    assert scale_of("promoted") == 3
    assert "--alias can't be 'v1'" in command("promote", "models:/promoted/1", "--alias", "v1", status=2)
    command("verify", "models:/promoted/1")
    assert scale_of("promoted") == 3


def test_the_exported_example_needs_only_tvm(client, built, command, tmp_path):
    FinishedRun(client, built).release(name="exported")
    folder = tmp_path / "new folder"
    command("export", "exported", folder)
    assert "exists already" in command("export", "exported", folder, status=2)
    np.savez(tmp_path / "in.npz", **INPUTS)
    blocked = "import runpy, sys; sys.modules.update(tvmflow=None, mlflow=None); del sys.argv[0]"
    script = f"{blocked}; runpy.run_path(sys.argv[0], run_name='__main__')"
    subprocess.run(
        [sys.executable, "-c", script, folder / "example.py", "in.npz", "out.npz"], cwd=tmp_path, check=True
    )
    assert np.load(tmp_path / "out.npz")["y"][0, 0] == scale_of(folder) == 2

    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"architecture": "riscv64"}))
    refused = subprocess.run([sys.executable, folder / "example.py"], capture_output=True, text=True)
    assert (refused.returncode, "built for riscv64" in refused.stderr) == (1, True)


def test_a_model_of_another_flavor_is_told_apart(client, command, tmp_path):
    (tmp_path / "MLmodel").write_text("flavors: {onnx: {}}")
    for arguments in (["verify", tmp_path], ["rebuild", tmp_path], ["export", tmp_path, tmp_path / "out"]):
        assert "isn't a model that tvmflow compiled" in command(*arguments, status=2)
