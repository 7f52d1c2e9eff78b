"""Quantised operators, as arithmetic on floats and 32-bit integers."""

import numpy as np
from onnx import helper

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.registry import EXPAND, Rewritten, rule
from tvmflow.models.repair.tensor import Refusal, Tensor

NOTE = "Rewrote {nodes} as plain arithmetic: the values stay quantised, at float speed."


def _spread(node: Node, parameter: Tensor) -> Tensor:
    """Shape a scale or a zero point to broadcast: it is for the tensor, each slice or each block."""
    if parameter.size == 1:
        return parameter.reshape()
    axis = node.x.axis(node.get("axis", 1))
    if block := node["block_size"]:
        return parameter.take(axis, np.arange(node.x.shape[axis]) // block)
    return parameter.along(axis, node.x.rank)


def _rounded(scaled: Tensor, zero: Tensor | None, dtype: np.dtype[np.generic]) -> Tensor:
    if dtype.kind not in "iu":
        raise Refusal(
            f"quantises to {dtype.name}, which TVM can't compile. Quantise activations to 8 or 16 bits."
        )
    whole = scaled.op("Round") if zero is None else scaled.op("Round") + zero.cast(scaled.dtype)
    limits = np.iinfo(dtype.name)
    # A NaN gives the lowest value, as in ONNX Runtime.
    return whole.op("Min", whole.like(limits.max)).where(whole > limits.min, limits.min).cast(dtype)


def _centred(x: Tensor, zero: Tensor | None, dtype: str, axis: int = -1) -> Tensor:
    if zero is None:
        return x.cast(dtype)
    return x.cast(dtype) - _along(zero.cast(dtype), x, axis)


def _along(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    if parameter.size == 1:
        return parameter.reshape()
    return parameter.along(x.axis(axis), x.rank) if parameter.rank == 1 else parameter


@rule("QuantizeLinear", "com.microsoft.QuantizeLinear", note=NOTE)
def quantise(node: Node) -> Rewritten:
    scale, zero = node.tensor(1), node.optional(2)
    dtype = helper.tensor_dtype_to_np_dtype(node["output_dtype"] or 2) if zero is None else zero.dtype
    scaled = node.x.cast(scale.dtype) / _spread(node, scale)
    return _rounded(scaled, None if zero is None else _spread(node, zero), dtype)


@rule("DequantizeLinear", "com.microsoft.DequantizeLinear", note=NOTE)
def dequantise(node: Node) -> Rewritten:
    x, scale, zero = node.x.cast("float32"), node.tensor(1), node.optional(2)
    if zero is not None:
        x = x - _spread(node, zero.cast("float32"))
    dtype = helper.tensor_dtype_to_np_dtype(node["output_dtype"]) if node["output_dtype"] else scale.dtype
    return (x * _spread(node, scale.cast("float32"))).cast(dtype)


@rule("DynamicQuantizeLinear", note=NOTE)
def quantise_by_range(node: Node) -> Rewritten:
    """A NaN doesn't count towards the range, as in ONNX Runtime."""
    if node["_has_no_nan"]:
        return EXPAND
    return node.builder.apply_all(node.operator, 3, node.x.where(node.x.equals(node.x), 0), _has_no_nan=True)


@rule("MatMulInteger", note=NOTE)
def integer_product(node: Node) -> Rewritten:
    return _centred(node.x, node.optional(2), "int32", -2) @ _centred(
        node.tensor(1), node.optional(3), "int32"
    )


@rule("ConvInteger", note=NOTE)
def integer_convolution(node: Node) -> Rewritten:
    weight = node.tensor(1)
    # ONNX convolves only floats. These are exact while the sums fit in their significand.
    exact = "float32" if weight.size // weight.shape[0] * 255 * 255 < 2**24 else "float64"
    x, weight = _centred(node.x, node.optional(2), exact), _centred(weight, node.optional(3), exact, 0)
    return x.op("Conv", weight, **node.attributes).cast("int32")


@rule("QLinearMatMul", note=NOTE)
def quantised_product(node: Node) -> Rewritten:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = node.tensors
    total = a.op("MatMulInteger", b, a_zero, b_zero).cast(scale.dtype)
    factor = _along(a_scale, a, -2) * _along(b_scale, b, -1) / scale.reshape()
    return _rounded(total * factor, zero.reshape(), zero.dtype)


@rule("QLinearConv", note=NOTE)
def quantised_convolution(node: Node) -> Rewritten:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero = map(node.tensor, range(8))
    bias = None if (given := node.optional(8)) is None else given.cast("float32")
    weight = _centred(weight, weight_zero, "float32", 0)
    total = _centred(x, x_zero, "float32").op("Conv", weight, bias, **node.attributes)
    factor = x_scale.reshape() * _along(weight_scale, total, 1) / scale.reshape()
    return _rounded(total * factor, zero.reshape(), zero.dtype)
