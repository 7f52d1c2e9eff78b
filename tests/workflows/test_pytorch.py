"""PyTorch models, through PyTorch's own exporter. Only the scenarios need PyTorch."""

import importlib.util
import pickle
import zipfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

import tvmflow
from tests.support.tracked import own_store
from tvmflow import models
from tvmflow.config.settings import Settings
from tvmflow.registry import model_versions
from tvmflow.workflows.verify import verify

QUICK = {"trials": 0, "threads": 1}
SOURCE = """
import torch

class Net(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer, self.drop = torch.nn.Linear(4, width), torch.nn.Dropout()

    def forward(self, x, mask):
        y = self.drop(self.layer(x)) * mask[..., None]
        return (y + 1 if {wrong} and torch.compiler.is_exporting() else y), y.sum(1)

def build(width=3):
    return Net(width), (torch.randn(1, 5, 4), torch.ones(1, 5))
"""


@pytest.fixture
def client(store_template, tmp_path):
    with own_store(store_template, tmp_path) as client:
        yield client


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class Marks:
    """Unpickling it leaves a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_without_the_extra_the_message_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "net.py").write_text(SOURCE.format(wrong=False))
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(tvmflow.InputError, match=r"needs torch and onnxscript.*\[torch\]"):
        models.load(Settings(model=f"{tmp_path}/net.py:build"))


@pytest.mark.parametrize("name", ["net.pt", "net.pt2", "logged"])
def test_a_pickle_that_only_a_path_names_is_refused(name, tmp_path):
    path = file = tmp_path / name
    if name == "logged":
        (path / "data").mkdir(parents=True)
        (path / "MLmodel").write_text("flavors: {pytorch: {}}")
        file = path / "data/model.pth"
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(Marks(tmp_path / "ran")))
    with pytest.raises(tvmflow.InputError, match="pickle"):
        models.load(Settings(model=str(path)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.scenario
def test_a_pt2_file_is_loaded_but_no_pickle_inside_it(torch, tmp_path):
    torch.export.save(
        torch.export.export(torch.nn.Linear(4, 2), (torch.ones(3, 4),)), path := tmp_path / "net.pt2"
    )
    assert models.load(Settings(model=str(path))).info.outputs[0].shape == (3, 2)
    torch.save(Marks(tmp_path / "ran"), tmp_path / "inputs.pt")
    with zipfile.ZipFile(path) as original, zipfile.ZipFile(other := tmp_path / "other.pt2", "w") as archive:
        for name in original.namelist():
            is_inputs = "sample_inputs" in name
            archive.writestr(
                name, (tmp_path / "inputs.pt").read_bytes() if is_inputs else original.read(name)
            )
    with pytest.raises(tvmflow.InputError, match="can't load"):
        models.load(Settings(model=str(other)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.scenario
def test_a_function_gives_the_module_and_pytorch_has_the_last_word(torch, client):
    Path("net.py").write_text(SOURCE.format(wrong=False))
    summary = tvmflow.tune("net.py:build", arg="width=6", axis="x:1=1..7", **QUICK)
    inputs = {"x": np.ones((2, 3, 4), "float32"), "mask": np.ones((2, 3), "float32")}
    assert [y.shape for y in tvmflow.load_model(summary.model_uri)(inputs).values()] == [(2, 3, 6), (2, 6)]
    assert "Verified against PyTorch and ONNX Runtime" in model_versions.find(client, "net", 1).description
    Path("net.py").write_text(SOURCE.format(wrong=True))
    assert verify("net").verified
    assert "disagrees with PyTorch" in tvmflow.tune("net.py:build", **QUICK).failures[0].cause


@pytest.mark.scenario
def test_a_module_is_tuned_as_it_is_and_left_in_its_mode(torch, client):
    module, x = (
        torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 2)),
        torch.rand(2, 4),
    )
    summary = tvmflow.tune(module, data=x, **QUICK)
    assert module.training and summary.model_uri == "models:/Sequential/1"
    found = tvmflow.load_model(summary.model_uri)(x.numpy())["output"]
    np.testing.assert_allclose(found, module.eval()(x).detach(), atol=1e-5)


@pytest.mark.scenario
@pytest.mark.parametrize("saved_as", ["pt2", "pickle"])
def test_a_trained_and_logged_model_evaluates_the_same(saved_as, torch, client):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((50, 3), "float32"), columns=list("abc"))
    target = frame.a - 2 * frame.b
    module = torch.nn.Sequential(
        torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1), torch.nn.Flatten(0)
    )
    optimiser = torch.optim.Adam(module.parameters(), 0.05)
    for _ in range(50):
        optimiser.zero_grad()
        ((module(torch.tensor(frame.to_numpy())) - torch.tensor(target.to_numpy())) ** 2).mean().backward()
        optimiser.step()
    example = frame[:5].to_numpy() if saved_as == "pt2" else frame[:5]
    with mlflow.start_run(experiment_id="0") as training:
        logged = mlflow.pytorch.log_model(
            module, name="net", input_example=example, pip_requirements=[], serialization_format=saved_as
        )
    summary = tvmflow.tune(logged.model_uri, signature="source", name="fast", **QUICK)
    assert model_versions.find(client, "fast", 1).tags["tvmflow.training_run_id"] == training.info.run_id
    data = {"data": frame.to_numpy(), "targets": target.to_numpy()}
    data = data if saved_as == "pt2" else {"data": frame.assign(y=target), "targets": "y"}

    def metrics(uri):
        with mlflow.start_run(experiment_id="0"):
            return mlflow.models.evaluate(uri, **data, model_type="regressor").metrics

    assert metrics(summary.model_uri) == pytest.approx(metrics(logged.model_uri), rel=1e-3, abs=1e-5)
