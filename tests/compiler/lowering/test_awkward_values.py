"""Values on which TVM's own kernels, or a careless rewrite, go wrong."""

import numpy as np
import pytest

from tests.models.graphs import load, parse, run
from tests.support.first_build import first_compiled, this_machine
from tvmflow.compiler.measure.libraries import open_model
from tvmflow.domain.plan import GraphPlan
from tvmflow.errors import InputError
from tvmflow.runtime import CallError

NAN, INF, LOWEST = np.nan, np.inf, np.iinfo("int32").min
PIPELINES = pytest.mark.parametrize("pipeline", ["tiled", pytest.param("stock", marks=pytest.mark.scenario)])


def compiled(model, folder, pipeline="tiled", variant=0):
    files = load(model, folder).save(folder / "saved")
    built = first_compiled(files, folder / "compiled", GraphPlan(pipeline=pipeline), variant)
    return open_model(built, this_machine())


def assert_as_onnx_runtime(model, folder, pipeline="tiled", **inputs):
    found = compiled(model, folder, pipeline)(inputs)
    for (name, ours), theirs in zip(found.items(), run(model, inputs), strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=name, strict=True)
    return found


@PIPELINES
def test_nan_stays_nan(pipeline, tmp_path):
    model = parse("""
        (float[4] x, float[4] y) => (float[7,4] values, bool[3,4] tests)
        <float zero = {0}, float six = {6}, int64[2] rows = {7, 4}, int64[2] three_rows = {3, 4}> {
            a = Relu(x)  b = Clip(x, zero, six)  c = Sign(x)  d = HardSigmoid(x)
            larger = Max(x, y)  e = Min(y, larger)  nothing = Sub(x, x)  f = Mul(x, zero)
            floats = Concat<axis = 0>(a, b, c, d, e, f, nothing)
            values = Reshape(floats, rows)
            same = Equal(x, x)  positive = GreaterOrEqual(x, zero)  other = Not(positive)
            set = Cast<to = 9>(x)
            flags = Concat<axis = 0>(same, other, set)
            tests = Reshape(flags, three_rows)
        }""")
    x, y = np.float32([NAN, INF, -2, 0]), np.float32([1, 1, NAN, -1])
    found = assert_as_onnx_runtime(model, tmp_path, pipeline, x=x, y=y)
    assert np.isnan(found["values"][:, 0]).all()
    assert found["tests"][:, 0].tolist() == [False, True, True]


@PIPELINES
@pytest.mark.parametrize(("dtype", "fill"), [("float", 0.0), ("double", -0.0), ("float16", 0.0)])
def test_a_paddings_zeros_are_multiplied_and_divided_like_any(dtype, fill, pipeline, tmp_path):
    kind = np.dtype({"float": "float32"}.get(dtype, dtype))
    pads = " ".join(f"{name} = Pad(x, pads, fill)" for name in "pqrt")
    graph = f"""({dtype}[4,1] x, {dtype} s) => (a, b, c, d) {{
        {pads}  a = Div(p, s)  b = Mul(q, s)  c = Div(s, r)  u = Tanh(t)  d = Mul(s, u) }}"""
    model = parse(graph, pads=np.int64([0, 0, 0, 2]), fill=np.array(fill, kind))
    call, x = compiled(model, tmp_path, pipeline), np.ones((4, 1), kind)
    padded = np.pad(x, [(0, 0), (0, 2)], constant_values=fill)
    for s in np.array([0, 2, INF, NAN], kind):
        with np.errstate(all="ignore"):
            expected = [padded / s, padded * s, s / padded, s * np.tanh(padded)]
        found = call({"x": x, "s": np.asarray(s)})
        np.testing.assert_allclose(list(found.values()), expected, rtol=1e-3)


@PIPELINES
def test_a_nan_wins_a_maximum_wherever_it_lies(pipeline, tmp_path):
    model = parse("""
        (float[1,4,3] x)
        => (float[1,4,1] pooled, float[1,4,1] least, int64[1,4,1] at, float[1,4,2] top, int64[1,4,2] i)
        <int64[1] two = {2}> {
            pooled = MaxPool<kernel_shape = [3]>(x)  least = ReduceMin<axes = [2]>(x)
            at = ArgMin<axis = 2>(x)  top, i = TopK(x, two)
        }""")
    found = compiled(model, tmp_path, pipeline)(
        np.float32([[[NAN, 1, 2], [1, NAN, 2], [2, 1, NAN], [3, -1, 2]]])
    )
    np.testing.assert_array_equal(found["pooled"].ravel(), [NAN, NAN, NAN, 3])
    np.testing.assert_array_equal(found["least"].ravel(), [NAN, NAN, NAN, -1])
    np.testing.assert_array_equal(found["top"][0], [[NAN, 2], [NAN, 2], [NAN, 2], [3, 2]])
    assert found["at"].ravel().tolist() == [0, 1, 2, 1]
    assert found["i"][0].tolist() == [[0, 2], [1, 2], [2, 0], [0, 2]]


def test_a_row_of_extremes_has_a_first_and_a_last_place(tmp_path):
    model = parse("""
        (uint8[2,3] mask, float[1,3] x)
        => (int64[2,1] first, int64[2,1] last, int64[2,1] least, float[1,3] hard) {
            first = ArgMax<axis = 1>(mask)  last = ArgMax<axis = 1, select_last_index = 1>(mask)
            least = ArgMin<axis = 1>(mask)  hard = Hardmax(x)
        }""")
    mask, x = np.uint8([[0] * 3, [255] * 3]), np.full((1, 3), -INF, "float32")
    found = assert_as_onnx_runtime(model, tmp_path, mask=mask, x=x)
    assert [found[name].ravel().tolist() for name in found] == [[0, 0], [2, 2], [0, 0], [1, 0, 0]]


def test_no_divisor_ends_the_process(tmp_path):
    source = "(int32[2] a, int32[2] b) => (int32[2] q, int32[2] r) { [share] q = Div(a, b)  r = Mod(a, b) }"
    model = compiled(parse(source), tmp_path)
    with pytest.raises(CallError, match=r"The node 'share' \(Div\) got a divisor of 0"):
        model({"a": [7, 7], "b": [2, 0]})
    found = model({"a": [LOWEST, -7], "b": [-1, 2]})
    assert [found[name].tolist() for name in "qr"] == [[LOWEST, -3], [0, 1]]


def test_a_zero_divisor_counts_only_in_the_branch_that_is_taken(tmp_path):
    model = parse("""
        (int64[2] a, int64 b, bool divides) => (int64[2] y) {
            y = If<then_branch = t () => (int64[2] q) { q = Div(a, b) },
                   else_branch = e () => (int64[2] n) { n = Neg(a) }>(divides)
        }""")
    model = compiled(model, tmp_path)
    assert model({"a": [8, 3], "b": 0, "divides": False})["y"].tolist() == [-8, -3]
    with pytest.raises(CallError, match="divisor of 0"):
        model({"a": [8, 3], "b": 0, "divides": True})


def test_a_constant_zero_divisor_is_refused(tmp_path):
    with pytest.raises(InputError, match="divides integers by 0"):
        load(parse("(int32[2] a) => (int32[2] y) <int32[2] b = {1, 0}> { y = Mod(a, b) }"), tmp_path)


@PIPELINES
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_wrap_round_and_keep_their_digits(dtype, pipeline, tmp_path):
    model = parse(f"""
        ({dtype}[4] x) => ({dtype}[4] bucket, bool[4] grows, {dtype}[4] square)
        <{dtype} prime = {{1000003}}, {dtype} buckets = {{1000}}, {dtype} two = {{2}}> {{
            hashed = Mul(x, prime)  bucket = Mod(hashed, buckets)
            next = Add(x, two)  grows = Greater(next, x)  square = Pow(x, two)
        }}""")
    x = np.array([7, 46341, 94906267, np.iinfo(dtype).max], dtype)
    found = assert_as_onnx_runtime(model, tmp_path, pipeline, x=x)
    assert found["square"].tolist() == (x * x).tolist()
    assert not found["grows"][3]


def test_reductions_of_integers_do_not_overflow(tmp_path):
    source = """(int32[2] t, int64[3] ns) => (int32[1] mean, int32[1] total, int32[1] norm, int64[1] long) {
        mean = ReduceMean(t)  total = ReduceSum(t)  norm = ReduceL2(t)  long = ReduceMean(ns) }"""
    found = compiled(parse(source), tmp_path)(
        {"t": [1_200_000_000, 1_200_000_181], "ns": [2**62 + 1, 2**62 + 4, -3]}
    )
    assert [array.item() for array in found.values()] == [
        1_200_000_090,
        2**31 - 1,
        1_697_056_402,
        (2**63 + 2) // 3,
    ]


def test_a_large_mean_cancels_nothing(tmp_path):
    model = parse("(float[1,2,8,8] x) => (float[1,2,8,8] y) { y = MeanVarianceNormalization(x) }", opset=13)
    assert_as_onnx_runtime(
        model, tmp_path, x=np.random.default_rng(0).normal(1000, 1, (1, 2, 8, 8)).astype("f")
    )


def test_an_instance_norm_of_equal_values_is_zero_at_any_offset(tmp_path):
    source = "(float[1,1,4000] x) => (float[1,1,4000] y) { y = InstanceNormalization(x, scale, bias) }"
    model = compiled(parse(source, scale=np.float32([1]), bias=np.float32([0])), tmp_path)
    assert not model(np.full((1, 1, 4000), 1000.3, "float32"))["y"].any()


@pytest.mark.scenario
def test_a_box_of_any_size_is_pooled(tmp_path):
    model = parse("""(float[1,2,8,8] x, float[4,4] boxes) => (float[4,2,2,2] y)
        <int64[4] images = {0, 0, 0, 0}> {
        y = RoiAlign<output_height = 2, output_width = 2>(x, boxes, images) }""")
    x = np.random.default_rng(0).uniform(1, 2, (1, 2, 8, 8)).astype("float32")
    boxes = np.float32([[1, 1, 6, 5], [0, 0, 0, 0], [5, 5, 2, 2], [-40, -3, 30, 50]])
    assert not assert_as_onnx_runtime(model, tmp_path, x=x, boxes=boxes)["y"][1:3].any()
    assert np.isfinite(compiled(model, tmp_path / "saved")({"x": x, "boxes": boxes * 1e30})["y"]).all()


def test_a_linear_resize_of_bytes_rounds_as_onnx_runtime_does(tmp_path):
    model = parse("""(uint8[1,2,20,20] x) => (uint8[1,2,33,33] y) <int64[4] sizes = {1, 2, 33, 33}> {
        y = Resize<mode = "linear">(x, , , sizes) }""")
    x = np.random.default_rng(0).integers(0, 256, (1, 2, 20, 20), "uint8")
    x[0, 1] = 200
    assert_as_onnx_runtime(model, tmp_path, x=x)


@pytest.mark.parametrize(
    "node",
    [
        "GridSample(x, grid)",
        "ConvTranspose<strides = [2, 2]>(x, w)",
        "ConvTranspose<strides = [3, 1], dilations = [2, 2]>(x, w)",
    ],
)
def test_an_infinity_reaches_only_the_outputs_that_read_it(node, tmp_path):
    grid = np.float32([[[[0, -3], [0.5, -1.8], [0, 0.5]]]])
    model = parse(f"(float[1,1,4,5] x) => (float[?,?,?,?] y) {{ y = {node} }}", grid=grid, w=(1, 2, 3, 3))
    x = np.ones((1, 1, 4, 5), "float32")
    x[0, 0, 0, 2] = INF
    assert np.isfinite(assert_as_onnx_runtime(model, tmp_path, x=x)["y"]).mean() > 0.8


@pytest.mark.scenario
@pytest.mark.parametrize(("stride", "variant"), [(1, 0), (1, 1), (2, 0), (2, 1)])
def test_an_outlier_spoils_no_tile_of_a_convolution(stride, variant, tmp_path):
    text = f"""(float[1,64,30,30] x) => (float[1,64,?,?] y) {{
        y = Conv<pads = [1,1,1,1], strides = [{stride},{stride}]>(x, w) }}"""
    source = parse(text, w=(64, 64, 3, 3))
    model = compiled(source, tmp_path, variant=variant)
    for outlier in (NAN, INF, -3.4e38, -1e12, -99999):
        x = np.random.default_rng(0).uniform(-0.1, 0.1, (1, 64, 30, 30)).astype("float32")
        x[0, 3, 10, 9] = x[0, 0, 29, 29] = outlier
        np.testing.assert_allclose(model(x)["y"], run(source, {"x": x})[0], rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("dtype", ["bool", "float"])
def test_a_value_is_rounded_to_bfloat16_inside_an_approximated_function(dtype, tmp_path):
    model = parse(
        f"({dtype}[2] x) => (float[2] y) {{ a = Cast<to = 16>(x)  b = Cast<to = 1>(a)  y = Exp(b) }}"
    )
    x = np.array([1.001, 0], "float32").astype("bool" if dtype == "bool" else "float32")
    np.testing.assert_allclose(compiled(model, tmp_path)({"x": x})["y"], [np.e, 1], rtol=1e-6)


def test_a_lone_cube_that_overflows_does_not_wrap(tmp_path):
    ends = "(int64[1] one, int64[2] two) => (int64[1] a, int64[2] b)"
    model = parse(ends + "{ a = Pow(one, three)  b = Pow(two, three) }", three=np.float32(3))
    assert_as_onnx_runtime(model, tmp_path, one=np.full(1, 2**40 + 1), two=np.full(2, 2**40 + 1))


def test_a_bound_that_is_nan_clips_nothing(tmp_path):
    ends = "(float[40] x, float n, float one) => (float[40] a, float[40] b)"
    model = parse(ends + "{ a = Clip(x, n, one)  b = Clip(x, one, n) }")
    x = np.resize(np.float32([-INF, 0, 2, INF, NAN]), 40)
    assert_as_onnx_runtime(model, tmp_path, x=x, n=np.array(NAN, "float32"), one=np.ones((), "float32"))


def test_a_nan_stays_in_its_group(tmp_path):
    model = parse(
        "(float[1,24,5,5] x) => (float[] y) { y = Conv<group = 6, pads = [1,1,1,1]>(x, w) }", w=(24, 4, 3, 3)
    )
    x = np.ones((1, 24, 5, 5), "float32")
    x[0, 5, 2, 2] = NAN
    assert np.isnan(assert_as_onnx_runtime(model, tmp_path, x=x)["y"]).sum() == 4 * 9


def test_an_input_is_read_in_place_at_any_alignment(tmp_path):
    model = compiled(parse("(float[64,1024] x) => (float[64,1024] y) { y = Neg(x) }"), tmp_path)
    memory = np.arange(64 * 1024 + 16, dtype="float32")
    for start in range(16):
        x = memory[start : start + 64 * 1024].reshape(64, 1024)
        assert (model(x)["y"] == -x).all()
    ((slot,),) = model._inputs
    assert np.shares_memory(np.from_dlpack(slot.send(x)), x)


def test_a_row_of_zeros_is_normalised_to_positive_zeros(tmp_path):
    model = parse("(float[2,2] x) => (float[2,2] y) { n = LpNormalization<p = 1>(x)  y = Reciprocal(n) }")
    found = assert_as_onnx_runtime(model, tmp_path, x=np.float32([[-0.0, 0], [-0.0, 2]]))
    assert found["y"].tolist() == [[INF, INF], [-INF, 1]]


def test_a_scalar_can_fill_the_input_of_a_pool(tmp_path):
    model = parse("""
        (float x) => (float[1,3,4,4] y) <int64[4] shape = {1, 3, 5, 5}> {
            image = Expand(x, shape)  y = AveragePool<kernel_shape = [4, 4], pads = [1, 1, 1, 1]>(image)
        }""")
    assert_as_onnx_runtime(model, tmp_path, x=np.array(3, "float32"))


@PIPELINES
def test_all_readers_of_a_product_see_it_rounded_alike(pipeline, tmp_path):
    model = parse("""
        (float[8,64] x) => (float[8,64] shares, float[8,64] logs, float[8,64] below, float[8,64] nothing)
        <float s = {0.3}, float t = {0.7}, float u = {1.1}, float v = {1.3}> {
            a = Mul(x, s)  shares = Softmax(a)
            b = Mul(x, t)  logs = LogSoftmax(b)
            c = Mul(x, u)  peak = ReduceMax<axes = [1]>(c)  below = Sub(c, peak)
            d = Mul(x, v)  nothing = Sub(d, d)
        }""")
    x = 1e12 * np.random.default_rng(0).standard_normal((8, 64), "float32")
    found = assert_as_onnx_runtime(model, tmp_path, pipeline, x=x)
    assert not found["below"].max(axis=1).any() and not found["nothing"].any()
