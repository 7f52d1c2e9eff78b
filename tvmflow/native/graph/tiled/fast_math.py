"""float32 functions as plain arithmetic, which stays in vector registers. The C library's go lane by lane.

docs/kernels.md gives their error bounds. NaN stays NaN.
"""

import math
from collections.abc import Callable, Sequence

import tvm
import tvm_ffi
from tvm import tirx

Expr = tirx.Expr

_LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2**23
"""Adding it leaves a small number's nearest integer in the low bits of the sum."""
_LN2_HIGH = 0.693359375
"""Few enough bits for its product with any exponent to be exact."""
_EXP_SERIES = (1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.00836871, 0.00138146)
_EXP2_SERIES = (1.0, 0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272)
"""Fitted for the least relative error between -1/2 and 1/2."""
_ERF_SERIES = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
"""Abramowitz and Stegun, formula 7.1.26."""
_SMALL_ERF = tuple(2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(5))
_SMALL_TANH = (1.0, -1 / 3, 2 / 15, -17 / 315, 62 / 2835)


def vectorisable(expr: Expr) -> Expr:
    """Replace the calls that this module has a version of."""

    def replace(call: tvm.ir.Call) -> Expr:
        name = str(call.op.name).rpartition(".")[2]
        if name not in (*_FUNCTIONS, "pow") or str(call.ty.dtype) != "float32":
            return call
        if name != "pow":
            return _let(call.args[0], _FUNCTIONS[name])
        base, exponent = call.args
        if isinstance(exponent, tirx.FloatImm) and exponent.value in (2, 3):
            return _let(base, lambda x: x * x if exponent.value == 2 else x * x * x)
        return call

    return tvm_ffi.structural_map(expr, (tvm.ir.Call, replace))


def _exp(x: Expr) -> Expr:
    """Write exp(x) as exp(r) * 2**n, with r near zero."""

    def reduced(x: Expr, exponent: Expr) -> Expr:
        n = exponent.astype("float32")
        rest = n * _float(_LN2_HIGH - math.log(2)) + (n * _float(-_LN2_HIGH) + x)
        series = _let(rest, lambda r: _polynomial(r, _EXP_SERIES))
        # Two factors, so that the result overflows just where the true one does.
        return _let(exponent >> 1, lambda half: series * _two_to(half + 127) * _two_to(exponent - half + 127))

    def bounded(x: Expr) -> Expr:
        rounded = tirx.reinterpret("int32", x * _float(_LOG2_E) + _float(_ROUNDER)) - 0x4B400000
        return _let(rounded, lambda exponent: reduced(x, exponent))

    return tirx.Select(x < _float(-87.3), _float(0), _let(_at_most(89, x), bounded))


def _exp2(power: Expr) -> Expr:
    """A cheaper 2**power for powers within 126 of zero. It leaves the rounding of `power` uncorrected."""
    biased = _float(_ROUNDER + 127)

    def split(z: Expr, rounded: Expr) -> Expr:
        series = _let(z - (rounded - biased), lambda fraction: _polynomial(fraction, _EXP2_SERIES))
        return series * _two_to(tirx.reinterpret("int32", rounded))

    return _let(power, lambda z: _let(z + biased, lambda rounded: split(z, rounded)))


def _sigmoid(x: Expr) -> Expr:
    # The far tail is cut to zero, which also keeps slow subnormal numbers out of later kernels.
    decay = _exp2(_at_least(-60, x * _float(-_LOG2_E)))
    return tirx.Select(x < _float(-80), _float(0), _float(1) / (decay + _float(1)))


def _tanh(x: Expr) -> Expr:
    growth = _exp2(_at_most(60, tirx.abs(x) * _float(2 * _LOG2_E)))
    return _odd(x, _SMALL_TANH, _float(1) - _float(2) / (growth + _float(1)))


def _erf(x: Expr) -> Expr:
    step = _float(1) / (_at_most(10, tirx.abs(x)) * _float(0.3275911) + _float(1))
    tail = _let(step, lambda t: t * _polynomial(t, _ERF_SERIES))
    return _odd(x, _SMALL_ERF, _float(1) - tail * _exp2(_at_least(-60, x * x * _float(-_LOG2_E))))


def _odd(x: Expr, series: Sequence[float], magnitude: Expr) -> Expr:
    """An odd function: its series near zero, where `magnitude` loses its digits, and that elsewhere."""
    far = _let(magnitude, lambda m: tirx.Select(x < _float(0), m * _float(-1), m))
    return tirx.Select(tirx.abs(x) < _float(0.3), x * _let(x * x, lambda s: _polynomial(s, series)), far)


def _two_to(biased_exponent: Expr) -> Expr:
    return tirx.reinterpret("float32", biased_exponent << 23)


# TVM's min and max give their second operand when either is NaN.
def _at_least(bound: float, x: Expr) -> Expr:
    return tirx.Max(_float(bound), x)


def _at_most(bound: float, x: Expr) -> Expr:
    return tirx.Min(_float(bound), x)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    result = _float(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + _float(coefficient)
    return result


def _let(value: Expr, body: Callable[[Expr], Expr]) -> Expr:
    """Name a value: TVM's passes walk a shared expression once for each use."""
    variable = tirx.Var("t", value.ty)
    return tirx.Let(variable, value, body(variable))


def _float(value: float) -> Expr:
    return tirx.const(value, "float32")


_FUNCTIONS = {"exp": _exp, "sigmoid": _sigmoid, "tanh": _tanh, "erf": _erf}
