"""What TVM can't compile runs in ONNX Runtime, inside the same model."""

import dataclasses

import numpy as np
import onnx
import pytest

from tests.models.compiling import Built
from tests.models.graphs import assert_same, load, parse, run, run_prepared
from tvmflow.compiler.check import references
from tvmflow.cuts import pinning
from tvmflow.errors import InputError
from tvmflow.runtime import CallError
from tvmflow.runtime.agreement import compare

TVM, PART = "tvm", "onnxruntime"
DETECTOR = """(float[1, 12, 6] x) => (kept, boxes, count)
<int64[2] parts = {4, 2}, int64[1] most = {3}, float[1] half = {0.5}, int64 two = {2}> {
    mixed = MatMul(x, w)
    shares = Sigmoid(mixed)
    all, turned = Split<axis = 2>(shares, parts)
    scores = Transpose<perm = [0, 2, 1]>(turned)
    [nms] kept = NonMaxSuppression<center_point_box = 1>(all, scores, most, half, half)
    places = Gather<axis = 1>(kept, two)
    boxes = Gather<axis = 1>(all, places)
    number = Size(places)
    count = Add(number, two)
}"""
CASES = {
    "a detector": (DETECTOR, [TVM, PART]),
    "a part in the middle": (
        """(float[1, 12, 6] x) => (y) <float zero = {0}> {
            h = MatMul(x, w)  is = Greater(h, zero)  at = NonZero(is)  whole = Cast<to = 1>(at)
            top = ReduceSum<keepdims = 0>(whole)  scaled = Div(h, top)  y = MatMul(scaled, w) }""",
        [TVM, PART, TVM],
    ),
    "parts side by side": (
        """(float[1, 12, 6] x) => (a, b) <int64[3] square = {2, 6, 6}> {
            h = MatMul(x, w)  r = Reshape(h, square)  a = Det(r)  g = MatMul(r, w)  b = Det(g) }""",
        [TVM, PART],
    ),
    "light work between parts": (
        """(float[1, 12, 6] x) => (y) <int64[3] square = {2, 6, 6}, int64[3] column = {2, 1, 1}> {
            h = MatMul(x, w)  r = Reshape(h, square)  a = Det(r)  t = Tanh(a)  c = Reshape(t, column)
            s = Shape(c)  e = Expand(c, s)  g = Add(r, e)  y = Det(g) }""",
        [TVM, PART],
    ),
    "a part first": (
        """(float[1, 12, 6] x) => (y) <int64[3] square = {2, 6, 6}, int64[3] column = {2, 1, 1}> {
            r = Reshape(x, square)  a = Det(r)  c = Reshape(a, column)  g = Add(r, c)  y = MatMul(g, w) }""",
        [PART, TVM],
    ),
    "a sequence that a part reads": (
        """(float[1, 12, 6] x) => (y) <float zero = {0}, int64 first = {0}> {
            h = MatMul(x, w)  is = Greater(h, zero)  at = NonZero(is)  whole = Cast<to = 1>(at)
            some = SequenceConstruct(h)  more = SequenceInsert(some, whole)  y = SequenceAt(more, first) }""",
        [TVM, PART],
    ),
}


def sample(seed=0):
    return {"x": np.random.default_rng(seed).standard_normal((1, 12, 6), "float32")}


@pytest.mark.parametrize("name", CASES)
def test_a_cut_model_gives_the_sources_values_with_the_fewest_cuts(name, tmp_path):
    model = parse(CASES[name][0], w=(6, 6))
    built = Built(model, tmp_path)
    assert built.kinds == CASES[name][1]
    for seed in range(3):
        assert_same(built(**sample(seed)), run(model, sample(seed)), 1e-3)
    assert_same(
        references.onnx_runtime(built.files.prepared, 1)(sample().values()), run(model, sample()), 1e-3
    )


def test_the_plan_names_the_nodes_and_strict_refuses_them(tmp_path):
    model = parse(DETECTOR, w=(6, 6))
    loaded = load(model, tmp_path)
    assert loaded.plan.cuts == ("nms",) and "depends on the data" in loaded.refused[0].reason
    assert [spec.shape for spec in loaded.info.outputs] == [(-1, 3), (1, -1, 4), ()]
    with pytest.raises(InputError, match=r"(?s)'nms' \(NonMaxSuppression\).*Without --strict"):
        load(model, tmp_path, strict=True)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Det(x)", "no node that TVM can compile"),
        ("h = Relu(x) y = local.Unheard(h)", "ONNX Runtime can't take"),
    ],
)
def test_a_model_that_cannot_be_cut_is_refused(nodes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(parse(f"(float[3, 3] x) => (y) {{ {nodes} }}"), tmp_path)


def test_a_value_that_a_part_refuses_is_a_value_error(tmp_path):
    built = Built(
        parse(
            "(float[2, 6] x, int64[1] k) => (y, i) { h = MatMul(x, w) t, i = TopK(h, k) y = Neg(t) }",
            w=(6, 6),
        ),
        tmp_path,
    )
    x = np.ones((2, 6), "float32")
    assert built(x=x, k=np.array([4]))[0].shape == (2, 4)
    with pytest.raises(CallError, match="ONNX Runtime refused"):
        built(x=x, k=np.array([7]))


def test_a_last_top_k_of_short_rows_needs_no_part(tmp_path):
    model = parse("(float[2, 6] x, int64[1] k) => (y, i) { y, i = TopK<largest = 0>(x, k) }")
    built, x = Built(model, tmp_path), sample()["x"][0, :2]
    for k in np.array([[0], [2], [6]]):
        assert_same(built(x=x, k=k), run(model, {"x": x, "k": k}))
    with pytest.raises(CallError, match="from 0 to 6"):
        built(x=x, k=np.array([7]))


def test_the_entries_of_all_sizes_share_a_part(tmp_path):
    model = parse(
        """(float[n, 6] x) => (y) <float zero = {0}> {
        h = MatMul(x, w)  s = Shape(h)  is = Greater(h, zero)  at = NonZero(is)
        t = Transpose(at)  y = Sub(s, t) }""",
        w=(6, 6),
    )
    built = Built(model, tmp_path, axis={"n": "2,5"})
    assert len(built.compiled.library.parts) == 1
    for rows in (2, 5):
        x = sample()["x"][0, :rows]
        assert_same(built(x=x), run(model, {"x": x}))


NOISY = """(float[4, 6] x) => (y) {{
    h = MatMul(x, w)  p = Sigmoid(h)  noise = {}  s = Add(h, noise)  y = MatMul(s, w) }}"""


@pytest.mark.parametrize("opset", [9, 17])
@pytest.mark.parametrize(
    "draw",
    [
        "RandomNormalLike(h)",
        "RandomUniform<shape = [4, 6], low = 2.0, high = 3.0>()",
        "RandomNormal<shape = [6]>()",
    ],
)
def test_a_pinned_model_repeats_its_numbers(draw, opset):
    model, x = parse(NOISY.format(draw), opset, w=(6, 6)), {"x": np.zeros((4, 6), "float32")}
    pinned = pinning.pinned(model)
    assert pinning.draws(model) and not pinning.draws(pinned)
    assert len(np.unique(first := run(pinned, x)[0])) >= 6 and np.array_equal(first, run(pinned, x)[0])


@pytest.mark.scenario
@pytest.mark.parametrize("draw", ["RandomNormalLike(h)", "Bernoulli(p)"])
def test_a_model_with_random_numbers_draws_them_and_is_checked_on_both_sides(draw, tmp_path):
    built = Built(parse(NOISY.format(draw), w=(6, 6)), tmp_path)
    x = np.zeros((4, 6), "float32")
    assert built.kinds == [TVM, PART, TVM] and not np.array_equal(built(x=x), built(x=x))
    assert built.check().verifies
    library = built.compiled.library
    first, part, last = library.entries[0].steps
    crossed = library.with_first_entry(
        steps=(first, part, dataclasses.replace(last, inputs=last.inputs[:1] * 2))
    )
    assert not built.check(dataclasses.replace(built.compiled, library=crossed)).passed


def classical(nodes, outputs="y", shape="3, 4"):
    model = parse(f"(float[{shape}] x) => ({outputs}) <int64[2] chosen = {{3, 1}}> {{ {nodes} }}")
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
    return model


WEIGHTS = "coefficients = [1.0, -2.0, 0.5, 0.0, -1.0, 0.3, 2.0, 1.0], intercepts = [0.1, -0.2]"


@pytest.mark.parametrize(
    "node",
    [
        "y = ai.onnx.ml.Scaler<offset = [1.0, 2.0, 3.0, 4.0], scale = [2.0, 1.0, 0.5, -1.0]>(x)",
        "y = ai.onnx.ml.Scaler<offset = [1.0], scale = [3.0]>(x)",
        *(f'y = ai.onnx.ml.Normalizer<norm = "{norm}">(x)' for norm in ("MAX", "L1", "L2")),
        "y = ai.onnx.ml.Binarizer<threshold = 0.25>(x)",
        "y = ai.onnx.ml.Imputer<imputed_value_floats = [1.0, 2.0, 3.0, 4.0], replaced_value_float = 0.0>(x)",
        "y = ai.onnx.ml.ArrayFeatureExtractor(x, chosen)",
        "y = ai.onnx.ml.FeatureVectorizer<inputdimensions = [3, 5]>(x, x)",
        f"y = ai.onnx.ml.LinearRegressor<{WEIGHTS}, targets = 2>(x)",
        *(
            f"y, z = ai.onnx.ml.LinearClassifier<{WEIGHTS}, classlabels_ints = [7, 9], "
            f'post_transform = "{how}">(x)'
            for how in ("NONE", "SOFTMAX", "LOGISTIC")
        ),
    ],
)
def test_the_arithmetic_of_classical_models_is_compiled(node, tmp_path):
    model = classical(node, node.partition(" =")[0])
    x = {"x": np.float32([[0, 0, 0, 0], [-1, -2, -0.5, -3], [0.5, 0, -4, 2]])}
    assert_same(run_prepared(load(model, tmp_path, strict=True), x), run(model, x))


@pytest.mark.parametrize("first_weights", [[0, 1, 2], [1, 0, 2], [2, 1, 0], [-1, 0, -1]])
def test_a_class_whose_score_is_nan_wins_only_if_it_is_the_first(first_weights, tmp_path):
    weights = [float(each) for first in first_weights for each in (first, 1, 1, 1)]
    attributes = f"coefficients = {weights}, intercepts = [0.0, 0.0, 0.0], classlabels_ints = [4, 2, 9]"
    model = classical(f"y, z = ai.onnx.ml.LinearClassifier<{attributes}>(x)", "y, z")
    x = {"x": np.float32([[np.inf, 0, 0, 0], [-np.inf, 1, 2, 3], [np.nan, 0, 0, 0]])}
    assert_same(run_prepared(load(model, tmp_path, strict=True), x), run(model, x))


def test_labels_and_maps_come_as_objects(tmp_path):
    model = classical(
        f"""s = ai.onnx.ml.Scaler<offset = [1.0], scale = [3.0]>(x)
        label, p = ai.onnx.ml.LinearClassifier<{WEIGHTS}, classlabels_strings = ["no", "yes"]>(s)
        shares = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(p)""",
        "label, shares",
    )
    x = np.random.default_rng(0).standard_normal((3, 4), "float32")
    (labels, shares), expected = Built(model, tmp_path)(x=x), run(model, {"x": x})
    assert labels.tolist() == expected[0].tolist() and shares[0].keys() == {"no", "yes"}
    assert compare("", shares, expected[1]).agrees and not compare("", shares[::-1], expected[1]).agrees
