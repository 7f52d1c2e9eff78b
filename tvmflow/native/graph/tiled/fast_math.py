"""float32 functions as plain arithmetic, which stays in vector registers. The C library's take a lane at a time.

exp and sigmoid are within 3e-7 of the true value, relatively; tanh and erf within 5e-7, absolutely.
NaN stays NaN.
"""

import math
from collections.abc import Callable, Sequence

import tvm
import tvm_ffi
from tvm import tirx

Expr = tirx.Expr

_ROUNDER = 1.5 * 2**23
"""Adding it leaves a small number's nearest integer in the low bits of the sum."""
_LN2_HIGH = 0.693359375
"""Few enough bits for its product with any exponent to be exact."""
_EXP_SERIES = (1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.00836871, 0.00138146)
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
    # Two factors, so that results overflow and underflow just where the true ones do.
    def scaled(series: Expr, exponent: Expr) -> Expr:
        return _let(exponent >> 1, lambda half: series * _power_of_two(half) * _power_of_two(exponent - half))

    return tirx.Select(x < _float(-87.3), _float(0), _reduced_exp(_clamp(x, -87.3, 89), scaled))


def _bounded_exp(x: Expr) -> Expr:
    """exp of x clamped to [-87, 87], where a single factor is enough."""
    return _reduced_exp(_clamp(x, -87, 87), lambda series, exponent: series * _power_of_two(exponent))


def _reduced_exp(value: Expr, finish: Callable[[Expr, Expr], Expr]) -> Expr:
    """Write exp(x) as exp(r) * 2**n with r near zero, and let `finish` join the two."""

    def from_shifted(x: Expr, shifted: Expr) -> Expr:
        exponent = tirx.reinterpret("int32", shifted) - 0x4B400000
        rest = _let(
            exponent.astype("float32"),
            lambda n: n * _float(_LN2_HIGH - math.log(2)) + (n * _float(-_LN2_HIGH) + x),
        )
        return finish(_let(rest, lambda r: _polynomial(r, _EXP_SERIES)), exponent)

    return _let(
        value, lambda x: _let(x * _float(1 / math.log(2)) + _float(_ROUNDER), lambda s: from_shifted(x, s))
    )


def _sigmoid(x: Expr) -> Expr:
    # The far tail is cut to zero, which also keeps slow subnormal numbers out of later kernels.
    return tirx.Select(x < _float(-80), _float(0), _float(1) / (_float(1) + _bounded_exp(x * _float(-1))))


def _tanh(x: Expr) -> Expr:
    return _odd(x, _SMALL_TANH, _float(1) - _float(2) / (_bounded_exp(tirx.abs(x) * _float(2)) + _float(1)))


def _erf(x: Expr) -> Expr:
    step = _float(1) / (tirx.abs(x) * _float(0.3275911) + _float(1))
    tail = _let(step, lambda t: t * _polynomial(t, _ERF_SERIES))
    return _odd(x, _SMALL_ERF, _float(1) - tail * _bounded_exp(tirx.Max(_float(-30), x * x * _float(-1))))


def _odd(x: Expr, series: Sequence[float], magnitude: Expr) -> Expr:
    """An odd function: its series near zero, where `magnitude` loses its digits, and that elsewhere."""
    far = _let(magnitude, lambda m: tirx.Select(x < _float(0), m * _float(-1), m))
    return tirx.Select(tirx.abs(x) < _float(0.3), x * _let(x * x, lambda s: _polynomial(s, series)), far)


def _power_of_two(exponent: Expr) -> Expr:
    return tirx.reinterpret("float32", (exponent + 127) << 23)


def _clamp(x: Expr, low: float, high: float) -> Expr:
    # TVM's min and max give their second operand when either is NaN.
    return tirx.Min(_float(high), tirx.Max(_float(low), x))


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
