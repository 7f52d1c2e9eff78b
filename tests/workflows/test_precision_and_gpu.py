import mlflow
import numpy as np
import onnx
import pytest

from tests.support.cuda import needs_gpu
from tests.support.site import Site

pytestmark = pytest.mark.scenario


@pytest.mark.parametrize("target", ["native", pytest.param("cuda", marks=needs_gpu)])
def test_a_float16_model_is_tuned_and_verified_at_that_precision(
    target, tmp_path, store_template, monkeypatch
):
    site = Site(tmp_path, store_template)
    summary = site.summary("tune", "my net.onnx", "--target", target, "--precision", "float16", "--trials", 2)
    assert summary["verified"] and not summary["failures"]
    assert site.run("verify", summary["model_uri"]).returncode == 0

    monkeypatch.setenv("MLFLOW_TRACKING_URI", site.store)
    features = mlflow.pyfunc.load_model(summary["model_uri"]).predict({"image": site.image})["features"]
    weight = onnx.numpy_helper.to_array(onnx.load(tmp_path / "my net.onnx").graph.initializer[0])
    operands = (each.astype("float16").astype("float32") for each in (weight[:, :, 0, 0], site.image))
    np.testing.assert_allclose(features, np.einsum("oi,nihw->nohw", *operands).clip(0), atol=1e-5)
    assert np.abs(features - site.features).max() > 1e-3


@needs_gpu
def test_a_model_is_tuned_on_a_gpu_whose_state_is_recorded(tmp_path, store_template):
    site = Site(tmp_path, store_template)
    summary = site.summary("tune", "my net.onnx", "--target", "cuda", "--trials", 24)
    assert summary["verified"] and summary["trials"]["valid"] > 0
    tags = site.client.get_run(summary["run_id"]).data.tags
    assert tags["tvmflow.device"] and int(tags["tvmflow.gpu.clock_mhz"]) > 0
