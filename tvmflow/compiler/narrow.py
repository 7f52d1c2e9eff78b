"""Arithmetic on values that are narrower than float32: bytes, and bfloat16 in the bits of a uint16."""

import functools
import operator
from collections.abc import Sequence

from tvm import tirx

from tvmflow.domain.instructions import ATTRIBUTE, FLOAT32, INSTRUCTIONS, Instruction


def instruction_of(function: tirx.PrimFunc) -> Instruction:
    return INSTRUCTIONS.get(str((function.attrs or {}).get(ATTRIBUTE)), FLOAT32)


def widened(bits: tirx.Expr) -> tirx.Expr:
    """A bfloat16 is the upper half of a float32."""
    return tirx.reinterpret("float32", bits.astype("uint32") << tirx.const(16, "uint32"))


def word_product(total: str, left: Sequence[tirx.Expr], right: Sequence[tirx.Expr]) -> tirx.Expr:
    """The plain form of an instruction: what it adds to a sum, for one word of each operand."""

    def value(x: tirx.Expr) -> tirx.Expr:
        return widened(x) if str(x.ty.dtype) == "uint16" else x.astype(total)

    return functools.reduce(operator.add, (value(a) * value(b) for a, b in zip(left, right, strict=True)))
