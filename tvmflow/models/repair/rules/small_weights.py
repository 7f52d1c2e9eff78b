"""Products with weights of a few bits, which stay packed. All take the form of ONNX Runtime's MatMulNBits."""

import numpy as np
from onnx import TensorProto, helper

from tvmflow.models.arrays import Array
from tvmflow.models.repair.node import Inferred, Node
from tvmflow.models.repair.rules.contrib import UNUSUAL, plus
from tvmflow.models.repair.rules.registry import Rewritten, rule
from tvmflow.models.repair.tensor import Refusal, Tensor

OPERATOR = "com.microsoft.MatMulNBits"
BLOCKS = (256, 128, 64, 32, 16)
"""The sizes that ONNX Runtime's kernel takes."""
LOWEST = {
    helper.tensor_dtype_to_np_dtype(kind): lowest
    for kind, lowest in ((TensorProto.UINT4, 0), (TensorProto.INT4, -8))
}


@rule(OPERATOR, note="Kept the weights of {nodes} as small as they are. Their sums are float32.")
def product_of_small_weights(node: Node) -> Rewritten:
    if node["_result"]:
        return None
    x, (depth, columns, block), bits = (
        node.x,
        (node[key] for key in ("K", "N", "block_size")),
        node.get("bits", 4),
    )
    if node.optional(4) or bits not in (2, 4, 8):
        raise Refusal(UNUSUAL)
    weights, scales, zeros = node.constant(1), node.constant(2), node.optional(3)
    blocks = -(-depth // block)
    if (x.shape[-1], scales.size, 8 * weights.size) != (
        depth,
        columns * blocks,
        columns * blocks * block * bits,
    ):
        raise Refusal("has weights that don't fit its sizes. Check the input shapes, or quantise it again.")
    if zeros is not None and node.constant(3).dtype != np.uint8:
        zeros = zeros.cast(np.float32)
    rows = x.cast(np.float32).reshape(*x.shape[:-1] or (1,), depth)
    result = Inferred((*rows.shape[:-1], columns), rows.dtype)
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    product = rows.op(
        node.operator, node.tensor(1), scales.astype(np.float32), zeros, **sizes, _result=result
    )
    return plus(product.reshape(*x.shape[:-1], columns).cast(x.dtype), node.optional(5))


def product_with_dequantised(x: Tensor, weights: Tensor) -> Tensor | None:
    """Return a product whose weights were just dequantised from 4 bits, if its blocks have that form."""
    found = weights.quantised
    if found is None or found.integers.dtype not in LOWEST or not weights.is_constant or not weights.size:
        return None
    if weights.rank != 2 or x.shape[-1:] != weights.shape[:1] or x.is_constant or not x.size:
        return None
    (depth, columns), lowest = weights.shape, LOWEST[found.integers.dtype]
    scales, zeros = (np.broadcast_to(each.values, weights.shape).T for each in (found.scale, found.zero))
    fitting = (size for size in BLOCKS if _is_in_blocks(scales, size) and _is_in_blocks(zeros, size))
    if (block := next(fitting, None)) is None:
        return None
    levels = (found.integers.values.astype(np.int8).T - lowest).astype(np.uint8)
    pairs = np.pad(levels, [(0, 0), (0, -depth % block)]).reshape(columns, -1, block // 2, 2)
    operands = (pairs[..., 0] | pairs[..., 1] << 4, scales[:, ::block], zeros[:, ::block] - lowest)
    return x.op(OPERATOR, *map(np.ascontiguousarray, operands), K=depth, N=columns, bits=4, block_size=block)


def _is_in_blocks(values: Array, size: int) -> bool:
    return np.array_equal(values, values[:, np.arange(values.shape[1]) // size * size])
