"""Files that plain TVM refuses or miscomputes, through the real lowering and schedules."""

import numpy as np
import onnx
import pytest

from tests.models.graphs import assert_same, load, parse, run
from tests.support.first_build import first_build, first_compiled, this_machine
from tests.support.site import Site
from tvmflow.compiler.check.model_check import check_model
from tvmflow.compiler.measure.libraries import open_model
from tvmflow.domain.model_jobs import CheckModel
from tvmflow.errors import InputError

FLOAT, LONG = np.float32, np.int64
# By name: the opset, the graph and its weights.
CASES = {
    "linear resize to a size that isn't whole": (
        13,
        '(float[1,2,5,7] x) => (float[1,2,7,10] y) { y = Resize <mode="linear"> (x, "", s) }',
        {"s": FLOAT([1, 1, 1.5, 1.5])},
    ),
    "transposed convolution with an output shape": (
        13,
        """(float[1,2,3,3] x) => (float[1,2,10,8] y) {
            y = ConvTranspose <strides=[3,2], output_shape=[10,8]> (x, w) }""",
        {"w": (2, 2, 3, 3)},
    ),
    "resize with empty scales": (
        11,
        '(float[1,2,4,4] x) => (float[1,2,8,8] y) { y = Resize <mode="nearest"> (x, r, s, z) }',
        {"r": FLOAT([]), "s": FLOAT([]), "z": LONG([1, 2, 8, 8])},
    ),
    "upsample of opset 9": (
        9,
        '(float[1,2,4,4] x) => (float[1,2,8,8] y) { y = Upsample <mode="nearest"> (x, s) }',
        {"s": FLOAT([1, 1, 2, 2])},
    ),
    "lstm": (
        14,
        "(float[5,1,4] x) => (float[5,1,1,3] y) { y = LSTM <hidden_size=3> (x, w, r) }",
        {"w": (1, 12, 4), "r": (1, 12, 3)},
    ),
    "log softmax of float16": (
        13,
        "(float16[16,32,128] x) => (float16[16,32,128] y) { y = LogSoftmax(x) }",
        {},
    ),
    "RMS normalisation over all axes": (
        23,
        "(float[3,4] x) => (float[3,4] y) { y = RMSNormalization <axis=0> (x, w) }",
        {"w": (3, 4)},
    ),
    "gather with no indices": (13, "(float[4,8] x) => (float[0,8] y) { y = Gather(x, i) }", {"i": LONG([])}),
    "quantise and dequantise around a convolution": (
        13,
        """(float[1,2,6,6] x) => (float[1,3,4,4] y) {
            q = QuantizeLinear(x, scale, zero)
            d = DequantizeLinear(q, scale, zero)
            w = DequantizeLinear <axis=0> (packed, scales)
            y = Conv(d, w) }""",
        {
            "scale": FLOAT(0.007),
            "zero": np.uint8(128),
            "packed": np.arange(-27, 27, dtype=np.int8).reshape(3, 2, 3, 3),
            "scales": FLOAT([0.01, 0.02, 0.03]),
        },
    ),
    "integers, booleans, scalars, empty tensors and odd names": (
        17,
        """(int64[5] "ids:0", bool[5] "1 flag", float "größe", float[0] none) => (float[5] "out/y", int64 n) {
            rows = Gather(table, "ids:0")
            all = Concat <axis=0> (none, rows)
            "out/y" = Where("1 flag", all, "größe")
            n = ReduceSum <keepdims=0> ("ids:0") }""",
        {"table": (9,)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_gives_what_onnx_runtime_gives(tmp_path, name):
    opset, graph, weights = CASES[name]
    model = parse(graph, opset, **weights)
    loaded = load(model, tmp_path)
    files = loaded.save(tmp_path / "model")
    compiled = first_compiled(files, tmp_path / "compiled")
    assert check_model(CheckModel(compiled=compiled, model=files, environment=this_machine())).passed
    outputs = open_model(compiled, this_machine())(loaded.samples)
    assert list(outputs) == [value.name for value in model.graph.output]
    assert_same(outputs.values(), run(model, loaded.samples), 2e-3 if "float16" in graph else 1e-5)


@pytest.mark.scenario
def test_a_model_with_nothing_to_compute_is_tuned_and_registered(tmp_path, store_template):
    opset, graph, weights = CASES["gather with no indices"]
    onnx.save(parse(graph, opset, **weights), tmp_path / "empty.onnx")
    summary = Site(tmp_path, store_template).summary("tune", "empty.onnx", "--trials", 2, "--threads", 1)
    assert (summary["model_uri"], summary["verified"]) == ("models:/empty/1", True)


def test_a_lone_top_k_of_long_rows_and_run_time_size_is_refused_with_the_way_out(tmp_path):
    graph = "(float[1,999] x, int64[1] k) => (float[1,K] y, int64[1,K] i) { [best] y, i = TopK(x, k) }"
    with pytest.raises(InputError, match=r"'best' \(TopK\) gets its input 'K' at run time.* as a constant"):
        load(parse(graph, 12), tmp_path)


def test_a_function_whose_result_is_bfloat16(tmp_path):
    loaded = load(parse("(bfloat16[2,4] x) => (bfloat16[2,4] y) { y = Tanh(x) }"), tmp_path)
    y = first_build(loaded.save(tmp_path / "model"), tmp_path / "compiled")(loaded.samples)["y"]
    assert_same([y.astype(FLOAT)], [np.tanh(loaded.samples["x"].astype(FLOAT))], 2**-7)
