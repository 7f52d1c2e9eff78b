"""The quantised operators of ONNX Runtime, compiled and checked against it."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from tests.models.graphs import assert_repaired, load, operators, parse
from tests.support import workers
from tests.support.first_build import first_compiled, this_machine
from tvmflow.compiler.check.exact import exact_evaluator
from tvmflow.compiler.check.expected import expected_outputs
from tvmflow.compiler.check.model_check import check_model
from tvmflow.compiler.measure.libraries import open_model
from tvmflow.compiler.measure.samples import samples_for
from tvmflow.domain.model_jobs import CheckModel
from tvmflow.domain.plan import GraphPlan

RANDOM = np.random.default_rng(0)
OWN = "com.microsoft."
SCALES = {"s": np.float32(0.031), "t": np.float32(0.047), "z": np.uint8(121), "u": np.uint8(99)}
slow = pytest.mark.scenario


def some(dtype, *shape):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def real(*shape):
    return RANDOM.uniform(0.002, 0.01, shape).astype("float32")


def assert_verified(model, folder, awkward=False):
    files = load(model, folder).save(folder / "model")
    compiled = first_compiled(files, folder / "compiled")
    job = CheckModel(compiled=compiled, model=files, environment=this_machine(), awkward=awkward)
    verification = check_model(job)
    assert verification.verifies and not verification.constant_outputs, verification.problems
    return files, compiled


CASES = {
    "add": ("(uint8[2,9] a, uint8[9] b)", "QLinearAdd(a, s, z, b, t, u, t, z)", {}),
    "mul": ("(uint8[2,9] a, uint8[2,9] b)", "QLinearMul(a, s, z, b, t, u, t, z)", {}),
    "sigmoid": (
        "(uint8[3,20] a)",
        "QLinearSigmoid(a, s, z, f, n)",
        {"f": np.float32(1 / 256), "n": np.uint8(0)},
    ),
    "leaky": ("(uint8[3,20] a)", "QLinearLeakyRelu<alpha = 0.2>(a, s, z, t, u)", {}),
    "softmax": (
        "(uint8[3,4,5] a)",
        "QLinearSoftmax<axis = 1, opset = 11>(a, s, z, f, n)",
        {"f": np.float32(1 / 256), "n": np.uint8(0)},
    ),
    "concat": ("(uint8[2,3] a, uint8[2,5] b)", "QLinearConcat<axis = 1>(t, u, a, s, z, b, t, u)", {}),
    "where": ("(bool[2,9] c, uint8[2,9] a, uint8[2,9] b)", "QLinearWhere(c, a, s, z, b, t, u, t, z)", {}),
    "pool": (
        "(uint8[1,6,6,5] a)",
        "QLinearAveragePool<kernel_shape = [3, 3], channels_last = 1>(a, s, z, t, u)",
        {},
    ),
    "global pool": ("(uint8[2,5,3,3] a)", "QLinearGlobalAveragePool<channels_last = 0>(a, s, z, t, u)", {}),
    "max pool": ("(uint8[1,6,6,5] a)", "NhwcMaxPool<kernel_shape = [2, 2]>(a)", {}),
    "convolution": (
        "(uint8[1,6,6,5] a)",
        "QLinearConv<channels_last = 1, pads = [1, 1, 1, 1]>(a, s, z, w, f, u, t, z)",
        {"w": some("uint8", 7, 5, 3, 3), "f": np.float32(0.001)},
    ),
    "gemm": (
        "(uint8[3,20] a)",
        "QGemm<transB = 1, alpha = 0.5>(a, s, z, w, f, n, c, t, u)",
        {
            "w": some("uint8", 7, 20),
            "f": real(7),
            "n": some("uint8", 7),
            "c": some("int8", 7).astype("int32"),
        },
    ),
    "to float": (
        "(uint8[2,3,20] a)",
        "MatMulIntegerToFloat(a, w, s, f, z, n, c)",
        {"w": some("uint8", 20, 7), "f": real(7), "n": some("uint8", 7), "c": real(7)},
    ),
    "dynamic": (
        "(float[2,3,20] a)",
        "DynamicQuantizeMatMul(a, w, f)",
        {"w": some("int8", 20, 7) // 2, "f": real(7)},
    ),
    "attention": (
        "(uint8[1,5,8] a)",
        'QAttention<num_heads = 2>(a, w, c, s, f, "", z, u)',
        {"w": some("uint8", 8, 24), "c": real(24), "f": np.float32(0.002)},
    ),
    "embedding": (
        "(int32[1,5] a)",
        'QEmbedLayerNormalization(a, "", w, p, "", g, h, "", s, t, "", s, t, z, u, "", z, u)',
        {"w": some("uint8", 9, 8), "p": some("uint8", 6, 8), "g": some("uint8", 8), "h": some("uint8", 8)},
    ),
}


@slow
@pytest.mark.parametrize("name", CASES)
def test_each_gives_onnx_runtimes_values(name, tmp_path):
    inputs, call, weights = CASES[name]
    results = "y, lengths" if name == "embedding" else "y"
    assert_verified(parse(f"{inputs} => (y) {{ {results} = {OWN}{call} }}", **SCALES, **weights), tmp_path)


@pytest.mark.parametrize(
    ("shape", "call", "weights"),
    [
        ("3,20", "QGemm(a, s, z, w, f, n)", (20, 7)),
        ("3,20", 'MatMulIntegerToFloat(a, w, s, f, "", "")', (20, 7)),
        ("1,3,3,20", "QLinearConv<channels_last = 1>(a, s, z, w, f, n, t, z)", (7, 20, 1, 1)),
        ("1,5,8", 'QAttention<num_heads = 2>(a, w, c, s, f, "", z, n)', (8, 24)),
    ],
)
def test_the_exact_reference_does_not_saturate_on_signed_weights(shape, call, weights, tmp_path):
    model = parse(
        f"(uint8[{shape}] a) => (y) {{ y = {OWN}{call} }}",
        **SCALES,
        w=some("int8", *weights),
        f=np.float32(0.0005),
        n=np.int8(0),
        c=real(24),
    )
    files, a = load(model, tmp_path).save(tmp_path / "model"), some("uint8", *map(int, shape.split(",")))
    (exact,), (in_numpy,) = (exact_evaluator(path)([a | 0xC0]) for path in (files.source, files.prepared))
    np.testing.assert_allclose(exact, in_numpy, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("bits", "rows", "depth", "zeros", "level"),
    [
        (4, 1, 256, None, 0),
        *(
            pytest.param(*case, marks=slow)
            for case in [(4, 9, 80, "packed", 4), (4, 3, 96, "real", 0), (8, 7, 64, "packed", 0)]
        ),
    ],
)
def test_weights_of_a_few_bits_stay_small(bits, rows, depth, zeros, level, tmp_path):
    columns, blocks = 1020 if depth == 256 else 21, -(-depth // 32)
    weights = {"w": some("uint8", columns, blocks, 4 * bits), "f": real(columns * blocks)}
    if zeros:
        packed = some("uint8", columns * -(-blocks * bits // 8))
        weights["n"] = packed if zeros == "packed" else 1000 * real(columns * blocks)
    sizes = f"K = {depth}, N = {columns}, bits = {bits}, block_size = 32, accuracy_level = {level}"
    graph = f"(float[1,{rows},{depth}] a) => (y) {{ y = {OWN}MatMulNBits<{sizes}>(a, {', '.join(weights)}) }}"
    _, compiled = assert_verified(parse(graph, **weights), tmp_path)
    assert size_of(compiled) < 10**5 + depth * columns


@pytest.mark.parametrize("seed", range(12))
def test_dequantised_weights_of_4_bits_keep_their_values_in_any_shape(seed, tmp_path):
    random = np.random.default_rng(seed)
    depth, columns, block = (int(random.choice(sizes)) for sizes in ([1, 15, 33, 64], [1, 2, 17], [16, 32]))
    kind, lowest = [(onnx.TensorProto.INT4, -8), (onnx.TensorProto.UINT4, 0)][seed % 2]
    axis, blocks = [
        ("", ()),
        ("<axis = 0>", (depth,)),
        (f"<axis = 0, block_size = {block}>", (-(-depth // block), columns)),
        (f"<axis = 1, block_size = {block}>", (depth, -(-columns // block))),
    ][seed // 3]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind)
    w, n = (random.integers(lowest, lowest + 16, shape).astype(dtype) for shape in ((depth, columns), blocks))
    shape = ["", "3,", "2,3,"][seed % 3] + str(depth)
    graph = f"(float[{shape}] a) => (y) {{ d = DequantizeLinear{axis}(w, f, n)  y = MatMul(a, d) }}"
    assert_repaired(parse(graph, 21, w=w, n=n, f=random.uniform(-1, 1, blocks).astype("float32")), tmp_path)


def size_of(compiled):
    return sum((compiled.folder / name).stat().st_size for name in compiled.library.files)


def test_the_reference_rounds_inputs_only_where_the_version_does(tmp_path):
    """The second product's order of groups has no kernel, so that one is a part."""
    weights = {"w": some("uint8", 64, 2, 16), "f": real(128), "g": np.arange(64, dtype="int32") // 32}
    product = f"{OWN}MatMulNBits<K = 64, N = 64, bits = 4, block_size = 32, accuracy_level = 4>"
    graph = f'(float[3,64] a) => (y, z) {{ y = {product}(a, w, f)  z = {product}(a, w, f, "", g) }}'
    files = load(parse(graph, **weights), tmp_path).save(tmp_path / "model")

    def levels(path):
        nodes = onnx.load(path).graph.node
        return [[each.i for each in node.attribute if each.name == "accuracy_level"] for node in nodes]

    assert (levels(files.original), levels(files.source)) == ([[4], [4]], [[], [4]])
    compiled = first_compiled(files, tmp_path / "compiled")
    inputs = samples_for(compiled.library.inputs, files.samples)
    _, expected = expected_outputs(files, compiled.library, this_machine(), inputs)
    for ours, theirs in zip(open_model(compiled, this_machine())(inputs).values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.values, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "depth", "block", "product", "stays_small"),
    [
        ("int4", 200, 32, "MatMul(a, d)", True),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                ("uint4", 256, 128, "Gemm<transB = 1>(a, d)", True),
                ("uint4", 301, 0, "Gemm<alpha = 2.0>(a, d)", True),
                ("int4", 240, 24, "MatMul(a, d)", False),
            ]
        ),
    ],
)
def test_dequantised_weights_of_4_bits_stay_small(kind, depth, block, product, stays_small, tmp_path):
    """Without blocks, each output has one scale."""
    columns, is_turned, lowest = 1020, "transB" in product, -8 if kind == "int4" else 0
    dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(kind.upper()))
    blocks = (-(-depth // block), columns) if block else (columns,)
    w, n = (RANDOM.integers(lowest, lowest + 16, shape).astype(dtype) for shape in ((depth, columns), blocks))
    weights = {name: x.T if is_turned else x for name, x in {"w": w, "f": real(*blocks), "n": n}.items()}
    axis = f"axis = {int(is_turned)}, block_size = {block}" if block else "axis = 1"
    graph = f"(float[3,{depth}] a) => (y) {{ d = DequantizeLinear<{axis}>(w, f, n)  y = {product} }}"
    _, compiled = assert_verified(parse(graph, 21, **weights), tmp_path)
    assert (size_of(compiled) < 10**5 + depth * columns) is stays_small


NET = """(float[1,6,12,12] x) => (y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w, b)  r = Relu(a)
    d = Conv<group = 16, pads = [1, 1, 1, 1]>(r, depthwise)
    c = Conv(d, v)  sum = Add(c, r)  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(sum)
    g = GlobalAveragePool(p)  f = Flatten(g)  h = Gemm<transB = 1>(f, m, n)  y = MatMul(h, k)
}"""
SHAPES = {
    "w": (16, 6, 3, 3),
    "b": (16,),
    "depthwise": (16, 1, 3, 3),
    "v": (16, 16, 1, 1),
    "m": (20, 16),
    "n": (20,),
    "k": (20, 30),
}


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self._left = iter([{"x": RANDOM.uniform(-1, 1, (1, 6, 12, 12)).astype("float32")} for _ in range(4)])

    def get_next(self):
        return next(self._left, None)


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        ("QDQ", "QInt8", "QInt8", True),
        pytest.param("QDQ", "QUInt8", "QUInt8", False, marks=slow),
        pytest.param("QOperator", "QUInt8", "QInt8", True, marks=slow),
        pytest.param("dynamic", None, "QUInt8", False, marks=slow),
    ],
)
def test_what_its_quantiser_writes_runs_in_integers(form, activations, weights, per_channel, tmp_path):
    model, paths = parse(NET, **SHAPES), (tmp_path / "float.onnx", tmp_path / "quantised.onnx")
    del model.opset_import[1:]
    onnx.save(onnx.shape_inference.infer_shapes(model), paths[0])
    options = {"weight_type": quantization.QuantType[weights], "per_channel": per_channel}
    if activations:
        options |= {
            "quant_format": quantization.QuantFormat[form],
            "activation_type": quantization.QuantType[activations],
        }
        quantization.quantize_static(*paths, Samples(), **options)
    else:
        quantization.quantize_dynamic(*paths, **options)
    files, _ = assert_verified(onnx.load(paths[1]), tmp_path, awkward=not per_channel)
    found = operators(onnx.load(files.prepared))
    assert found.count("Conv") == 1 and not {"Gemm", "MatMul"} & set(found)
    tasks = workers.extract(files, graph=GraphPlan()).tasks
    products = [task for task in tasks if task.multiply_add.precision == "int8"]
    assert len(products) >= 4
    if form != "dynamic" and per_channel:
        between = [task.variants[0].workloads[0].arguments for task in products[1:-1]]
        assert all("int8" in each.rpartition("TENSOR")[2] for each in between), (
            "a result isn't stored as bytes"
        )
