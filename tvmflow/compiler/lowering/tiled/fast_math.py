"""float32 functions as plain arithmetic, which stays in vector registers. The C library's go lane by lane.

docs/reference/kernels.md gives their error bounds. NaN stays NaN.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import tvm
import tvm_ffi
from tvm import tirx

from tvmflow.compiler.expressions import is_branch, nodes_in
from tvmflow.compiler.lowering.legalise.scalars import ROUNDER, float32, hidden

Expr: TypeAlias = tirx.Expr
Bind = Callable[[Expr], Expr]

_LOG2_E = 1 / math.log(2)
_ROUNDER_BITS = 0x4B400000
_LN2_HIGH = 0.693359375
"""Few enough bits for its product with any exponent to be exact."""
_EXP_SERIES = (1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.00836871, 0.00138146)
_EXP2_SERIES = (1.0, 0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272)
"""Fitted for the least relative error between -1/2 and 1/2."""
_ERF_SERIES = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
"""Abramowitz and Stegun, formula 7.1.26."""
_SMALL_ERF = tuple(2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(5))
_SMALL_TANH = (1.0, -1 / 3, 2 / 15, -17 / 315, 62 / 2835)
_SINE_SERIES = tuple((-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(6))
_LOG_SERIES = tuple(2 / (2 * n + 1) for n in range(5))
_ROOT_OF_HALF_BITS = 0x3F3504F3
_TURN_BITS = 0x145F306DC9C882A53F84EAFA3EA69BB81B6C52B3278872083FC
"""2**203 over 2 pi."""
_TURNS_A_RADIAN = (
    *((_TURN_BITS >> place) % 2**29 * 2.0 ** (place - 203) for place in range(174, 57, -29)),
    _TURN_BITS % 2**58 * 2.0**-203,
)
"""In parts of 29 bits, whose products with a float32 are exact, and a rest."""


def vectorisable(expr: Expr) -> Expr:
    """Replace the calls that this module has a version of."""
    # TVM rounds to bfloat16 by repeating the expression, and can't vectorise a repeated `Let`.
    return expr if str(expr.ty.dtype) == "bfloat16" else _Scope().rewritten(expr)


def exp_of_negative(x: Expr) -> Expr:
    """For softmax, in which nothing overflows and the smallest terms needn't keep their last digits."""
    scope = _Scope()
    x = scope.bind(x)
    result = _exp2(_at_least(-125, x * float32(_LOG2_E)), scope.bind)
    return scope.closed(tirx.Select(x < float32(-86), float32(0), result))


class _Scope:
    """Names intermediate values, since TVM's passes walk a shared expression once for each use.

    The names form one flat chain: TVM's analyzer fails on a `Let` inside the value of another. It also
    fails on a name whose bounds it can work out, so no value may have any.
    """

    def __init__(self) -> None:
        self._bindings: list[tuple[tirx.Var, Expr]] = []

    def rewritten(self, expr: Expr) -> Expr:
        return self.closed(
            tvm_ffi.structural_mutate(expr, [(tvm.ir.Call, self._call), (tirx.Add, self._sum)])
        )

    def closed(self, result: Expr) -> Expr:
        for variable, value in reversed(self._bindings):
            result = tirx.Let(variable, value, result)
        return result

    def _call(self, call: tvm.ir.Call, mutator: tvm_ffi.StructuralMutator) -> Expr:
        if is_branch(call):
            # What an arm loads must stay behind its condition.
            return tirx.if_then_else(mutator.mutate(call.args[0]), *map(vectorisable, call.args[1:]))
        call = mutator.default_mutate(call)
        name = str(call.op.name).rpartition(".")[2]
        if name == "pow" and isinstance(call.args[1], tirx.FloatImm):
            name = {2: "square", 3: "cube"}.get(call.args[1].value, name)
        if name not in _FUNCTIONS or str(call.ty.dtype) != "float32" or not _can_be_named(call):
            return call
        return _FUNCTIONS[name](self._argument(call.args[0]), self.bind)

    def _sum(self, total: tirx.Add, mutator: tvm_ffi.StructuralMutator) -> Expr:
        """GELU adds 1 to an erf. That rounds away the digits that its series near zero would keep."""
        if not (found := _erf_plus_one(total)):
            return mutator.default_mutate(total)
        x, scale = mutator.mutate(found[0]), float32(found[1])
        if not _can_be_named(x):
            return tirx.erf(x) * scale + scale
        if isinstance(x, tirx.Div) and isinstance(x.b, tirx.FloatImm) and 1 < x.b.value < 2:
            x = x.a * float32(1 / x.b.value)  # By the root of 2. A product takes a tenth of the time.
        x = self._argument(x)
        return _signed(x, _size_of_erf(x, self.bind), self.bind) * scale + scale

    def _argument(self, x: Expr) -> Expr:
        may_have_bounds = nodes_in(x, tirx.Cast, tirx.Min, tirx.Max, tirx.Select)
        return self.bind(hidden(x) if may_have_bounds else x)

    def bind(self, value: Expr) -> Expr:
        self._bindings.append((tirx.Var("t", value.ty), value))
        return self._bindings[-1][0]


def _erf_plus_one(total: tirx.Add) -> tuple[Expr, float] | None:
    """Return x and c, if the sum is c * erf(x) + c."""
    constant, term = (total.a, total.b) if isinstance(total.a, tirx.FloatImm) else (total.b, total.a)
    if not isinstance(constant, tirx.FloatImm) or str(constant.ty.dtype) != "float32":
        return None
    scale = 1.0
    if isinstance(term, tirx.Mul) and isinstance(term.b, tirx.FloatImm):
        term, scale = term.a, term.b.value
    is_erf = isinstance(term, tvm.ir.Call) and str(term.op.name).endswith(".erf")
    return (term.args[0], scale) if is_erf and scale == constant.value else None


def _can_be_named(expr: Expr) -> bool:
    """TVM doesn't rewrite a cast to bfloat16 inside the value of a `Let`, and LLVM has none."""
    casts = nodes_in(expr, tirx.Cast)
    return not nodes_in(expr, tirx.Let) and all(str(cast.ty.dtype) != "bfloat16" for cast in casts)


def _exp(x: Expr, bind: Bind) -> Expr:
    """Write exp(x) as exp(rest) * 2**exponent, with the rest near zero."""
    bounded = bind(_at_most(89, x))
    exponent = bind(tirx.reinterpret("int32", bounded * float32(_LOG2_E) + float32(ROUNDER))) - _ROUNDER_BITS
    whole = exponent.astype("float32")
    rest = bind(whole * float32(_LN2_HIGH - math.log(2)) + (whole * float32(-_LN2_HIGH) + bounded))
    # Two factors, so that the result overflows just where the true one does.
    half = exponent >> 1
    result = _polynomial(rest, _EXP_SERIES) * _two_to(half + 127) * _two_to(exponent - half + 127)
    return tirx.Select(x < float32(-87.3), float32(0), result)


def _exp2(power: Expr, bind: Bind) -> Expr:
    """A cheaper 2**power for powers within 126 of zero. It leaves the rounding of `power` uncorrected."""
    power, biased = bind(power), float32(ROUNDER + 127)
    rounded = bind(power + biased)
    fraction = bind(power - (rounded - biased))
    return _polynomial(fraction, _EXP2_SERIES) * _two_to(tirx.reinterpret("int32", rounded))


def _sigmoid(x: Expr, bind: Bind) -> Expr:
    # The far tail is cut to zero, which also keeps slow subnormal numbers out of later kernels.
    decay = _exp2(_at_least(-60, x * float32(-_LOG2_E)), bind)
    return tirx.Select(x < float32(-80), float32(0), float32(1) / (decay + float32(1)))


def _tanh(x: Expr, bind: Bind) -> Expr:
    growth = _exp2(_at_most(60, tirx.abs(x) * float32(2 * _LOG2_E)), bind)
    return _odd(x, _SMALL_TANH, float32(1) - float32(2) / (growth + float32(1)), bind)


def _erf(x: Expr, bind: Bind) -> Expr:
    return _odd(x, _SMALL_ERF, _size_of_erf(x, bind), bind)


def _size_of_erf(x: Expr, bind: Bind) -> Expr:
    step = bind(float32(1) / (_at_most(10, tirx.abs(x)) * float32(0.3275911) + float32(1)))
    bell = _exp2(_at_least(-60, x * x * float32(-_LOG2_E)), bind)
    return float32(1) - step * _polynomial(step, _ERF_SERIES) * bell


def _odd(x: Expr, series: Sequence[float], magnitude: Expr, bind: Bind) -> Expr:
    """An odd function: its series near zero, where `magnitude` loses its digits, and that elsewhere."""
    far = _signed(x, magnitude, bind)
    return tirx.Select(tirx.abs(x) < float32(0.3), x * _polynomial(bind(x * x), series), far)


def _signed(x: Expr, magnitude: Expr, bind: Bind) -> Expr:
    magnitude = bind(magnitude)
    return tirx.Select(x < float32(0), magnitude * float32(-1), magnitude)


def _sine(x: Expr, bind: Bind, *, ahead: float = 0) -> Expr:
    """Count x in half turns, in float64 and a few bits of 1/pi at a time, so that a huge x stays right."""
    wide = bind(x.astype("float64"))
    *exact, rest = (wide * tirx.const(part, "float64") for part in _TURNS_A_RADIAN)
    fractions = [turns - tirx.nearbyint(turns) for turns in map(bind, exact)]
    half_turns = bind(sum(fractions, rest) * tirx.const(2, "float64") + tirx.const(ahead, "float64"))
    nearest = bind(tirx.nearbyint(half_turns))
    offset = bind((half_turns - nearest).astype("float32"))
    is_odd = tirx.reinterpret("uint32", nearest.astype("float32") + float32(ROUNDER)) << 31
    value = tirx.reinterpret("uint32", offset * _polynomial(bind(offset * offset), _SINE_SERIES))
    result = tirx.reinterpret("float32", value ^ is_odd)
    return result if ahead else tirx.Select(tirx.abs(x) < float32(1e-4), x, result)


def _log(x: Expr, bind: Bind) -> Expr:
    """Write x as mantissa * 2**exponent, with the mantissa near one."""
    is_tiny = x < float32(2.0**-126)
    bits = tirx.reinterpret("int32", bind(tirx.Select(is_tiny, x * float32(2.0**23), x))) & 0x7FFFFFFF
    exponent = (bits - _ROOT_OF_HALF_BITS) >> 23
    mantissa = bind(tirx.reinterpret("float32", bits - exponent * 2**23))
    ratio = bind((mantissa - float32(1)) / (mantissa + float32(1)))
    whole = exponent.astype("float32") - tirx.Select(is_tiny, float32(23), float32(0))
    result = whole * float32(math.log(2)) + ratio * _polynomial(bind(ratio * ratio), _LOG_SERIES)
    finite = tirx.Select(x < float32(math.inf), result, x)
    return tirx.Select(
        x <= float32(0), tirx.Select(x < float32(0), float32(math.nan), float32(-math.inf)), finite
    )


def _two_to(biased_exponent: Expr) -> Expr:
    return tirx.reinterpret("float32", biased_exponent << 23)


# TVM's min and max give their second operand when either is NaN.
def _at_least(bound: float, x: Expr) -> Expr:
    return tirx.Max(float32(bound), x)


def _at_most(bound: float, x: Expr) -> Expr:
    return tirx.Min(float32(bound), x)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    result = float32(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + float32(coefficient)
    return result


_FUNCTIONS: dict[str, Callable[[Expr, Bind], Expr]] = {
    "exp": _exp,
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "erf": _erf,
    "sin": _sine,
    "cos": functools.partial(_sine, ahead=0.5),
    "log": _log,
    "square": lambda x, _: x * x,
    "cube": lambda x, _: x * x * x,
}
