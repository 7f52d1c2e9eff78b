import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support.workers import onnx_files, random_array
from tvmflow import models
from tvmflow.config.settings import Settings
from tvmflow.errors import InputError


def converted(folder, graph):
    return models.load(Settings(model=str(onnx_files(folder, graph).source), precision="float16"))


def rounded(array):
    return array.astype("float16").astype("float32")


def test_only_what_products_read_is_rounded(tmp_path):
    loaded = converted(
        tmp_path,
        """net (float[2,2] half0) => (float[2,2] y, float[2,2] z) <float[2,2] w = {0.1, 0.2, 0.3, 0.7}> {
            a = MatMul(half0, w)  b = Gemm(half0, half0, w)  y = Add(a, b)  z = Mul(half0, w)
        }""",
    )
    onnx.checker.check_model(loaded.prepared, full_check=True)
    x, w = random_array(2, 2), np.float32([[0.1, 0.2], [0.3, 0.7]])
    y, z = onnxruntime.InferenceSession(loaded.prepared.SerializeToString()).run(None, {"half0": x})
    np.testing.assert_allclose(y, rounded(x) @ rounded(w) + rounded(x) @ rounded(x) + w, atol=3e-7)
    np.testing.assert_array_equal(z, x * w)
    assert "Cast" not in [node.op_type for node in loaded.source.graph.node]
    assert loaded.notices[-1].startswith("2 of the model's")


def test_a_model_without_a_float32_product_is_told_so(tmp_path):
    loaded = converted(tmp_path, "net (double[2,2] x) => (double[2,2] y) { y = MatMul(x, x) }")
    assert "changes nothing" in loaded.notices[-1]


def test_a_weight_beyond_float16_is_refused(tmp_path):
    graph = "net (float[1,2] x) => (float[1,1] y) <float[2,1] w = {1, 70000}> { [head] y = MatMul(x, w) }"
    with pytest.raises(InputError, match="'head' has a weight of 70000"):
        converted(tmp_path, graph)


def test_a_python_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="--precision converts ONNX models"):
        models.load(Settings(model=f"{tmp_path}/mine.py:kernel", precision="float16"))
