"""Products of quantised tensors. With constant weights they get one plain form, which has integer kernels.

That form takes unsigned bytes with one zero point, and weights that are stored around 128.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.quantised import BYTES, NOTE, quantised
from tvmflow.models.repair.rules.registry import Rewritten, rule
from tvmflow.models.repair.rules.window import padded_window
from tvmflow.models.repair.tensor import Quantised, Tensor

MOST_EXACT_STEPS = 2**24 // 255**2
"""A float32 holds any sum of so many products of bytes."""


def along(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    if parameter.size == 1:
        return parameter.reshape()
    return parameter.along(x.axis(axis), x.rank) if parameter.rank == 1 else parameter


def _centred(x: Tensor, zero: Tensor | None, dtype: str, axis: int) -> Tensor:
    return x.cast(dtype) if zero is None else x.cast(dtype) - along(zero.cast(dtype), x, axis)


def _has_kernel(x: Tensor, x_zero: Tensor | None, weights: Tensor, zero: Tensor | None, axis: int) -> bool:
    """`axis` is that of the outputs in the weights."""
    is_whole = x.rank > 1 and x.size > 0 and x.dtype in BYTES and (x_zero is None or x_zero.size == 1)
    is_known = zero is None or (zero.is_constant and zero.size in (1, weights.shape[axis]))
    return is_whole and not x.is_constant and weights.is_constant and weights.size > 0 and is_known


def _plain(
    x: Tensor, x_zero: Tensor | None, weights: Tensor, zero: Tensor | None, axis: int, **window: Any
) -> Tensor:
    x_zero = x.like(0) if x_zero is None else x_zero.reshape()
    if x.dtype == np.int8:
        x, x_zero = (each.cast(np.uint8).op("BitwiseXor", np.array(128, np.uint8)) for each in (x, x_zero))
    operator = "ConvInteger" if window else "MatMulInteger"

    def sums(values: Any) -> Tensor:
        return x.op(operator, (values + 128).astype(np.uint8), x_zero, x.like(128), _is_plain=True, **window)

    values, others = weights.values.astype(np.int16), tuple(n for n in range(weights.rank) if n != axis)
    zeros = np.expand_dims(np.ravel(0 if zero is None else zero.values).astype(np.int16), others)
    # Where centred weights don't fit a byte, the rest of their zero point multiplies the inputs' sum.
    shift = np.clip(zeros, values.max(others, keepdims=True) - 127, values.min(others, keepdims=True) + 128)
    total = sums(values - shift)
    if not (rest := (shift - zeros).astype(np.int32).ravel()).any():
        return total
    ones = np.ones_like(values.take([0], axis))
    return total + sums(ones) * total.like(rest).along(1 if window else total.rank - 1, total.rank)


@rule("MatMulInteger", note=NOTE)
def integer_product(node: Node) -> Rewritten:
    if node["_is_plain"]:
        return None
    a, b, a_zero, b_zero = node.x, node.tensor(1), node.optional(2), node.optional(3)
    if b.rank == 2 and _has_kernel(a, a_zero, b, b_zero, 1):
        return _plain(a, a_zero, b, b_zero, 1)
    exact = "float32" if a.shape[-1] <= MOST_EXACT_STEPS else "int32"
    return (_centred(a, a_zero, exact, -2) @ _centred(b, b_zero, exact, -1)).cast("int32")


@rule("ConvInteger", note=NOTE)
def integer_convolution(node: Node) -> Rewritten:
    if node["_is_plain"]:
        return None
    x, weights, x_zero, zero = node.x, node.tensor(1), node.optional(2), node.optional(3)
    if _is_dense(node, x, weights) and _has_kernel(x, x_zero, weights, zero, 0):
        return _plain(x, x_zero, weights, zero, 0, **padded_window(node, weights.shape[2:]).attributes)
    # ONNX convolves only floats.
    exact = "float32" if weights.size // weights.shape[0] <= MOST_EXACT_STEPS else "float64"
    centred = _centred(weights, zero, exact, 0)
    return _centred(x, x_zero, exact, -1).op("Conv", centred, **node.attributes).cast("int32")


def _is_dense(node: Node, x: Tensor, weights: Tensor) -> bool:
    return node["group"] == 1 and 3 <= x.rank == weights.rank <= 5 and x.shape[1] == weights.shape[1]


def scaled(sums: Tensor, factor: Tensor, axis: int) -> Tensor:
    """A constant factor is given to each output, so that it is no part of a kernel's code."""
    if factor.is_constant and factor.size == 1 and sums.rank > 1:
        factor = along(factor.reshape().expand([sums.shape[axis]]), sums, axis)
    return sums.cast(factor.dtype) * factor


@rule("QLinearMatMul", note=NOTE)
def quantised_product(node: Node) -> Rewritten:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = node.tensors
    factor = along(a_scale, a, -2) * along(b_scale, b, -1) / scale.reshape()
    return quantised(scaled(a.op("MatMulInteger", b, a_zero, b_zero), factor, -1), None, zero.reshape())


@rule("QLinearConv", note=NOTE)
def quantised_convolution(node: Node) -> Rewritten:
    x, x_scale, x_zero, weights, weight_scale, weight_zero, scale, zero = map(node.tensor, range(8))
    if _is_dense(node, x, weights) and _has_kernel(x, x_zero, weights, weight_zero, 0):
        total = x.op("ConvInteger", weights, x_zero, weight_zero, **node.attributes)
    else:
        centred = _centred(weights, weight_zero, "float32", 0)
        total = _centred(x, x_zero, "float32", -1).op("Conv", centred, **node.attributes)
    if (bias := node.optional(8)) is not None:
        total = total + bias.cast(total.dtype).along(1, total.rank)
    factor = x_scale.reshape() * along(weight_scale, total, 1) / scale.reshape()
    return quantised(scaled(total, factor, 1), None, zero.reshape())


def convolution_in_integers(node: Node) -> Tensor | None:
    """Return the result of a Conv whose operands were just dequantised, if it can take their integers."""
    x, weights, bias = node.x, node.tensor(1), node.optional(2)

    def sums(x: Quantised, weights: Quantised) -> Tensor:
        window = padded_window(node, weights.integers.shape[2:]).attributes
        return _plain(x.integers, x.zero, weights.integers, weights.zero, 0, **window)

    result = _in_integers(x, weights, 0, sums) if _is_dense(node, x, weights) else None
    return result if result is None or bias is None else result + bias.along(1, result.rank)


def product_in_integers(x: Tensor, weights: Tensor) -> Tensor | None:
    """The same for a matrix product."""
    if weights.rank != 2 or x.shape[-1:] != weights.shape[:1]:
        return None
    return _in_integers(x, weights, 1, lambda a, b: _plain(a.integers, a.zero, b.integers, b.zero, 1))


def _in_integers(
    x: Tensor, weights: Tensor, axis: int, sums: Callable[[Quantised, Quantised], Tensor]
) -> Tensor | None:
    a, b = x.quantised, weights.quantised
    if (
        a is None
        or b is None
        or a.scale.rank
        or not _has_kernel(a.integers, a.zero, b.integers, b.zero, axis)
    ):
        return None
    for parameter in (b.scale, b.zero):
        shape = (1,) * (weights.rank - parameter.rank) + parameter.shape
        if parameter.size != shape[axis]:
            return None
    total, columns = sums(a, b), -1 if axis else 1
    return scaled(total, along(a.scale * b.scale.reshape(b.scale.size), total, columns), columns)
