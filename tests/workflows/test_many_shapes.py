"""The life of versions with several shapes, with parts, and with their source's signature."""

import json
import subprocess
import sys

import mlflow
import numpy as np
import onnx
import pandas as pd
import pytest

import tvmflow
from tests.models.graphs import assert_same, parse, run
from tests.models.test_parts import DETECTOR, sample
from tests.models.test_sizes import encoder, tokens
from tests.support.commands import run_command
from tests.support.tracked import artifacts, own_store
from tvmflow.registry import model_versions
from tvmflow.workflows.verify import verify

pytestmark = pytest.mark.scenario
QUICK = {"trials": 0, "threads": 1}


@pytest.fixture
def client(store_template, tmp_path):
    with own_store(store_template, tmp_path) as client:
        yield client


def assert_exported(name, model, inputs, folder):
    run_command("export", name, folder)
    np.savez("in.npz", **inputs)
    subprocess.run([sys.executable, "-I", folder / "example.py", "in.npz", "out.npz"], check=True)
    assert_same(np.load("out.npz").values(), run(model, inputs))


def test_a_version_with_axes(client, tmp_path):
    model = encoder()
    onnx.helper.set_model_props(model, {"names": "{0: 'cat'}"})
    onnx.save(model, "net.onnx")
    summary = tvmflow.tune("net.onnx", axis={"tokens": "2..10", "batch": "1..3"}, **QUICK)
    assert summary.verified and summary.exit_status == 0
    assert "Latency against size" in (artifacts(client, summary.run_id) / "report.html").read_text()
    served = mlflow.pyfunc.load_model("models:/net@champion")
    assert [spec.shape for spec in served.metadata.signature.inputs] == [(-1, -1)] * 2
    assert served.metadata.metadata == tvmflow.load_model("net").metadata == {"names": "{0: 'cat'}"}
    assert_same(served.predict(tokens(3, 5)).values(), run(model, tokens(3, 5)))
    assert_exported("net", model, tokens(2, 9), tmp_path / "out")
    assert json.loads((tmp_path / "out/manifest.json").read_text())["metadata"] == {"names": "{0: 'cat'}"}
    np.savez("real.npz", **tokens(2, 7))
    assert verify("net", data="real.npz").verified
    assert tvmflow.resume(summary.run_id, time=1).verified

    with pytest.raises(ValueError, match="tvmflow rebuild") as refused:
        tvmflow.load_model("models:/net/1")(tokens(1, 12))
    run_command(
        *str(refused.value).partition("run: tvmflow ")[2].split(), "--threads", 1, "--alias", "champion"
    )
    assert_same(tvmflow.load_model("net")(tokens(3, 12)).values(), run(model, tokens(3, 12)))
    first, *_, wider = (version.tags for version in model_versions.versions(client, "net"))
    same = [
        first[key] == wider[key]
        for key in ("tvmflow.weights_sha256", "tvmflow.shapes", "tvmflow.model_sha256")
    ]
    assert same == [True, False, False] and wider["tvmflow.shapes"] == "ids=1..3x2..12; mask=1..3x2..12"
    assert "it takes 2..10, and version" in run_command("promote", "models:/net/1")


def test_a_version_with_a_part(client, tmp_path):
    onnx.save(model := parse(DETECTOR, w=(6, 6)), "net.onnx")
    summary = tvmflow.tune("net.onnx", **QUICK)
    (failure,) = summary.failures
    assert (failure.outcome, summary.verified, summary.exit_status) == ("resolved", True, 0)
    assert "'nms' (NonMaxSuppression)" in failure.cause and 0 < summary.onnx_runtime_share <= 1
    assert_same(mlflow.pyfunc.load_model(summary.model_uri).predict(sample()).values(), run(model, sample()))
    assert_exported("net", model, sample(), tmp_path / "out")
    assert "onnxruntime==" in (tmp_path / "out/requirements.txt").read_text()
    assert verify("net").verified and tvmflow.resume(summary.run_id, time=1).verified
    assert json.loads(run_command("rebuild", "net", "--threads", 1, "--json"))["verified"]


def test_lower_precision_goes_with_axes_and_parts(client):
    graph = """(float[1, n, 32] x) => (y, at) <float zero = {0}> {
        h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, w)
        is = Greater(x, zero)  all = NonZero(is)  at = Neg(all) }"""
    onnx.save(parse(graph, w=(32, 32)), "net.onnx")
    summary = tvmflow.tune("net.onnx", axis={"n": "5..10"}, precision="bfloat16", **QUICK)
    assert summary.verified and 0 < summary.error < 0.02


@pytest.mark.parametrize("has_signature", [True, False])
def test_the_callers_of_an_onnx_model_change_only_the_address(has_signature, client):
    model = parse("(float[rows, 3] x) => (float[rows, 1] score) { score = MatMul(x, w) }", w=(3, 1))
    frame = pd.DataFrame(np.random.default_rng(0).random((21, 3)), columns=list("abc"))
    signature = mlflow.models.infer_signature(frame, pd.DataFrame({"score": np.float32([1])}))
    with mlflow.start_run(experiment_id="0"):
        logged = mlflow.onnx.log_model(
            model,
            name="net",
            signature=signature if has_signature else None,
            pip_requirements=[],
            metadata={"a": 1},
        )
    summary = tvmflow.tune(logged.model_uri, signature="source", name="fast", **QUICK)
    source, compiled = map(mlflow.pyfunc.load_model, (logged.model_uri, summary.model_uri))
    assert (compiled.metadata.signature, compiled.metadata.metadata) == (source.metadata.signature, {"a": 1})
    for rows in (frame, frame[:1], frame[:0]):
        pd.testing.assert_frame_equal(compiled.predict(rows), source.predict(rows), rtol=1e-4)
    if not has_signature:
        assert_same(compiled.predict(frame.to_numpy()).values(), source.predict(frame.to_numpy()).values())
        named = tvmflow.tune(logged.model_uri, name="fast", **QUICK)
        assert any("--signature source" in notice for notice in named.notices)
        assert "is called with named tensors" in run_command("promote", named.model_uri)
