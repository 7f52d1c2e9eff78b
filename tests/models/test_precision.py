import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.compiler.lowering.tiled.checking import AVX2
from tests.models.graphs import parse, run
from tests.support import workers
from tests.support.workers import random_array
from tvmflow import models
from tvmflow.compiler.accuracy.error import relative_error
from tvmflow.compiler.accuracy.mixes import ranked_steps, search
from tvmflow.config.merge import settings_from
from tvmflow.config.settings import Settings
from tvmflow.domain.build_plan import BuildPlan
from tvmflow.domain.plan import GraphPlan
from tvmflow.domain.speedup import Speedup
from tvmflow.errors import InputError
from tvmflow.models import precision
from tvmflow.tuner.precision_gains import is_futile, timed

PRODUCT = "(float[4,6] x) => (y) { [n] y = MatMul(x, w) }"


def loaded(folder, graph=PRODUCT, weights=None, **options):
    onnx.save(parse(graph, **({"w": (6, 5)} if weights is None else weights)), folder / "net.onnx")
    return models.load(settings_from({"model": folder / "net.onnx", **options}))


def rounded(array, dtype="float16"):
    return array.astype(dtype).astype("float32")


def test_only_what_products_read_is_rounded(tmp_path):
    graph = """(float[2,2] low0) => (y, z) {
        a = MatMul(low0, w)  b = Gemm(low0, low0, w)  y = Add(a, b)  z = Mul(low0, w)
    }"""
    x, w = random_array(2, 2), np.float32([[0.1, 0.2], [0.3, 0.7]])
    model = loaded(tmp_path, graph, {"w": w}, precision="float16")
    onnx.checker.check_model(model.prepared, full_check=True)
    y, z = run(model.prepared, {"low0": x})
    np.testing.assert_allclose(y, rounded(x) @ rounded(w) + rounded(x) @ rounded(x) + w, atol=3e-7)
    np.testing.assert_array_equal(z, x * w)
    assert "Cast" not in [node.op_type for each in (model.source, model.exact) for node in each.graph.node]


def test_a_model_without_a_float32_product_stays_exact(tmp_path):
    assert (
        loaded(tmp_path, "(double[2,2] x) => (y) { y = MatMul(x, x) }", {}, precision="float16").exact is None
    )


def test_a_weight_beyond_float16_is_refused(tmp_path):
    with pytest.raises(InputError, match="'n' has a weight of 70000"):
        loaded(tmp_path, weights={"w": np.full((6, 1), 70000, "float32")}, precision="float16")


def test_a_python_file_is_refused(tmp_path):
    (tmp_path / "mine.py").write_text("def kernel(): pass")
    with pytest.raises(InputError, match="--precision is for ONNX and PyTorch models"):
        models.load(Settings(model=f"{tmp_path}/mine.py:kernel", precision="float16"))


def calibrated(exact, x, small_pairs=False):
    products = precision.products_of(exact.graph)
    rows = np.moveaxis(x, products[0].data[1], -1).reshape(-1, x.shape[products[0].data[1]])
    seen = {each.data: (rows.min(0).tolist(), rows.max(0).tolist()) for each in products}
    return precision.ranges_from(products, seen, small_pairs=small_pairs)


def tasks_of(folder, plan=None):
    files = models.load(Settings(model=str(folder / "net.onnx")), plan=plan).save(folder / "model")
    return workers.extract(files, AVX2, GraphPlan()).tasks


@pytest.mark.parametrize(
    ("call", "shape", "weights"),
    [
        ("MatMul(x, w)", (2, 9, 6), {"w": (6, 5)}),
        ("Gemm<transB = 1, alpha = 2.0, beta = 0.5>(x, w, b)", (9, 6), {"w": (5, 6), "b": (5,)}),
        ("Gemm(x, w, x)", (9, 6), {"w": (6, 6)}),
        (
            "Conv<pads = [1, 0, 2, 1], strides = [2, 1]>(x, w, b)",
            (1, 6, 7, 8),
            {"w": (5, 6, 3, 3), "b": (5,)},
        ),
    ],
)
def test_each_precision_is_near_and_the_switchable_model_gives_the_same(call, shape, weights, tmp_path):
    exact = loaded(tmp_path, f"(float{list(shape)} x) => (y) {{ [n] y = {call} }}", weights).prepared
    x = random_array(*shape) + 0.5
    ranges, kinds = calibrated(exact, x), {"int8": 0.02, "bfloat16": 0.006}
    both = precision.switchable(exact, [(["n"], kind) for kind in kinds], ranges)
    for number, (kind, most) in enumerate(kinds.items()):
        model = precision.lowered(exact, BuildPlan(precision="auto", lowered={"n": kind}, ranges=ranges))
        onnx.checker.check_model(model, full_check=True)
        found = run(model, {"x": x})
        assert most / 30 < relative_error([(found, run(exact, {"x": x}))]) < most
        switches = {f"#switch{n}": np.array(n == number) for n in range(2)}
        np.testing.assert_array_equal(run(both, {"x": x} | switches), found)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("small_pairs", [False, True])
def test_weights_get_small_pairs_only_where_the_plan_says_so(small_pairs, seed, tmp_path):
    call, channels = ("Conv(x, w)", "MatMul(x, w)")[seed % 2], (64, 7)[seed // 2]
    shape, weights = (
        ((1, channels, 4, 4), (8, channels, 3, 3)) if "Conv" in call else ((9, channels), (channels, 40))
    )
    x, w = random_array(*shape), random_array(*weights, seed=seed)
    exact = loaded(tmp_path, f"(float{list(shape)} x) => (y) {{ [n] y = {call} }}", {"w": w}).prepared
    ranges = calibrated(exact, x, small_pairs)
    plan = BuildPlan(inputs={"x": shape}, precision="int8", lowered={"n": "int8"}, ranges=ranges)
    assert relative_error([(run(precision.lowered(exact, plan), {"x": x}), run(exact, {"x": x}))]) < 0.02
    (task,) = (task for task in tasks_of(tmp_path, plan) if task.cores)
    assert task.instruction == ("avx2_bytes" if small_pairs else "avx2")


@pytest.mark.parametrize("kind", ["int8", "bfloat16"])
def test_a_layer_gains_by_its_own_time_though_it_converts_the_next_layers_input(kind, tmp_path):
    graph = """(float[1,16,8,8] x) => (y) {
        [first] a = Conv(x, v, b)  [relu] r = Relu(a)  [second] y = Conv(r, w, b)
    }"""
    weights = {"v": (16, 16, 1, 1), "w": (16, 16, 1, 1), "b": (16,)}
    ranges = calibrated(loaded(tmp_path, graph, weights).prepared, random_array(1, 16, 8, 8))
    exact = {task.key: task for task in tasks_of(tmp_path)}
    lowered = dict.fromkeys(("first", "second"), kind)
    plan = BuildPlan(inputs={"x": (1, 16, 8, 8)}, precision=kind, lowered=lowered, ranges=ranges)
    lower = {task.key: task for task in tasks_of(tmp_path, plan)}
    keys = {task.cores[0]: key for key, task in exact.items() if task.cores}
    after = {key: {"first": 5, "second": 3}[task.cores[0]] for key, task in lower.items() if task.cores}
    gains = timed(exact, lower, keys.values(), (after, dict.fromkeys(keys.values(), 4)))
    assert gains == {keys["first"]: 0, keys["second"]: 1 / 8}


def test_a_loud_channel_leaves_the_others_their_steps_and_its_value_isnt_stored(tmp_path):
    x, w = random_array(4, 6), random_array(6, 5, seed=1)
    x[:, 0], w[0] = 123.456 * x[:, 0] / x[:, 0].max(), w[0] / 100
    exact = loaded(tmp_path, weights={"w": w}).prepared
    plan = BuildPlan(precision="int8", lowered={"n": "int8"}, ranges=calibrated(exact, x))
    assert relative_error([(run(precision.lowered(exact, plan), {"x": x}), [x @ w])]) < 0.04
    assert "123.4" not in plan.model_dump_json()


def test_bfloat16_rounds_to_nearest(tmp_path):
    x, w = random_array(4, 6), random_array(6, 5, seed=1)
    plan = BuildPlan(precision="bfloat16", lowered={"n": "bfloat16"})
    (y,) = run(precision.lowered(loaded(tmp_path, weights={"w": w}).prepared, plan), {"x": x})
    np.testing.assert_allclose(y, rounded(x, ml_dtypes.bfloat16) @ rounded(w, ml_dtypes.bfloat16), atol=1e-6)


@pytest.mark.parametrize(
    ("asked", "tasks_gain", "ratio", "seconds", "is_dropped"),
    [
        ("auto", True, 1.0, 1e-4, True),
        ("auto", True, 1.3, 1e-4, False),
        ("bfloat16", True, 0.75, 1e-4, True),
        ("bfloat16", True, 0.98, 0.08, False),
        ("int8", False, 0.75, 1e-4, False),
        ("bfloat16", False, 0.54, 0.08, True),
        ("bfloat16", False, 0.98, 0.08, False),
    ],
)
def test_a_mix_that_is_no_gain_is_dropped(asked, tasks_gain, ratio, seconds, is_dropped):
    speedup = Speedup(ratio=ratio, low=ratio - 0.01, high=ratio + 0.01)
    assert is_futile(asked, tasks_gain, speedup, seconds) == is_dropped


def test_two_mixes_are_two_models():
    plans = [BuildPlan(precision="auto", lowered=each) for each in ({}, {"a": "bfloat16"}, {"b": "bfloat16"})]
    assert plans[0].arithmetic == "" and len({plan.arithmetic for plan in plans}) == 3


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (None, {"precision": "int8"}, r"calibrated on real inputs. Pass --data FOLDER"),
        (None, {"max_error": "1%"}, "needs --precision"),
        ({}, {"precision": "int8"}, "holds no .npz file"),
        ({"a": {"x": (4, 6)}, "b": {"x": (3, 6)}}, {"precision": "auto"}, r"b.npz: 'x' has the shape 3x6"),
        ({"a": {"x": (4, 6)}, "b": {"X": (4, 6)}}, {"precision": "auto"}, r"b.npz has the arrays \['X'\]"),
        ({"a": {"x": (4, 6), "label": ()}}, {"precision": "auto"}, "label"),
        (None, {"precision": "auto", "error": "measure.py"}, "takes FILE.py:FUNCTION"),
        (None, {"precision": "auto", "error": "measure.py:lone"}, r"function of \(outputs, reference\)"),
    ],
)
def test_what_cant_work_is_refused_with_the_fix(files, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "measure.py").write_text("def lone(outputs): return 0")
    (tmp_path / "data").mkdir()
    for name, arrays in (files or {}).items():
        np.savez(
            tmp_path / "data" / name, **{key: np.ones(shape, "float32") for key, shape in arrays.items()}
        )
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, **options, data=None if files is None else "data")


def test_the_error_is_the_worst_outputs_over_all_samples():
    one, labels = np.float32([3, 4, np.inf]), np.array([1, 2, 3, 4])
    off = one + np.float32([0.5, 0, 0])
    assert relative_error([([off], [one])]) == pytest.approx(0.1)
    assert relative_error([([off], [one]), *[([one], [one])] * 3]) == pytest.approx(0.05)
    assert relative_error([([off, labels % 4], [one, labels])]) == 0.25
    assert relative_error([([np.float32([3, np.nan, np.inf])], [one])]) == np.inf


@pytest.mark.parametrize("seed", range(20))
def test_the_search_finds_a_mix_that_fits_and_gains_nearly_the_most(seed):
    random = np.random.default_rng(seed)
    tasks = [f"task{n}" for n in range(12)]
    gains = {(task, "int8"): float(random.uniform(0.5, 1)) for task in tasks}
    harms = {task: {"int8": float(random.lognormal())} for task in tasks}

    def error(mix):
        return sum(harms[task]["int8"] ** 2 for task in mix) ** 0.5

    target = error(tasks) / 3
    fitting = [mix.tasks for mix in search(ranked_steps(gains, harms), error, target) if mix.error <= target]
    subsets = ([task for n, task in enumerate(tasks) if bits >> n & 1] for bits in range(2**12))
    best = max(sum(gains[task, "int8"] for task in mix) for mix in subsets if error(mix) <= target)
    assert max(sum(map(gains.get, mix.items())) for mix in fitting) >= best - 1
