import numpy as np
import onnx
import pytest

from tests.models.graphs import assert_repaired, assert_same, load, operators, parse, run
from tvmflow.errors import InputError
from tvmflow.models import limits


def test_shape_arithmetic_is_folded_and_noted(tmp_path):
    graph = """(float[batch,3,4] x) => (float[?,?] y) {
        [shape] s = Shape(x)
        [first] n = Gather(s, zero)
        [joined] to = Concat <axis=0> (n, rest)
        [flatten] y = Reshape(x, to) }"""
    model = parse(graph, zero=np.int64([0]), rest=np.int64([-1]))
    loaded = assert_repaired(model, tmp_path, input={"x": (5, 3, 4)})
    assert [(node.name, node.op_type) for node in loaded.prepared.graph.node] == [("flatten", "Reshape")]
    assert loaded.info.outputs[0].shape == (5, 12)
    assert loaded.notices == (
        "Worked out 2 nodes (1 Gather, 1 Concat) ahead of time, from shapes and constants.",
    )


def test_weights_listed_as_inputs_and_unused_inputs(tmp_path):
    graph = "(float[2] x, float[2] w, float[1] spare) => (float[2] y) { y = Add(x, w) }"
    loaded = assert_repaired(parse(graph, 9, ir_version=3, w=(2,)), tmp_path)
    assert [spec.name for spec in loaded.info.inputs] == ["x", "spare"]
    assert "taken as constants" in loaded.notices[0]
    assert "No output depends on 'spare'" in loaded.notices[1]


def test_nodes_out_of_order_and_dead_ones(tmp_path):
    graph = "(float[2] x) => (float[2] y) { y = Neg(a) dead = NonZero(x) a = Relu(x) }"
    assert operators(assert_repaired(parse(graph), tmp_path).prepared) == ["Relu", "Neg"]


def test_outputs_that_are_inputs_constants_or_each_other(tmp_path):
    graph = """(float[2] x) => (float[2] x, float[2] same, float[2] w, float[2] a, float[2] b) {
        same = Identity(x) a = Add(x, w) b = Identity(a) }"""
    loaded = assert_repaired(parse(graph, w=(2,)), tmp_path)
    assert [spec.name for spec in loaded.info.outputs] == ["x", "same", "w", "a", "b"]


@pytest.mark.parametrize("opset", [6, onnx.defs.onnx_opset_version()])
def test_the_reference_can_run_the_oldest_and_newest_opsets(tmp_path, opset):
    loaded = load(parse("(float[2] x) => (float[2] y) { y = Mul(x, x) }", opset), tmp_path)
    for model in (loaded.source, loaded.prepared):
        assert_same(run(model, loaded.samples), [loaded.samples["x"] ** 2])


def test_a_model_too_new_for_onnx_runtime_keeps_its_own_source(tmp_path):
    loaded = load(parse("(float[9] x) => (float[9] y) { y = Expm1(x) }", 29), tmp_path)
    assert operators(loaded.source) == ["Expm1"]
    assert_same(run(loaded.prepared, loaded.samples), [np.expm1(loaded.samples["x"])])


def test_running_totals_take_few_steps(tmp_path):
    graph = """(float[100,2] x) => (float[] sums, float[] products) {
        sums = LogCumSumExp(x)
        products = CumProd <reverse=1> (x, axis) }"""
    loaded = load(parse(graph, 29, axis=np.int64(0)), tmp_path)
    x = loaded.samples["x"]
    expected = [np.logaddexp.accumulate(x), np.cumprod(x[::-1], axis=0)[::-1]]
    assert_same(run(loaded.prepared, loaded.samples), expected)
    assert operators(loaded.prepared).count("Exp") == 7


@pytest.mark.parametrize(("on_gpu", "casts"), [(False, 2), (True, 0)])
def test_float16_is_widened_once_and_only_for_cpus(tmp_path, on_gpu, casts):
    graph = "(float16[4,4] x) => (float16[4,4] y) { a = MatMul(x, x) b = Relu(a) y = Softmax(b) }"
    loaded = load(parse(graph), tmp_path, on_gpu)
    assert operators(loaded.prepared).count("Cast") == casts
    assert loaded.info.outputs[0].dtype == "float16"


@pytest.mark.parametrize("kind", ["float8e4m3fn", "float8e5m2"])
def test_an_input_of_8_bit_floats_is_taken_as_its_bytes(tmp_path, kind):
    model = parse(f"({kind}[256] x) => (float[256] y) {{ y = Cast <to=1> (x) }}", 21)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    loaded, every = load(model, tmp_path), np.arange(256, dtype="uint8")
    assert any("view('uint8')" in notice for notice in loaded.notices)
    for each in (loaded.prepared, loaded.source):
        np.testing.assert_array_equal(run(each, {"x": every})[0], every.view(dtype).astype("float32"))


def test_all_offending_nodes_are_named_at_once(tmp_path):
    graph = """(float[4,4] x, int64[1] k) => (float[] a, float[] b, float[] c, float[] d) {
        [where] n = NonZero(x)
        f = Cast <to=1> (n)
        [custom] a = local.Mystery(f)
        [best] b, i = TopK(f, k)
        [noise] c = RandomNormalLike(x)
        [misfit] d = MatMul(x, w) }"""
    with pytest.raises(InputError) as raised:
        load(parse(graph, w=(3, 2)), tmp_path, strict=True)
    lines = str(raised.value).splitlines()
    assert lines[0] == "5 of the model's nodes can't be compiled:"
    for line, expected in zip(
        lines[1:],
        [
            "'where' (NonZero) has a result whose size depends on the data",
            "'custom' (Mystery) isn't a standard ONNX operator",
            "'best' (TopK) gets its input 'K' at run time",
            "'noise' (RandomNormalLike) draws random numbers",
            "'misfit' (MatMul) isn't valid",
        ],
        strict=True,
    ):
        assert expected in line


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(float[2] x) => (float[2] y) { y = Add(x, a) a = Neg(y) }", "cycle"),
        ("(float[2] x) => (float[2] y) { y = Add(x, ghost) }", "reads 'ghost', which nothing produces"),
        ("(float[2] x) => (float[2] y) { z = Neg(x) }", "Nothing in the model produces its output 'y'"),
        ("(uint64[4] x) => (uint64[] y) <int64[1] k = {2}> { y, i = TopK(x, k) }", "sorts uint64"),
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", "input 'x' holds strings"),
        ("(seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }", "input 'x' isn't a tensor"),
        ("(float[2,3] x) => (float[] y) <int64[1] s = {5}> { y = Reshape(x, s) }", "can't make 5 of 2x3"),
        ("(float[50000,50000] x) => (float[] y) { y = Neg(x) }", "2,500,000,000 elements"),
        (
            "(float[1] x) => (float[] y) <int64[2] s = {99999,99999}> { y = Expand(x, s) }",
            "9,999,800,001 elements",
        ),
        (
            """(float[99999,1,1] x) => (float[] y) <float[1,1,1] w = {1}> {
                y = RNN <hidden_size=1> (x, w, w) }""",
            "more than 200,000 nodes",
        ),
    ],
)
def test_refusals(tmp_path, graph, message):
    with pytest.raises(InputError, match=message):
        load(parse(graph), tmp_path)


def test_an_endless_loop_meets_the_limit_on_nodes(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 200)
    graph = """(float[1] x) => (float[] y) {
        y = Loop ("", yes, x) <body = b (int64 i, bool c, float[1] v) => (bool c, float[1] w) {
            w = Neg(v) }> }"""
    with pytest.raises(InputError, match="more than 200 nodes"):
        load(parse(graph, yes=np.bool_(True)), tmp_path)
