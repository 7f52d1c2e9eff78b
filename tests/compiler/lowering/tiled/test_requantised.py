"""Values that are quantised and at once dequantised again, against numpy's."""

import numpy as np
import pytest
from tvm import relax, topi

from tests.compiler.lowering.tiled.checking import compiled
from tests.compiler.lowering.tiled.test_schedules_are_right import seeds
from tests.models.graphs import parse
from tests.support import workers
from tvmflow import models
from tvmflow.compiler.lowering.tiled.parse import parse as parse_relax
from tvmflow.compiler.lowering.tiled.requantised import is_round_trip
from tvmflow.compiler.measure.libraries import open_model
from tvmflow.config.settings import Settings
from tvmflow.domain.model_jobs import Compiled


def run(model, folder, **inputs):
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    library = compiled(models.load(Settings(model=str(folder / "net.onnx"))).save(folder / "model"), folder)
    (found,) = open_model(Compiled(folder, library), workers.environment_of("native"))(inputs).values()
    return found, library


@pytest.mark.parametrize("seed", seeds(2, 12))
def test_a_residual_block_of_bytes_is_exact_and_one_kernel(seed, tmp_path):
    """The scales are powers of two, so that many values lie midway between two steps."""
    random, dtype = np.random.default_rng(seed), ("uint8", "int8")[seed % 2]
    limits = np.iinfo(dtype)

    def draw(*shape):
        return np.asarray(random.integers(limits.min, limits.max, shape, dtype, endpoint=True))

    def rounded(values, scale, zero):
        return (np.rint(values / scale) + zero).clip(limits.min, limits.max)

    x, skip, w = draw(20, 8), draw(20, 32), random.integers(-3, 4, (8, 32), "int8")
    zeros = {name: draw() for name in ("zx", "zq", "zd", "zs", "zy")}
    scales = {
        name: np.float32(2.0 ** random.integers(-1, 3)) for name in ("sx", "sw", "sq", "sd", "ss", "sy")
    }
    bias = random.integers(-50, 50, 32).astype("float32")
    graph = f"""({dtype}[20,8] x, {dtype}[20,32] skip) => (y) {{
        a = DequantizeLinear(x, sx, zx)  b = DequantizeLinear(w, sw)  p = MatMul(a, b)  c = Add(p, bias)
        q = QuantizeLinear(c, sq, zq)  d = DequantizeLinear(q, sd, zd)  e = DequantizeLinear(skip, ss, zs)
        f = Add(d, e)  y = QuantizeLinear(f, sy, zy) }}"""
    found, library = run(parse(graph, w=w, bias=bias, **zeros, **scales), tmp_path, x=x, skip=skip)
    z, s = {name: float(zero) for name, zero in zeros.items()}, scales
    q = rounded((x - z["zx"]) @ w * s["sx"] * s["sw"] + bias, s["sq"], z["zq"])
    expected = rounded((q - z["zd"]) * s["sd"] + (skip - z["zs"]) * s["ss"], s["sy"], z["zy"])
    np.testing.assert_array_equal(found, expected.astype(dtype), strict=True)
    assert library.kernels == 1


def test_a_round_trip_clips_and_takes_nan_to_the_lowest_value(tmp_path):
    x = np.resize(np.float32([np.nan, np.inf, -np.inf, 1e30, 0.25, 0.75, -0.25, -64, 200]), (4, 16))
    graph = "(float[4,16] x) => (y) { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"
    found, _ = run(parse(graph, s=np.float32(0.5), z=np.uint8(7)), tmp_path, x=x)
    expected = np.resize(np.float32([-3.5, 124, -3.5, 124, 0, 1, 0, -3.5, 124]), (4, 16))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("scale", [0.5, -0.5, np.inf])
def test_a_max_pool_of_dequantised_values_keeps_the_nan_of_an_infinite_scale(scale, tmp_path):
    x = np.random.default_rng(0).integers(0, 6, (1, 16, 6, 6), "uint8")
    graph = """(uint8[1,16,6,6] x) => (y) {
        a = DequantizeLinear(x, s, z)  y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a) }"""
    found, _ = run(parse(graph, s=np.float32(scale), z=np.uint8(3)), tmp_path, x=x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found, ((x - 3.0) * scale).reshape(1, 16, 3, 2, 3, 2).max((3, 5)))


def test_a_users_functions_of_those_names_keep_their_meaning():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((4, 16), "float32"))
    with builder.function("main", [x]):
        value = x
        for name in ("quantise", "dequantise"):
            value = builder.emit_te(topi.negative, value, primfunc_name_hint=name)
        builder.emit_func_output(value)
    assert not any(map(is_round_trip, parse_relax(builder.get(), "auto").nodes))
