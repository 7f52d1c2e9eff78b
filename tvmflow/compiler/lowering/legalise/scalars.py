"""Arithmetic on one value that is right for every value.

TVM's simplifier and LLVM reason about data as they do about indices: no sum overflows, no divisor is zero,
and nothing is NaN. These formulas leave them no room for that.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import tvm_ffi
from tvm import tirx
from tvm.target import Target

Expr: TypeAlias = tirx.Expr
Binary = Callable[[Expr, Expr], Expr]

ROUNDER = 1.5 * 2**23
"""Adding it leaves a small float32's nearest integer in the low bits of the sum."""


def float32(value: float) -> Expr:
    return tirx.const(value, "float32")


def dtype_of(x: Expr) -> str:
    return str(x.ty.dtype)


def is_float(dtype: str) -> bool:
    return "float" in dtype


def is_integer(dtype: str) -> bool:
    return "int" in dtype


def bits_of(dtype: str) -> int:
    return int(dtype.lstrip("buintfloa"))


def is_nan(x: Expr) -> Expr:
    """TVM's own test takes a vector apart."""
    return tirx.Not(compared(tirx.EQ, x, x))


def truncated(x: Expr, dtype: str) -> Expr:
    """An integer's low bits, of which the simplifier knows no more than their type.

    It can't see through an XOR. And the cast is unsigned, since TVM widens a signed one inside an index.
    """
    unsigned = f"uint{bits_of(dtype)}"
    if is_integer(dtype_of(x)):  # TVM refuses to cast a literal that the type can't hold.
        x = tirx.BitwiseXor(x, _like(x, 0))
    return tirx.reinterpret(dtype, tirx.BitwiseXor(tirx.Cast(unsigned, x), tirx.const(0, unsigned)))


def wrapping(operation: Binary, a: Expr, b: Expr) -> Expr:
    """LLVM is told that integers never overflow, so they are given room. It narrows them again by itself."""
    dtype = dtype_of(a)
    unsigned = f"uint{bits_of(dtype)}"
    wide = "uint64" if bits_of(dtype) < 64 or on_gpu() else "uint128"
    return truncated(operation(*(truncated(x, unsigned).astype(wide) for x in (a, b))), dtype)


def difference(a: Expr, b: Expr) -> Expr:
    """Integers go by the complement, since an unsigned result mustn't fall below zero either."""
    if is_float(dtype_of(a)):  # TVM would cancel `x - x` and `x + y - y`.
        return tirx.Sub(a if isinstance(a, tirx.FloatImm) else hidden(a), b)
    return wrapping(lambda x, y: x + y + _like(x, 1), a, tirx.BitwiseNot(b))


def negative(x: Expr) -> Expr:
    return difference(_like(x, 0), x)


def absolute(x: Expr) -> Expr:
    return x if dtype_of(x).startswith("u") else tirx.Select(x < _like(x, 0), negative(x), x)


def quotient(divide: Binary, a: Expr, b: Expr) -> Expr:
    """A divisor of 0 gives `a`, though an ONNX model raises an error. One of -1 may overflow, and wraps."""
    result = divide(a, _harmless(b))
    if dtype_of(b).startswith("u") or (isinstance(b, tirx.IntImm) and b.value != -1):
        return result
    return wrapping(tirx.Mul, result, tirx.Select(tirx.EQ(b, _like(b, -1)), _like(b, -1), _like(b, 1)))


def remainder(divide: Binary, a: Expr, b: Expr) -> Expr:
    return divide(a, _harmless(b))


def _harmless(divisor: Expr) -> Expr:
    """Return 1 in place of the divisors on which a CPU traps."""
    if isinstance(divisor, tirx.IntImm):
        return _like(divisor, 1) if divisor.value in (0, -1) else divisor
    traps = tirx.EQ(divisor, _like(divisor, 0))
    if not dtype_of(divisor).startswith("u"):
        traps = tirx.Or(traps, tirx.EQ(divisor, _like(divisor, -1)))
    return tirx.Select(traps, _like(divisor, 1), divisor)


def hidden(x: Expr) -> Expr:
    """The same float, of which the simplifier knows nothing."""
    return tirx.reinterpret(dtype_of(x), tirx.reinterpret(f"uint{bits_of(dtype_of(x))}", x))


def compared(comparison: Binary, a: Expr, b: Expr) -> Expr:
    """Of floats. Both are hidden, or `x == x` would be true, and `not a < b` would be `a >= b`."""
    a = a if isinstance(a, tirx.FloatImm) else hidden(a)
    return tirx.NE(truncated(comparison(a, b), "uint32"), tirx.const(0, "uint32"))


def greater_of(a: Expr, b: Expr) -> Expr:
    """NaN if either is."""
    return _extreme(tirx.GT, a, b)


def lesser_of(a: Expr, b: Expr) -> Expr:
    return _extreme(tirx.LT, a, b)


def _extreme(beats: Binary, a: Expr, b: Expr) -> Expr:
    a, b = (b, a) if isinstance(a, tirx.FloatImm) else (a, b)
    picked = tirx.Select(beats(b, a), b, a)
    is_number = isinstance(b, tirx.FloatImm) and not math.isnan(b.value)
    return picked if is_number else tirx.Select(is_nan(b), b, picked)


def with_min_and_max(formula: Expr) -> Expr:
    """For a CPU, where those give their second operand if either is NaN. They name each operand once."""

    def shorten(choice: tirx.Select) -> Expr:
        test, arms = choice.condition, [choice.true_value, choice.false_value]
        if isinstance(test, tirx.LT | tirx.GT) and is_float(dtype_of(choice)):
            ascending = [test.a, test.b] if isinstance(test, tirx.LT) else [test.b, test.a]
            for pick, order in ((tirx.Min, ascending), (tirx.Max, ascending[::-1])):
                if tvm_ffi.structural_equal(arms, order):
                    return pick(*arms)
        return choice

    return tvm_ffi.structural_map(formula, (tirx.Select, shorten))


def sign(x: Expr) -> Expr:
    if dtype_of(x).startswith("u"):
        return tirx.Min(x, _like(x, 1))
    return tirx.Select(x > _like(x, 0), _like(x, 1), tirx.Select(x < _like(x, 0), _like(x, -1), x))


def converted(x: Expr, dtype: str) -> Expr:
    """To anything but float32 or float64. A float that is too large for a narrow integer wraps round."""
    if is_float(dtype):
        return _in_16_bits(x, dtype)
    if dtype == "bool":
        return tirx.Not(compared(tirx.EQ, x, _like(x, 0)))
    if is_float(dtype_of(x)):
        real = x if dtype_of(x) == "float64" else x.astype("float32")
        x = tirx.Cast("int32" if bits_of(dtype) < 32 or dtype == "int32" else "int64", real)
        if dtype == "uint64":
            half = _like(real, 2.0**63)
            upper = tirx.BitwiseXor(tirx.Cast("int64", real - half), tirx.min_value("int64"))
            x = tirx.Select(real >= half, upper, x)
    return truncated(x, dtype)


def log_of_one_plus(x: Expr) -> Expr:
    """For a finite x. It undoes the rounding of the sum, which would lose a small x."""
    total = hidden(x + _like(x, 1))
    return tirx.Select(tirx.EQ(total, _like(x, 1)), x, tirx.log(total) * x / (total - _like(x, 1)))


def _in_16_bits(x: Expr, dtype: str) -> Expr:
    """TVM refuses a literal that float16 can't hold, and doesn't round a bfloat16 that isn't stored."""
    real = hidden(x if dtype_of(x) == "float64" and dtype == "float16" else x.astype("float32"))
    if dtype == "bfloat16":
        bits = tirx.reinterpret("uint32", real)
        half = ((bits >> _like(bits, 16)) & _like(bits, 1)) + _like(bits, 0x7FFF)
        rounded = tirx.reinterpret("float32", wrapping(tirx.Add, bits, half) & _like(bits, 0xFFFF0000))
        real = tirx.Select(is_nan(real), real, rounded)
    return tirx.Cast(dtype, real)


def _like(x: Expr, value: float) -> Expr:
    return tirx.const(value, dtype_of(x))


def on_gpu() -> bool:
    target = Target.current(allow_none=True)
    return target is not None and target.kind.name != "llvm"
