"""A registered model in a server, inside another pyfunc, and from before the check was hard."""

import mlflow
import numpy as np
import onnx
import pytest
import requests

import tvmflow
from tests.registry.releases import INPUTS, FinishedRun
from tests.registry.test_flavor_serving import mlflow_server
from tests.runtime.libraries import affine, build, parse
from tvmflow.registry import model_versions, tags
from tvmflow.workflows.rebuild import rebuild
from tvmflow.workflows.verify import verify

pytestmark = pytest.mark.scenario


def test_a_served_model_survives_a_zero_divisor_and_sorts(client, tmp_path):
    source = """g (int64[3] a, int64[3] b) => (int64[1] top, int64[1] at) <int64[1] k = {1}> {
        [share] q = Div(a, b)  top, at = TopK(q, k) }"""
    onnx.save(parse(source), tmp_path / "divides.onnx")
    summary = tvmflow.tune(str(tmp_path / "divides.onnx"), trials=0)
    assert summary.checked_on == (
        "the samples",
        "zeros",
        "equal values",
        "the type's limits",
        "a large offset",
    )
    assert "Inputs tried: the samples, zeros" in model_versions.find(client, "divides", 1).description
    serve = ("models", "serve", "-m", summary.model_uri, "--env-manager", "local")
    with mlflow_server(*serve, folder=tmp_path, probe="/ping") as (url, _):
        refused, answered = (
            requests.post(f"{url}/invocations", json={"inputs": {"a": [9, 8, 7], "b": b}}, timeout=120)
            for b in ([3, 0, 1], [3, 1, 1])
        )
    assert (refused.status_code, "got a divisor of 0" in refused.text) == (400, True)
    assert answered.json()["predictions"] == {"top": [8], "at": [1]}


def test_a_pyfunc_that_holds_a_loaded_model_is_logged_with_an_example(client, tmp_path):
    class Total(mlflow.pyfunc.PythonModel):
        def __init__(self, inner):
            self.inner = inner

        def predict(self, context, model_input, params=None):
            return self.inner(model_input)["y"].sum(axis=1)

    address = FinishedRun(client, build(affine(), tmp_path)).release(name="inner").model_uri
    for inner in (tvmflow.load_model(address), mlflow.pyfunc.load_model(address).predict):
        logged = mlflow.pyfunc.log_model(python_model=Total(inner), input_example=INPUTS, pip_requirements=[])
        assert logged.signature.outputs is not None
        assert mlflow.pyfunc.load_model(logged.model_uri).predict(INPUTS).tolist() == [6, 6]


def test_a_first_release_version_that_fails_only_todays_check_serves_until_its_rebuild(client, tmp_path):
    built = build(parse("g (float[4] x) => (float[4] y) { y = Relu(x) }"), tmp_path, format_version=1)
    FinishedRun(client, built).release(name="old", alias="staging")
    found = verify("models:/old/1")
    assert (found.verified, found.needs_rebuild) == (False, True)
    assert "tvmflow rebuild models:/old/1" in found.notices[-1]
    version = model_versions.find(client, "old", 1)
    assert (version.state, version.aliases) == ("verified", ("champion", "staging"))
    assert "NaN" in version.tags[tags.NEEDS_REBUILD]
    assert mlflow.pyfunc.load_model("models:/old@staging").predict(np.float32([1, 2, 3, -4]))["y"].sum() == 6

    assert rebuild("models:/old/1", threads=1).verified
    assert model_versions.find(client, "old", 2).aliases == ("champion", "staging")
    assert np.isnan(tvmflow.load_model("old@staging")(np.full(4, np.nan, "float32"))["y"]).all()
