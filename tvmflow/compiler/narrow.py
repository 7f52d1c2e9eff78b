"""Arithmetic on values that are narrower than float32: bytes, and bfloat16 in the bits of a uint16."""

import functools
import operator
from collections.abc import Sequence

from tvm import tirx

from tvmflow.compiler.expressions import calls_in, nodes_in
from tvmflow.domain.instructions import ATTRIBUTE, FLOAT32, INSTRUCTIONS, Instruction

NAN_BITS = 0x7FC0
"""Of a bfloat16."""


def instruction_of(function: tirx.PrimFunc) -> Instruction:
    return INSTRUCTIONS.get(str((function.attrs or {}).get(ATTRIBUTE)), FLOAT32)


def widened(bits: tirx.Expr) -> tirx.Expr:
    """A bfloat16 is the upper half of a float32."""
    return tirx.reinterpret("float32", bits.astype("uint32") << tirx.const(16, "uint32"))


def in_one_word(halves: Sequence[tirx.Expr]) -> tirx.Expr:
    """Two bfloat16 as they lie in memory. Unlike every second half, whole words can be stored as a vector."""
    low, high = (half.astype("uint32") for half in halves)
    return low | high << tirx.const(16, "uint32")


def word_product(total: str, left: Sequence[tirx.Expr], right: Sequence[tirx.Expr]) -> tirx.Expr:
    """The plain form of an instruction: what it adds to a sum, for one word of each operand."""

    def value(x: tirx.Expr, step: int) -> tirx.Expr:
        kind, _, lanes = str(x.ty.dtype).partition("x")
        if kind not in ("uint16", "uint32"):
            return x.astype(total)
        bits = x.astype(f"uint32x{lanes}" if lanes else "uint32")
        is_upper = kind == "uint32" and step
        upper = bits & tirx.const(0xFFFF0000, "uint32") if is_upper else bits << tirx.const(16, "uint32")
        return tirx.reinterpret(f"float32x{lanes}" if lanes else "float32", upper)

    pairs = enumerate(zip(left, right, strict=True))
    return functools.reduce(operator.add, (value(a, step) * value(b, step) for step, (a, b) in pairs))


def has_bfloat16(function: tirx.PrimFunc) -> bool:
    """Say whether it makes a float32 of a uint16's bits, or rounds one to such bits."""
    casts = (call for call in calls_in(function.body) if call.op.name.endswith(".reinterpret"))
    shifted = (cast.args[0] for cast in casts if str(cast.ty.dtype) == "float32")
    halves = (getattr(each.a, "value", None) for each in shifted if isinstance(each, tirx.LShift))
    choices = (choice.true_value for choice in nodes_in(function.body, tirx.Select))
    return any(isinstance(half, tirx.Expr) and str(half.ty.dtype) == "uint16" for half in halves) or any(
        isinstance(each, tirx.IntImm) and (each.value, str(each.ty.dtype)) == (NAN_BITS, "uint32")
        for each in choices
    )
