"""Keeps TVM from computing with a padding's zeros at compile time.

Once it knows that a place is padding, it takes 0 * x and 0 / x for 0, even if x is NaN, and refuses x / 0.
"""

import math

import tvm
import tvm_ffi
from tvm import tirx

from tvmflow.compiler.expressions import is_branch, loads_in, nodes_in


def with_hidden_zeros(function: tirx.PrimFunc) -> tirx.PrimFunc:
    def visit(store: tirx.BufferStore) -> tirx.BufferStore:
        multiplies = any("float" in str(each.ty.dtype) for each in nodes_in(store.value, tirx.Mul, tirx.Div))
        # A convolution gains by skipping its own padding.
        if not multiplies or any(load.source.name == "weights" for load in loads_in(store.value)):
            return store
        return tirx.BufferStore(store.buffer, _as_stored(store.value), store.indices)

    return function.with_body(tvm_ffi.structural_map(function.body, (tirx.BufferStore, visit)))


def _as_stored(value: tirx.Expr) -> tirx.Expr:
    """A zero that goes straight to memory is no operand."""
    if is_branch(value):
        condition, *arms = value.args
        return tirx.if_then_else(_as_operand(condition), *map(_as_stored, arms))
    return _as_operand(value)


def _as_operand(value: tirx.Expr) -> tirx.Expr:
    def visit(call: tvm.ir.Call) -> tirx.Expr:
        if not (is_branch(call) and any(map(_is_zero, call.args[1:]))):
            return call
        return tirx.if_then_else(call.args[0], *(_from_bits(x) if _is_zero(x) else x for x in call.args[1:]))

    return tvm_ffi.structural_map(value, (tvm.ir.Call, visit))


def _is_zero(value: tirx.Expr) -> bool:
    return isinstance(value, tirx.FloatImm) and value.value == 0


def _from_bits(zero: tirx.FloatImm) -> tirx.Expr:
    dtype = tvm.DataType(str(zero.ty.dtype))
    sign = tirx.const(math.copysign(1, zero.value) < 0, f"uint{dtype.bits}")
    return tirx.reinterpret(str(dtype), sign << tirx.const(dtype.bits - 1, sign.ty.dtype))
