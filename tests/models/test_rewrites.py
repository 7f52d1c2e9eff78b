"""Each family of rewrites against ONNX Runtime, over seeded draws of shapes and attributes."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.models.graphs import assert_repaired, dims, parse

draws = settings(max_examples=40)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rewrites")


def ints(low, high, count):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


@settings(max_examples=120)
@given(
    size=ints(2, 9, 2),
    scales=st.lists(st.sampled_from([0.5, 0.6, 1.0, 1.5, 2.0, 2.3, 3.0]), min_size=2, max_size=2),
    by_sizes=st.booleans(),
    mode=st.sampled_from(["nearest", "linear", "cubic"]),
    coordinates=st.sampled_from(
        ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
    ),
    rounding=st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
)
def test_resize(folder, size, scales, by_sizes, mode, coordinates, rounding):
    resized = [int(n * np.float32(scale)) for n, scale in zip(size, scales, strict=True)]
    operand = np.int64([1, 2, *resized]) if by_sizes else np.float32([1, 1, *scales])
    graph = f"""(float{dims(1, 2, *size)} x) => (float[?,?,?,?] y) {{
        y = Resize <mode="{mode}", coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}">
            (x, "", {'"", ' * by_sizes} s) }}"""
    assert_repaired(parse(graph, 19, s=operand), folder)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("operator", "opset", "scale"), [("Upsample", 9, 1.5), ("Upsample", 9, 3), ("Resize", 10, 0.6)]
)
def test_first_resizes(folder, mode, operator, opset, scale):
    graph = f'(float[1,2,5,7] x) => (float[?,?,?,?] y) {{ y = {operator} <mode="{mode}"> (x, s) }}'
    assert_repaired(parse(graph, opset, s=np.float32([1, 1, scale, scale])), folder)


@draws
@given(rank=st.integers(1, 3), groups=st.integers(1, 2), data=st.data())
def test_transposed_convolution(folder, rank, groups, data):
    size, kernel, strides, dilations = (
        data.draw(ints(*ends, rank)) for ends in ((3, 5), (1, 4), (1, 3), (1, 2))
    )
    extra = [data.draw(st.integers(0, stride - 1)) for stride in strides]
    full = [
        (n - 1) * s + (k - 1) * d + 1 for n, k, s, d in zip(size, kernel, strides, dilations, strict=True)
    ]
    shape = [n - data.draw(st.integers(0, 2)) for n in full]
    paddings = [
        f"pads={data.draw(ints(0, 1, 2 * rank))}, output_padding={extra}",
        f"output_shape={shape}",
        'auto_pad="SAME_UPPER"',
        'auto_pad="SAME_LOWER"',
    ]
    padding = data.draw(st.sampled_from(paddings))
    assume("shape" not in padding or all(new >= old for new, old in zip(shape, size, strict=True)))
    graph = f"""(float{dims(2, 2 * groups, *size)} x) => (float{dims(*"?" * (rank + 2))} y) {{
        y = ConvTranspose <strides={strides}, dilations={dilations}, group={groups}, {padding}>
            (x, w, b) }}"""
    loaded = assert_repaired(parse(graph, w=(2 * groups, 3, *kernel), b=(3 * groups,)), folder)
    weights = {node.input[1] for node in loaded.prepared.graph.node if node.op_type == "Conv"}
    assert weights <= {each.name for each in loaded.prepared.graph.initializer}, "They are rearranged early."


@draws
@given(
    size=ints(5, 9, 2),
    kernel=ints(2, 3, 2),
    strides=ints(1, 3, 2),
    pads=ints(0, 1, 4),
    dilations=ints(1, 2, 2),
    ceil=st.integers(0, 1),
    pool=st.sampled_from(
        ["y = MaxPool <", "y, i = MaxPool <", "y = AveragePool <", "y = AveragePool <count_include_pad=1,"]
    ),
)
def test_pooling(folder, size, kernel, strides, pads, dilations, ceil, pool):
    outputs = "float[?,?,?,?] y" + ", int64[?,?,?,?] i" * ("y, i" in pool)
    graph = f"""(float{dims(2, 2, *size)} x) => ({outputs}) {{
        {pool} kernel_shape={kernel}, strides={strides}, pads={pads},
            dilations={dilations}, ceil_mode={ceil}> (x)
    }}"""
    assert_repaired(parse(graph, 22), folder)


@draws
@given(
    operator=st.sampled_from(["RNN", "GRU", "LSTM"]),
    direction=st.sampled_from(["forward", "reverse", "bidirectional"]),
    with_lengths=st.booleans(),
    with_state=st.booleans(),
    special=st.booleans(),
)
def test_recurrent_layers(folder, operator, direction, with_lengths, with_state, special):
    ways, gates = 1 + (direction == "bidirectional"), 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[operator]
    option = {"RNN": f"activations={['Relu'] * ways}", "GRU": "linear_before_reset=1", "LSTM": "clip=0.5"}
    options = f", {option[operator]}".replace("'", '"') * special
    operands = ["x", "w", "r", "b", "n" if with_lengths else '""', "h" if with_state else '""']
    operands += ["h", "p"] * (operator == "LSTM" and with_state)
    graph = f"""(float[4,3,2] x, int32[3] n, float[{ways},3,3] h) => (float[?,?,?,?] y, float[?,?,?] last) {{
        y, last = {operator} <hidden_size=3, direction="{direction}"{options}> ({", ".join(operands)}) }}"""
    weights = {"w": (ways, gates, 2), "r": (ways, gates, 3), "b": (ways, 2 * gates), "p": (ways, 9)}
    assert_repaired(parse(graph, **weights), folder)


@draws
@given(
    ends=st.lists(st.integers(-8, 8) | st.sampled_from([2**63 - 1, -(2**63)]), min_size=2, max_size=2),
    step=st.sampled_from([-3, -1, 1, 2, 100]),
)
def test_slices(folder, ends, step):
    assume(step > 0 or ends[1] < 2**63 - 1)  # ONNX Runtime reads that end in a way of its own.
    start, end, axes, steps = (np.int64([value]) for value in (*ends, -1, step))
    graph = "(float[2,6] x) => (float[?,?] y) { y = Slice(x, start, end, axes, steps) }"
    assert_repaired(parse(graph, start=start, end=end, axes=axes, steps=steps), folder)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij,k->kj", [(3, 3, 2), (4,)]),
        ("i,i", [(5,), (5,)]),
    ],
)
def test_einsum(folder, equation, shapes):
    names = "abc"[: len(shapes)]
    inputs = ", ".join(f"float{dims(*shape)} {name}" for name, shape in zip(names, shapes, strict=True))
    graph = f'({inputs}) => (float[] y) {{ y = Einsum <equation="{equation}"> ({", ".join(names)}) }}'
    assert_repaired(parse(graph), folder)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample_beyond_the_edges(folder, mode, padding, corners):
    graph = f"""(float[2,3,5,4] x, float[2,6,7,2] unit) => (float[2,3,6,7] y) {{
        grid = Mul(unit, wider)
        y = GridSample <mode="{mode}", padding_mode="{padding}", align_corners={corners}> (x, grid) }}"""
    assert_repaired(parse(graph, 16, wider=np.float32(1.7)), folder)


FLOAT = np.float32
# By name: the opset, the graph and its weights.
EXAMPLES = {
    "softmax over flattened axes": (11, "(float[2,3,4] x) => (float[] y) { y = Softmax <axis=1> (x) }", {}),
    "attributes that became operands": (
        9,
        """(float[2,6] x) => (float[] y) {
            a = Slice <starts=[1], ends=[5], axes=[1]> (x)
            b = Pad <pads=[0,1,0,2], value=0.5> (a)
            c = Clip <min=-0.25> (b)
            d, e = Split <axis=1, split=[3,4]> (c)
            f = Unsqueeze <axes=[0]> (e)
            g = Dropout <ratio=0.3> (f)
            y = ReduceL2 <axes=[2]> (g) }""",
        {},
    ),
    "normalisation over an odd window of channels": (
        13,
        "(float[1,6,3,3] x) => (float[] y) { y = LRN <size=3, alpha=0.5> (x) }",
        {},
    ),
    "layer norm with its statistics": (
        17,
        """(float[2,3,4] x) => (float[] y, float[] m, float[] s) {
            y, m, s = LayerNormalization <axis=1> (x, w) }""",
        {"w": (3, 4)},
    ),
    "scatter and gather with smaller indices": (
        18,
        """(float[3,5] x, int64[2,2] i, float[2,2] u) => (float[] y) {
            s = ScatterElements <axis=1, reduction="add"> (x, i, u)
            y = GatherElements <axis=1> (s, i) }""",
        {},
    ),
    "boxes": (
        16,
        """(float[2,3,8,8] x, int64[2] which) => (float[] y) {
            y = RoiAlign <output_height=2, output_width=3, sampling_ratio=2, spatial_scale=0.5>
                (x, boxes, which) }""",
        {"boxes": FLOAT([[1, 2, 11, 9], [-4, 0, 20, 15]])},
    ),
    "a branch on the data": (
        17,
        """(float[3] x, bool c) => (float[] y) {
            y = If (c) <then_branch = a () => (float[3] t) { t = Relu(x) },
                        else_branch = b () => (float[3] e) { e = Neg(x) }> }""",
        {},
    ),
    "a loop that the data ends early": (
        17,
        """(float[3] x) => (float[] y) {
            start = Abs(x)
            y = Loop (trips, yes, start) <body = b (int64 i, bool c, float[3] v)
                    => (bool more, float[3] next) {
                next = Add(v, one)
                peak = ReduceMax <keepdims=0> (next)
                more = Less(peak, limit) }> }""",
        {"trips": np.int64(9), "yes": np.bool_(True), "one": FLOAT(1), "limit": FLOAT(3)},
    ),
    "sequences inside the graph": (
        17,
        """(float[3,4] x) => (float[] y) {
            rows = SplitToSequence <keepdims=0> (x)
            fewer = SequenceErase(rows)
            y = ConcatFromSequence <axis=1, new_axis=1> (fewer) }""",
        {},
    ),
    "a local function with an attribute": (
        17,
        """(float[4] x) => (float[] y) { y = local.Leak <slope=0.25> (x) }
        <domain: "local", opset_import: ["": 17]>
        Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }""",
        {},
    ),
    "a spectrogram": (
        17,
        "(float[1,64,1] x) => (float[] y) { y = STFT(x, step, window) }",
        {"step": np.int64(8), "window": (16,)},
    ),
    "a transformer that ONNX Runtime has optimised": (
        17,
        """(int32[2,8] ids, int32[2,8] mask) => (float[] y) {
            e, lengths = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", gain, shift, mask)
            a = com.microsoft.Attention <num_heads=2> (e, packed, bias, lengths)
            n = com.microsoft.SkipLayerNormalization(a, e, gain, shift)
            y = com.microsoft.FastGelu(n, shift) }""",
        {"words": (9, 4), "places": (8, 4), "gain": (4,), "shift": (4,), "packed": (4, 12), "bias": (12,)},
    ),
    "dynamic quantisation": (
        13,
        """(float[2,4] x) => (int32[] y) {
            q, scale, zero = DynamicQuantizeLinear(x)
            y = MatMulInteger(q, w, zero) }""",
        {"w": np.arange(-6, 6, dtype=np.int8).reshape(4, 3)},
    ),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(folder, name):
    opset, graph, weights = EXAMPLES[name]
    assert_repaired(parse(graph, opset, **weights), folder)
