import math

import numpy as np
import pytest
import tvm
from tvm import s_tir, te, tirx

from tests.support import workers
from tvmflow.compiler.expressions import calls_in, nodes_in
from tvmflow.compiler.lowering.tiled.fast_math import exp_of_negative, vectorisable
from tvmflow.compiler.target.describe import tvm_target

SIZES = np.geomspace(1e-30, 3e38, 4000)
FINITE = np.concatenate([np.linspace(-110, 110, 400_000), np.linspace(-2, 2, 100_000), SIZES, -SIZES])
TRUE = {
    "exp": np.exp,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "sin": np.sin,
    "cos": np.cos,
    "log": np.log,
}


def evaluate(formula, values):
    values = np.resize(np.asarray(values, "float32"), -(-len(values) // 16) * 16)
    source = te.placeholder(values.shape)
    result = te.compute(values.shape, lambda i: vectorisable(formula(source[i])), name="result")
    schedule = s_tir.Schedule(te.create_prim_func([source, result]))
    schedule.vectorize(schedule.split(schedule.get_loops(schedule.get_sblock("result"))[0], [None, 16])[1])
    tensors = [tvm.runtime.tensor(values) for _ in range(2)]
    tvm.compile(schedule.mod, tvm_target(workers.environment_of()))(*tensors)
    return values.astype("float64"), tensors[1].numpy()


@pytest.mark.parametrize("name", TRUE)
def test_no_library_call_is_left(name):
    expr = vectorisable(getattr(tirx, name)(tirx.Var("x", "float32")))
    assert not [call for call in calls_in(expr) if call.op.name.endswith(name)]


@pytest.mark.parametrize(
    ("name", "relative", "absolute"),
    [
        ("exp", 3e-7, 2e-38),
        ("sigmoid", 1e-5, 2e-35),
        ("sigmoid", 0, 2e-7),
        ("tanh", 1e-6, 0),
        ("erf", 2e-6, 0),
        ("sin", 1e-6, 0),
        ("cos", 1e-6, 0),
    ],
)
def test_the_error_bound_holds_up_to_the_largest_inputs(name, relative, absolute):
    x, actual = evaluate(getattr(tirx, name), FINITE)
    with np.errstate(over="ignore"):
        expected = TRUE[name](x)
        overflows = np.isinf(expected.astype("float32"))
    assert np.isposinf(actual[overflows]).all()
    np.testing.assert_allclose(actual[~overflows], expected[~overflows], rtol=relative, atol=absolute)


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        *(("exp", 0, np.inf), ("sigmoid", 0, 1), ("tanh", -1, 1), ("erf", -1, 1)),
        *(("sin", np.nan, np.nan), ("cos", np.nan, np.nan), ("log", np.nan, np.inf)),
    ],
)
def test_infinities_give_the_limits_and_nan_stays_nan(name, low, high):
    odd_nan = np.array([0x7FC001FF], "uint32").view("float32")[0]
    _, actual = evaluate(getattr(tirx, name), np.array([-np.inf, np.inf, np.nan, odd_nan], "float32"))
    np.testing.assert_array_equal(actual[:4], [low, high, np.nan, np.nan])


@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_a_saturating_function_reaches_one_and_never_passes_it(name):
    x, actual = evaluate(getattr(tirx, name), FINITE)
    assert np.abs(actual).max() == 1
    np.testing.assert_array_equal(actual[np.abs(x) > 9.1], np.sign(x[np.abs(x) > 9.1]))
    # GELU adds 1 to it, which leaves only the last digits.
    np.testing.assert_allclose(actual[x < -2.8], TRUE[name](x[x < -2.8]), rtol=0, atol=7e-8)


@pytest.mark.parametrize(
    "formula", [lambda x: tirx.erf(x / 2**0.5) + 1.0, lambda x: (0.5 + tirx.erf(x * 0.5**0.5) * 0.5) * 2.0]
)
def test_the_sum_inside_gelu_is_cheaper_than_an_erf_and_reaches_both_limits(formula):
    x, actual = evaluate(formula, [*FINITE, np.inf, -np.inf, np.nan])
    np.testing.assert_allclose(actual, 1 + TRUE["erf"](x / 2**0.5), rtol=0, atol=1e-6)
    np.testing.assert_array_equal(actual[np.abs(x) > 9], 1 + np.sign(x[np.abs(x) > 9]))
    y = tirx.Var("y", "float32")
    assert len(nodes_in(vectorisable(formula(y)), tirx.Select)) < len(
        nodes_in(vectorisable(tirx.erf(y)), tirx.Select)
    )


def test_the_logarithm_of_any_float():
    bits = np.random.default_rng(0).integers(0, 0x7F800000, 400_000, "uint32")
    near_one = 1 + np.arange(-2000, 2000) * 2.0**-23
    x, actual = evaluate(tirx.log, [*bits.view("float32"), *near_one, 1e-45, 0, -0.0, -1e-45, -1])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, np.log(x), rtol=1e-6)


def test_the_exponential_of_softmax():
    x, actual = evaluate(lambda x: exp_of_negative(x.asobject()), [*FINITE[FINITE <= 0], -np.inf, np.nan])
    np.testing.assert_allclose(actual, np.exp(x), rtol=1e-5, atol=1e-37)
    assert not actual[x < -100].any()


def test_functions_nest_across_a_branch():
    def nested(x):
        return tirx.erf(tirx.sigmoid(tirx.if_then_else(x < 0, tirx.exp(tirx.tanh(x)), x)))

    x, actual = evaluate(nested, np.linspace(-3, 3, 64))
    expected = TRUE["erf"](TRUE["sigmoid"](np.where(x < 0, np.exp(np.tanh(x)), x)))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
