"""Seeded graphs, with any variant and any choice of each knob, against ONNX Runtime."""

import math
import random

import numpy as np
import onnx.parser
import pytest

from tests.compiler.lowering.tiled import graphs
from tests.compiler.lowering.tiled.checking import AVX2, AVX512, NEON, assert_agrees, compiled, saved
from tests.models.graphs import load, parse
from tests.support import workers
from tvmflow.compiler.lowering.tiled import anchors, nesting
from tvmflow.domain.plan import GraphPlan

LAYOUTS = ("channels_last", "channels_last", "channels_first")


def seeds(quick, all_told):
    return [
        *range(quick),
        *(pytest.param(seed, marks=pytest.mark.scenario) for seed in range(quick, all_told)),
    ]


def check(model, seed, folder, /, **choices):
    graph = GraphPlan(layout=LAYOUTS[seed % 3])
    assert_agrees(
        model, folder, ("native", AVX2)[seed % 2], **{"graph": graph, "seed": seed or None} | choices
    )


@pytest.mark.parametrize("seed", seeds(12, 40))
def test_convolutions_of_any_shape_stride_dilation_group_and_padding(seed, tmp_path):
    check(graphs.convolution(seed), seed, tmp_path)


@pytest.mark.parametrize("seed", seeds(8, 30))
def test_chains_of_views_pools_reductions_and_products(seed, tmp_path):
    check(graphs.chain(seed), seed, tmp_path)


@pytest.mark.parametrize("seed", seeds(3, 8))
def test_pointwise_convolutions_as_matrix_products(seed, tmp_path):
    check(graphs.pointwise(seed), seed, tmp_path, graph=GraphPlan())


@pytest.mark.parametrize("seed", seeds(3, 18))
def test_grouped_convolutions(seed, tmp_path):
    check(graphs.grouped(seed), seed, tmp_path, graph=GraphPlan())


@pytest.mark.parametrize("seed", seeds(2, 12))
def test_products_with_weights_of_a_few_bits(seed, tmp_path):
    pick, values = random.Random(seed).choice, np.random.default_rng(seed)
    rows, depth, columns = pick([1, 2, 5, 8, 13, 70]), pick([5, 48, 100, 1100]), pick([1, 7, 40, 130])
    bits, block = pick([2, 4, 8]), pick([16, 32, 128])
    blocks = (columns, -(-depth // block))
    sizes = f"K = {depth}, N = {columns}, bits = {bits}, block_size = {block}"
    model = parse(
        f"""(float[{pick(["", "2,"])}{rows},{depth}] a) => (y) {{ r = Relu(a)
        p = com.microsoft.MatMulNBits<{sizes}>(r, w, f)
        y = Add(p, b) }}""",
        w=values.integers(0, 256, (*blocks, block * bits // 8), "uint8"),
        f=values.uniform(-1, 1, blocks).astype("float32") / 2**bits / depth**0.5,
        b=(columns,),
    )
    check(load(model, tmp_path).prepared, seed, tmp_path)


@pytest.mark.parametrize("seed", seeds(1, 5))
def test_a_dilated_convolution_runs_as_its_phases_side_by_side(seed, tmp_path):
    pick, graph = random.Random(seed).randint, graphs.RandomGraph(seed)
    gaps, inputs, outputs = [pick(2, 4), pick(2, 3)], pick(64, 70), pick(64, 70)
    shape = (1 + seed % 2, inputs, *(pick(7 * gap, 8 * gap) for gap in gaps))
    x, weights = graph.input(*shape), graph.weight(outputs, inputs, 3, 3, fan_in=9 * inputs)
    x = graph.node("Conv", x, graph.weight(inputs, inputs, 1, 1, fan_in=inputs)) if seed % 3 else x
    model = graph.model(graph.node("Relu", graph.node("Conv", x, weights, dilations=gaps, pads=2 * gaps)))
    check(model, seed, tmp_path, graph=GraphPlan())
    (task,) = (
        task for task in workers.extract(saved(model, tmp_path), graph=GraphPlan()).tasks if "3x3" in task.key
    )
    assert "winograd4" in [variant.name for variant in task.variants]
    assert task.flop == 18 * math.prod(shape) * outputs


@pytest.mark.parametrize("seed", seeds(1, 6))
@pytest.mark.parametrize("make", [graphs.turned, graphs.batched_product, graphs.log_softmax])
def test_transpositions_batches_that_share_weights_and_log_softmax(make, seed, tmp_path):
    check(make(seed), seed, tmp_path, **({} if make is not graphs.turned else {"seed": None}))


@pytest.mark.parametrize("seed", seeds(1, 14))
def test_threads_share_the_reduction_of_a_lone_large_row(seed, tmp_path):
    shape = ("1,128,384", "40001", "3,7,1999", "1,1,50257")[seed % 4]
    calls = [f"Reduce{name}<keepdims = {seed // 7}>(x)" for name in ("Max", "Min", "L2", "SumSquare")]
    call = [*calls, "Softmax(x)", "LogSoftmax(x)", "MeanVarianceNormalization<axes = [-1]>(x)"][seed % 7]
    files = load(parse(f"(float[{shape}] x) => (y) {{ y = {call} }}"), tmp_path).save(tmp_path / "model")
    check(onnx.load(files.prepared), seed, tmp_path)
    if call.startswith("ReduceM"):
        (task,) = workers.extract(files, graph=GraphPlan()).tasks
        assert task.variants[0].workloads[0].start["lanes"] > 1


@pytest.mark.parametrize("seed", seeds(2, 12))
@pytest.mark.parametrize("make", [graphs.attention, graphs.packed_heads, graphs.normalisation])
def test_attention_and_a_written_out_normalisation_are_one_kernel(make, seed, tmp_path):
    check(model := make(seed), seed, tmp_path)
    tasks = workers.extract(saved(model, tmp_path), graph=GraphPlan()).tasks
    joined = {"sqrt", "divide"} if make is graphs.normalisation else {"softmax", "matmul"}
    assert any(joined <= set(task.operators) for task in tasks)


@pytest.mark.parametrize("seed", seeds(2, 12))
def test_deep_products_with_any_blocking_and_prefetching(seed, tmp_path):
    check(graphs.deep(seed), seed, tmp_path, graph=GraphPlan())


@pytest.mark.parametrize("seed", seeds(4, 16))
def test_light_layers_that_keep_the_order_of_their_input(seed, tmp_path):
    check(graphs.light(seed), seed, tmp_path, graph=GraphPlan())


@pytest.fixture
def small_images_count_as_large(monkeypatch):
    monkeypatch.setattr(nesting, "LARGE_IMAGE", 1)
    monkeypatch.setattr(nesting, "MOST_LIGHT_STEPS", math.inf)


@pytest.mark.parametrize("seed", seeds(2, 12))
def test_a_convolution_hands_its_result_to_a_light_reader(seed, tmp_path, small_images_count_as_large):
    check(model := graphs.expanding(seed), seed, tmp_path)
    first = workers.extract(saved(model, tmp_path), graph=GraphPlan()).tasks[0]
    assert "handover" in first.variants[0].workloads[0].knobs


@pytest.mark.parametrize("seed", seeds(1, 8))
def test_a_convolution_turns_what_the_model_returns(seed, tmp_path, small_images_count_as_large):
    check(graphs.pointwise(seed), seed, tmp_path, graph=GraphPlan())


@pytest.mark.parametrize("seed", seeds(1, 8))
def test_a_layer_in_its_other_layout(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(anchors.layouts, "cost_of_other", lambda anchor, context: 1.1)
    model, variant = graphs.thin(seed), "along_channels" if seed % 4 == 3 else "along_width"
    tasks = workers.extract(saved(model, tmp_path), AVX2, GraphPlan()).tasks
    assert variant in {each.name for task in tasks for each in task.variants}
    assert_agrees(model, tmp_path, AVX2, seed=seed or None, variant=variant)


def test_groups_of_several_vectors_lie_along_the_channels(tmp_path):
    graph = graphs.RandomGraph(0)
    x, weights = graph.input(1, 12, 9, 15), graph.weight(48, 4, 3, 3, fan_in=36)
    model = graph.model(graph.node("Conv", x, weights, group=3, pads=[1] * 4))
    task = workers.extract(saved(model, tmp_path), AVX2, GraphPlan()).tasks[0]
    assert task.filled_lanes == 1
    assert_agrees(model, tmp_path, AVX2)


@pytest.mark.parametrize("seed", seeds(4, 12))
def test_winograd(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(anchors, "WORTH_A_TRIAL", math.inf)
    model, variant = graphs.winograd(seed), ("winograd4", "winograd2")[seed // 2 % 2]
    assert workers.extract(saved(model, tmp_path), graph=GraphPlan()).tasks[0].variant(variant)
    check(model, seed, tmp_path, graph=GraphPlan(), variant=variant)


@pytest.mark.parametrize("seed", seeds(3, 10))
def test_kernels_that_tvm_fused_get_right_schedules_too(seed, tmp_path):
    check(graphs.chain(seed), seed, tmp_path, graph=workers.STOCK)


@pytest.mark.parametrize("dtype", ["float16", "double", "int32", "int64", "uint8"])
def test_other_types(dtype, tmp_path):
    graph = f"""net (float[3,7,20] x) => (float[20,7] y) <int64[1] axes = {{0}}> {{
        size = Abs(x)
        typed = Cast<to = {getattr(onnx.TensorProto, dtype.upper())}>(size)
        twice = Add(typed, typed)
        turned = Transpose<perm = [0, 2, 1]>(twice)
        largest = ReduceMax<keepdims = 0>(turned, axes)
        y = Cast<to = 1>(largest)
    }}"""
    model = onnx.parser.parse_model(workers.HEADER + graph)
    assert_agrees(model, tmp_path, precision="float16" if dtype == "float16" else None)


@pytest.mark.parametrize("target", [AVX2, AVX512, NEON], ids=["avx2", "avx512", "neon"])
@pytest.mark.parametrize("make", [graphs.convolution, graphs.winograd, graphs.chain, graphs.attention])
@pytest.mark.parametrize("seed", seeds(1, 3))
def test_it_compiles_for_each_vector_unit(seed, make, target, tmp_path):
    library = compiled(saved(make(seed), tmp_path), tmp_path, target, seed=seed)
    assert (tmp_path / library.file).stat().st_size > 0


@pytest.mark.parametrize(
    "graph",
    [
        pytest.param(
            """net (float[6,20] table, float[9] x) => (float[9,20] y) <float two = {2}> {
                unit = Tanh(x)
                scaled = Mul(unit, two)
                ids = Cast<to = 7>(scaled)
                y = Gather(table, ids)
            }""",
            id="indices and branches that depend on data",
        ),
        pytest.param(
            """net (float[3,40] x) => (float[3,40] y) <float two = {2}, int64[1] axes = {1}> {
                gate = HardSigmoid(x)
                square = Pow(gate, two)
                total = ReduceSum(square, axes)
                wave = Tanh(gate)
                y = Div(wave, total)
            }""",
            id="a function of a value with bounds",
        ),
        pytest.param(
            """net (float[2,3] x) => (int64[2,3] y) <int64[3] large = {5000000000, 6000000000, 7000000000}> {
                whole = Cast<to = 7>(x)
                y = Add(whole, large)
            }""",
            id="64-bit constants",
        ),
        pytest.param(
            """net (float[4,30] x) => (float[4,3] y, int64[4,3] at) <int64[1] k = {3}, int64 axis = {1}> {
                sums = CumSum(x, axis)
                y, at = TopK(sums, k)
            }""",
            id="kernels that are taken as TVM wrote them",
        ),
    ],
)
def test_beyond_plain_formulas(graph, tmp_path):
    assert_agrees(onnx.parser.parse_model(workers.HEADER + graph), tmp_path)
