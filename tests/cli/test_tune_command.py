"""The main job from end to end, with real workers, TVM and MLflow."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import typer

from tests.support.site import ROOT, Site
from tvmflow.cli import main
from tvmflow.cli.entry import build_app
from tvmflow.config.settings import Settings


@pytest.fixture
def site(tmp_path, store_template):
    return Site(tmp_path, store_template)


def predict_elsewhere(site, model_uri):
    """Load the model as the summary says to, in another process and folder."""
    folder = site.folder / "elsewhere"
    folder.mkdir()
    np.save(folder / "image.npy", site.image)
    program = (
        f"import mlflow, numpy; mlflow.set_tracking_uri({site.store!r})\n"
        f"outputs = mlflow.pyfunc.load_model({model_uri!r}).predict({{'image': numpy.load('image.npy')}})\n"
        "numpy.save('features.npy', outputs['features'])"
    )
    subprocess.run([sys.executable, "-c", program], cwd=folder, check=True)
    return np.load(folder / "features.npy")


def test_a_small_model_is_tuned_tracked_verified_and_registered(site):
    ran = site.run("tune", "my net.onnx", "--trials", 3, "--name", "net", "--json")
    assert ran.returncode == 0, ran.stderr
    summary = json.loads(ran.stdout)
    assert (summary["model_uri"], summary["verified"]) == ("models:/net/1", True)
    assert summary["trials"] == {"total": 3, "valid": 3, "failed": 0}
    assert summary["tasks"]["ok"] == summary["tasks"]["total"] > 0

    (run,) = site.runs()
    assert (run.info.run_id, run.info.status) == (summary["run_id"], "FINISHED")
    assert run.data.metrics["latency_ms"] == pytest.approx(summary["latency_ms"])
    assert set(run.data.params) >= set(Settings(model="any").model_dump(by_alias=True))
    np.testing.assert_allclose(predict_elsewhere(site, "models:/net/1"), site.features, atol=1e-4)

    assert f"/runs/{run.info.run_id}" in ran.stderr
    assert "mlflow.pyfunc.load_model('models:/net/1')" in ran.stderr
    assert "Traceback" not in ran.stderr
    assert "\x1b" not in ran.stderr
    assert not [*site.home.glob("runs/*/scratch"), *site.home.glob("temporary/*/")]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["missing.onnx"], "missing.onnx doesn't exist"),
        (["notes.onnx"], "notes.onnx.*ONNX"),
        (["segnett"], "Did you mean 'segnet'"),
        (["segnet", "--trails", "5"], "No such option.*--trails"),
        (["segnet", "--time", "soon"], "--time must be a duration"),
        (["segnet", "--input", "input=1x3x48x48"], "Did you mean 'input0'"),
        (["segnet", "--target", "{llvm"], "target"),
        (["segnet", "--target", "x86-64-v3", "--target=native"], "--target is given twice"),
        (["segnet", "--reuse", "--no-reuse"], "--reuse or --no-reuse is given twice"),
        (["segnet", "--input", '{"input0": [1], "input0": [2]}'], "--input gives 'input0' twice"),
        (["segnett", "--seed", "1", "--seed", "1"], "Did you mean 'segnet'"),
        (["segnet", "--remedies", "missing.py:cures"], "missing.py"),
    ],
)
def test_bad_input_gives_status_2_one_message_and_no_run(arguments, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    monkeypatch.setenv("MLFLOW_LOGGING_LEVEL", "ERROR")
    (tmp_path / "notes.onnx").write_text("These are my notes.")
    with pytest.raises(SystemExit) as ending:
        main(["tune", *arguments, "--json"])
    printed = capsys.readouterr()
    assert (ending.value.code, printed.out) == (2, "")
    (message,) = re.findall("^Error: .*", printed.err, re.MULTILINE)
    assert re.search(said, message)
    assert "Traceback" not in printed.err
    assert not (tmp_path / "mlflow.db").exists()


def test_no_command_drops_a_repeated_option(capsys):
    for name, command in typer.main.get_command(build_app()).commands.items():
        for option in command.params:
            if option.param_type_name == "option" and not (option.is_flag or option.multiple):
                with pytest.raises(SystemExit) as ending:
                    main([name, option.opts[0], "1", option.opts[0], "2"])
                assert ending.value.code == 2
                assert f"{option.opts[0]} is given twice" in capsys.readouterr().err


def test_debug_shows_the_traceback(capsys):
    with pytest.raises(SystemExit) as ending:
        main(["tune", "segnet", "--time", "soon", "--debug"])
    assert ending.value.code == 2
    assert "Traceback" in capsys.readouterr().err


def mlflow_run(site, **parameters):
    given = [part for name, value in parameters.items() for part in ("-P", f"{name}={value}")]
    return site.run(
        "run", ROOT, "--env-manager", "local", *given, module="mlflow", variables={"PYTHONPATH": ""}
    )


@pytest.mark.scenario
def test_mlflow_run_tunes_the_callers_file_into_the_run_that_it_made(site):
    ran = mlflow_run(
        site, model="my net.onnx", trials=0, input="image=[1, 8, 16, 16]", reuse="false", json="true"
    )
    assert ran.returncode == 0, ran.stderr
    summary = json.loads(ran.stdout)
    (run,) = site.runs()
    assert (run.info.run_id, run.info.status, summary["verified"]) == (summary["run_id"], "FINISHED", True)
    assert (run.data.params["trials"], run.data.params["space"]) == ("0", "auto")
    assert site.client.get_model_version("my net", "1").run_id == run.info.run_id


@pytest.mark.scenario
def test_mlflow_run_with_an_unknown_parameter_leaves_a_failed_run_that_says_why(site):
    ran = mlflow_run(site, model="segnet", trails=5)
    assert ran.returncode != 0
    assert "Did you mean 'trials'?" in ran.stderr
    (run,) = site.runs()
    assert run.info.status == "FAILED"
    assert "trails" in run.data.tags["mlflow.note.content"]


@pytest.mark.scenario
def test_a_plain_script_tunes_and_loads(site):
    (site.folder / "script.py").write_text(
        "import numpy, tvmflow\n"
        "result = tvmflow.tune('my net.onnx', trials=0, register=False, input={'image': (1, 8, 16, 16)})\n"
        "assert result.verified and result.exit_status == 0\n"
        "outputs = tvmflow.load_model(result.model_uri)({'image': numpy.load('image.npy')})\n"
        "numpy.save('features.npy', outputs['features'])\n"
    )
    np.save(site.folder / "image.npy", site.image)
    ran = site.run(module="script")
    assert ran.returncode == 0, ran.stderr
    np.testing.assert_allclose(np.load(site.folder / "features.npy"), site.features, atol=1e-4)
    assert not site.client.search_registered_models()
