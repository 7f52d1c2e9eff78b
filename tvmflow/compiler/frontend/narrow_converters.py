"""Converters of quantised operators and of rounding to bfloat16, in the plain forms that the repairs leave.

Scales and zero points are arguments of a kernel and not part of its code, so that like layers share a task.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from tvmflow.compiler.lowering.constants import Array, array_of, as_constant
from tvmflow.compiler.lowering.legalise.scalars import (
    ROUNDER,
    dtype_of,
    float32,
    hidden,
    is_nan,
    truncated,
    wrapping,
)
from tvmflow.compiler.lowering.tiled.nodes import DEQUANTISE, NARROW, OWN, QUANTISE, SMALL_WEIGHTS, WIDEN
from tvmflow.compiler.lowering.tiled.small_weights import BITS, weight_at
from tvmflow.compiler.narrow import NAN_BITS, widened


def quantise(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    x, scale, zero = inputs[:3]
    limits, known = np.iinfo(dtype_of(zero)), array_of(scale)

    def formula(value: tirx.Expr, zero: tirx.Expr, scale: tirx.Expr | None = None) -> tirx.Expr:
        low, high = (float32(end) - zero.astype("float32") for end in (limits.min, limits.max))
        # A NaN gives the second operand, which is the lowest value, as in ONNX Runtime.
        inside = tirx.Min(tirx.Max(hidden(value if scale is None else value / scale), low), high)
        steps = truncated(tirx.reinterpret("int32", hidden(inside) + float32(ROUNDER)), "uint8")
        return truncated(steps.astype("int32") + zero.astype("int32"), limits.dtype.name)

    return _for_each(QUANTISE, formula, x, zero, *([] if known is not None and known == 1 else [scale]))


def dequantise(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    def formula(value: tirx.Expr, scale: tirx.Expr, zero: tirx.Expr) -> tirx.Expr:
        return (value.astype("int32") - zero.astype("int32")).astype("float32") * scale

    return _for_each(DEQUANTISE, formula, *inputs[:3])


def rounded_to_bfloat16(x: relax.Expr, span: Any) -> relax.Expr:
    """A float32 with the values of a bfloat16. TVM would rewrite arithmetic on that type itself."""

    def upper_half(value: tirx.Expr) -> tirx.Expr:
        bits, one, sixteen = tirx.reinterpret("uint32", value), _bits(1), _bits(16)
        nearest = wrapping(tirx.Add, bits, (bits >> sixteen & one) + _bits(0x7FFF)) >> sixteen
        return truncated(tirx.Select(is_nan(value), _bits(NAN_BITS), nearest), "uint16")

    return _for_each(WIDEN, widened, _emitted(_for_each(NARROW, upper_half, x), span))


def integer_product(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    x, weights, zero = inputs[0], _signed(inputs[1]), inputs[2]
    sums = relax.op.matmul(x, as_constant(weights), out_dtype="int32")
    return _less_zero(sums, zero, weights.sum(0, "int32"))


def integer_convolution(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    x, weights, zero = inputs[0], _signed(inputs[1]), inputs[2]
    if any(pads := attributes.get("pads", ())):
        builder = relax.BlockBuilder.current()
        x = builder.emit_te(_padded, x, _argument(zero), list(pads), primfunc_name_hint="pad")
    convolve = getattr(relax.op.nn, f"conv{weights.ndim - 2}d")
    window = {"strides": attributes.get("strides", 1), "dilation": attributes.get("dilations", 1)}
    sums = convolve(x, as_constant(weights), **window, out_dtype="int32")
    return _less_zero(sums, zero, weights.sum(tuple(range(1, weights.ndim)), "int32", keepdims=True)[:, 0])


def product_of_small_weights(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    """MatMulNBits. The weights stay packed in 32-bit words, and the kernel unpacks them as it goes."""
    packed, scales, zeros = (array_of(inputs[at]) if inputs[at] is not None else None for at in (1, 2, 3))
    assert packed is not None and scales is not None
    columns, bits, block = attributes["N"], attributes["bits"], attributes["block_size"]
    scales = scales.reshape(columns, -1)
    if zeros is None:
        zeros = np.full(scales.shape, 2 ** (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = (zeros.reshape(columns, -1, 1) >> np.arange(0, 8, bits)) % 2**bits
    zeros = zeros.reshape(columns, -1)[:, : scales.shape[1]].astype("float32")
    words = np.ascontiguousarray(packed).reshape(*scales.shape, -1).view("<u4")

    def product(x: te.Tensor, words: te.Tensor, scales: te.Tensor, zeros: te.Tensor) -> te.Tensor:
        step, each = te.reduce_axis((0, x.shape[-1]), "step"), 32 // bits

        def element(*at: tirx.Expr) -> tirx.Expr:
            own = (at[-1], step // block)
            weight = weight_at(
                words(*own, step % block // each), step % each, bits, scales(*own), zeros(*own)
            )
            return te.sum(x(*at[:-1], step) * weight, axis=step)

        return te.compute((*x.shape[:-1], words.shape[0]), element, SMALL_WEIGHTS)

    return relax.BlockBuilder.current().call_te(
        product,
        inputs[0],
        *map(as_constant, (words, scales, np.ascontiguousarray(zeros))),
        primfunc_name_hint=SMALL_WEIGHTS,
        primfunc_attrs={BITS: bits},
    )


def _signed(weights: relax.Expr) -> Array:
    """A prepared model has them around 128, since ONNX Runtime's products of signed bytes can saturate."""
    values = array_of(weights)
    assert values is not None
    return (values ^ 0x80).view("int8")


def _less_zero(sums: relax.Expr, zero: relax.Expr, weight_sums: Array) -> relax.Expr:
    if (known := array_of(zero)) is not None:
        return relax.op.add(sums, as_constant(-weight_sums * known.astype("int32")))
    # A product for each output is cheaper than a kernel of its own for each column's.
    whole = relax.op.astype(_argument(zero), "int32")
    return relax.op.add(sums, relax.op.multiply(whole, as_constant(-weight_sums)))


def _padded(x: te.Tensor, zero: te.Tensor, pads: Sequence[int]) -> te.Tensor:
    before, after, sizes = pads[: len(pads) // 2], pads[len(pads) // 2 :], list(x.shape[2:])

    def element(*at: tirx.Expr) -> tirx.Expr:
        pixel = [place - int(amount) for place, amount in zip(at[2:], before, strict=True)]
        inside = [tirx.all(place >= 0, place < size) for place, size in zip(pixel, sizes, strict=True)]
        return tirx.if_then_else(tirx.all(*inside), x(*at[:2], *pixel), zero[0])

    grown = (size + int(a) + int(b) for size, a, b in zip(sizes, before, after, strict=True))
    return te.compute((*x.shape[:2], *grown), element, "pad")


def _for_each(
    name: str, formula: Callable[..., tirx.Expr], x: relax.Expr, *numbers: relax.Expr
) -> relax.Expr:
    def compute(x: te.Tensor, *numbers: te.Tensor) -> te.Tensor:
        return te.compute(x.shape, lambda *at: formula(x(*at), *(each[0] for each in numbers)), name)

    return relax.BlockBuilder.current().call_te(
        compute, x, *map(_argument, numbers), primfunc_name_hint=name, primfunc_attrs={OWN: 1}
    )


def _argument(number: relax.Expr) -> relax.Expr:
    known = array_of(number)
    if known is None:
        return relax.BlockBuilder.current().emit(relax.op.reshape(number, [1]))
    return as_constant(known.reshape(1))


def _emitted(call: relax.Call, span: Any) -> relax.Var:
    return relax.BlockBuilder.current().emit(relax.Call(call.op, call.args, call.attrs, call.ty_args, span))


def _bits(value: int) -> tirx.Expr:
    return tirx.const(value, "uint32")
