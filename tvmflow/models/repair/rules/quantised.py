"""Quantising and dequantising. For whole tensors of bytes they stay nodes, which fusion can absorb."""

import numpy as np
from onnx import helper

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.registry import Rewritten, rule
from tvmflow.models.repair.tensor import Quantised, Refusal, Tensor

NOTE = "Rewrote {nodes}, so that any product of quantised bytes and constant weights runs in integers."
BYTES = (np.uint8, np.int8)
FURTHEST_PRODUCT = 6
GREATEST_FACTOR = 2.0**40
"""A greater one might make two terms overflow whose sum doesn't."""


def _spread(node: Node, parameter: Tensor) -> Tensor:
    """Shape a scale or a zero point to broadcast: it is for the tensor, each slice or each block."""
    if parameter.size == 1:
        return parameter.reshape()
    axis = node.x.axis(node.get("axis", 1))
    if block := node["block_size"]:
        return parameter.take(axis, np.arange(node.x.shape[axis]) // block)
    return parameter.along(axis, node.x.rank)


def quantised(x: Tensor, scale: Tensor | None, zero: Tensor) -> Tensor:
    """Both broadcast against `x`. Without a scale, `x` counts steps already."""
    if zero.dtype.kind not in "iu":
        raise Refusal(
            f"quantises to {zero.dtype.name}, which TVM can't compile. Quantise activations to 8 or 16 bits."
        )
    is_plain = (
        x.dtype == np.float32 and x.rank and not x.is_constant and zero.dtype in BYTES and not zero.rank
    )
    if is_plain and scale is not None and scale.is_constant and not scale.rank and _follows_integers(x):
        # Those sums aren't exact to the last digit anyway, and a division takes several times as long.
        x, scale = _times(x, scale.like(1) / scale), None
    if is_plain and (scale is None or not scale.rank):
        return x.op("QuantizeLinear", scale or x.like(1), zero, _is_plain=True)
    whole = (x if scale is None else x / scale).op("Round") + zero.cast(x.dtype)
    limits = np.iinfo(zero.dtype.name)
    # A NaN gives the lowest value, as in ONNX Runtime.
    return whole.op("Min", whole.like(limits.max)).where(whole > limits.min, limits.min).cast(zero.dtype)


def _times(x: Tensor, factor: Tensor) -> Tensor:
    """Where `x` is a sum of constant multiples, their constants take the factor, which then costs nothing."""
    node = x.producer
    if x.is_constant or not (node and _is_multiple(x) and abs(factor.values) < GREATEST_FACTOR):
        return x * factor.reshape(1)
    if node.operator == "Add":
        return _times(node.x, factor) + _times(node.tensor(1), factor)
    return node.x.op(node.operator, node.tensor(1) * factor, *node.tensors[2:], **node.attributes)


def _is_multiple(x: Tensor, may_be_sum: bool = True) -> bool:
    node = x.producer
    if node and node.operator == "Add":
        return may_be_sum and all(each.is_constant or _is_multiple(each, False) for each in node.tensors)
    return node is not None and node.operator in ("Mul", "DequantizeLinear") and node.tensor(1).is_constant


def _follows_integers(x: Tensor, reach: int = FURTHEST_PRODUCT) -> bool:
    """Say whether it is arithmetic on an integer product, or the sum of dequantised tensors."""
    node = x.producer
    if node is None or not reach or node.operator not in ("Add", "Mul", "Relu", "Clip", "Cast"):
        return node is not None and node.operator in ("ConvInteger", "MatMulInteger")
    operands = [each for each in node.inputs if isinstance(each, Tensor) and not each.is_constant]
    is_sum = len(operands) > 1 and all(each.quantised for each in operands)
    return is_sum or any(_follows_integers(each, reach - 1) for each in operands)


@rule("QuantizeLinear", "com.microsoft.QuantizeLinear", note=NOTE)
def quantise(node: Node) -> Rewritten:
    if node["_is_plain"]:
        return None
    scale, zero = node.tensor(1), node.optional(2)
    zero = zero or node.builder.constant(0, helper.tensor_dtype_to_np_dtype(node["output_dtype"] or 2))
    return quantised(node.x.cast(scale.dtype), _spread(node, scale), _spread(node, zero))


@rule("DequantizeLinear", "com.microsoft.DequantizeLinear", note=NOTE)
def dequantise(node: Node) -> Rewritten:
    if node["_is_plain"]:
        return None
    x, given = node.x, node.tensor(1)
    zero = node.optional(2) or x.like(0)
    # Few operators take types of less than a byte.
    scale, zero = (
        _spread(node, each if each.dtype in BYTES else each.cast("float32")) for each in (given, zero)
    )
    if x.dtype in BYTES and x.rank and not (x.is_constant or scale.rank or zero.rank):
        result = x.op("DequantizeLinear", scale, zero, _is_plain=True)
    else:
        result = (x.cast("float32") - zero.cast("float32")) * scale
    if "int" in x.dtype.name and x.dtype.itemsize == 1:
        result.quantised = Quantised(x, scale, zero)
    dtype = helper.tensor_dtype_to_np_dtype(node["output_dtype"]) if node["output_dtype"] else given.dtype
    return result.cast(dtype)


@rule("DynamicQuantizeLinear", note=NOTE)
def quantise_by_range(node: Node) -> Rewritten:
    """A NaN doesn't count towards the range, as in ONNX Runtime."""
    x = node.x
    low, high = (
        x.where(beyond, 0).op(end, keepdims=0) for beyond, end in ((x < 0, "ReduceMin"), (x > 0, "ReduceMax"))
    )
    scale = ((high - low) / 255).where(high > low, 1)
    zero = quantised(-low / scale, None, node.builder.constant(0, np.uint8))
    return [quantised(x, scale, zero), scale, zero]
