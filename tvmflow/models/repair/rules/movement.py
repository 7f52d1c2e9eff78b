"""Operators that give constants, or only move values about."""

import itertools
import math

import numpy as np
from onnx import helper, numpy_helper

from tvmflow.models.limits import check_tensor_size, shape_text
from tvmflow.models.protos import dense
from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.registry import Rewritten, rule
from tvmflow.models.repair.tensor import Refusal, Tensor, concat


@rule("Constant", note=None)
def constant(node: Node) -> Rewritten:
    ((kind, value),) = node.attributes.items()
    if kind == "value":
        return node.builder.stored(value)
    if kind == "sparse_value":
        return node.builder.constant(dense(value))
    return node.builder.constant(
        value, np.float32 if "float" in kind else np.int64 if "int" in kind else object
    )


@rule("Identity", note=None)
def identity(node: Node) -> Rewritten:
    return node.inputs[:1]


@rule("Shape", note=None)
def shape(node: Node) -> Rewritten:
    return node.builder.constant(node.x.shape[node["start"] : node["end"]], np.int64)


@rule("Size", note=None)
def size(node: Node) -> Rewritten:
    return node.builder.constant(node.x.size, np.int64)


@rule("ConstantOfShape", note=None)
def filled(node: Node) -> Rewritten:
    value = numpy_helper.to_array(node["value"]).reshape(()) if node["value"] else np.float32(0)
    return node.builder.constant(value).expand(node.ints(0))


@rule("Range", note=None)
def counting(node: Node) -> Rewritten:
    start, limit, step = (node.constant(index).reshape(()) for index in range(3))
    count = max(math.ceil(float(limit - start) / float(step)), 0)
    check_tensor_size("Range", [count])
    node.builder.check_room(8 * count)
    return node.x.like(start + np.arange(count) * step)


@rule("EyeLike", note=None)
def eye(node: Node) -> Rewritten:
    dtype = helper.tensor_dtype_to_np_dtype(node["dtype"]) if node["dtype"] else node.x.dtype
    node.builder.check_room(node.x.size * dtype.itemsize)
    return node.builder.constant(np.eye(node.x.shape[0], node.x.shape[1], node["k"], dtype))


@rule("Reshape", note=None)
def check_reshape(node: Node) -> Rewritten:
    """An export often has its own batch or image size written into a shape. ONNX doesn't check that."""
    for result in node.infer() or ():
        if math.prod(result.shape) != node.x.size:
            raise Refusal(
                f"can't make {shape_text(result.shape)} of {shape_text(node.x.shape)}. "
                "Use the input shapes that the model was exported with."
            )
    return None


@rule("Concat", note=None)
def without_empty_parts(node: Node) -> Rewritten:
    parts = [part for part in node.tensors if part.size]
    if len(parts) == 1:
        return parts[0]
    return concat(parts, node["axis"]) if len(parts) < len(node.inputs) else None


@rule("Split", note=None)
def split(node: Node) -> Rewritten:
    x, axis, sizes = node.x, node.x.axis(node["axis"]), node.ints(1)
    if sizes and len(sizes) > 1 and min(sizes) > 0:
        return None
    if not sizes:
        chunk = -(-x.shape[axis] // node.outputs)
        sizes = [max(0, min(chunk, x.shape[axis] - index * chunk)) for index in range(node.outputs)]
        return node.builder.apply_all("Split", node.outputs, x, sizes, axis=axis)
    ends = itertools.accumulate(sizes)
    return [x.slice(axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]


@rule("Slice", note=None)
def slice_within_bounds(node: Node) -> Rewritten:
    """Exporters write "to the end" as the largest or smallest integer, which overflows in TVM."""
    x, starts, ends = node.x, node.ints(1), node.ints(2)
    axes, steps = node.ints(3) or list(range(len(starts))), node.ints(4) or [1] * len(starts)
    forward: list[tuple[int, int, int, int]] = []
    for axis, start, end, step in zip(map(x.axis, axes), starts, ends, steps, strict=True):
        extent = x.shape[axis]
        picked = range(extent)[max(start, -extent) : end : step]
        if step < 0:
            x = x.take(axis, np.array(picked, np.int64))
        elif len(picked) < extent:
            forward.append((picked.start, picked.stop, axis, min(step, extent)))
    if not forward:
        return x
    if x is node.x and forward == list(zip(starts, ends, axes, steps, strict=True)):
        return None
    return x.op("Slice", *zip(*forward, strict=True))


@rule("Pad", note=None)
def pad(node: Node) -> Rewritten:
    x, amounts, value = node.x, node.ints(1), node.optional(2)
    axes = [x.axis(axis) for axis in node.ints(3)] or list(range(x.rank))
    value = x.like(0) if value is None or not value.size else value.reshape()
    if node["mode"] == "constant" and any(amounts) and min(amounts) >= 0 and not x.is_constant:
        if value is node.optional(2) and value.is_constant and x.dtype.kind == "f":
            return None
        if value.is_constant and x.dtype.kind == "f":
            return x.op("Pad", amounts, value, axes)
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        x = _pad_axis(x, axis, before, after, node["mode"], value)
    return x


def _pad_axis(x: Tensor, axis: int, before: int, after: int, mode: str, value: Tensor) -> Tensor:
    added = max(before, 0), max(after, 0)
    if mode != "constant" and any(added):
        kept = np.arange(max(-before, 0), x.shape[axis] - max(-after, 0))
        return x.take(axis, np.pad(kept, added, mode))  # type: ignore[call-overload]
    first, last = (value.expand((*x.shape[:axis], amount, *x.shape[axis + 1 :])) for amount in added)
    padded = concat([first, x, last], axis)
    return padded.slice(axis, max(-before, 0), padded.shape[axis] - max(-after, 0))


@rule("DepthToSpace", note=None)
def depth_to_space(node: Node) -> Rewritten:
    (batch, channels, height, width), block = node.x.shape, node["blocksize"]
    depth = channels // block**2
    if node["mode"] == "CRD":
        moved = node.x.reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    else:
        moved = node.x.reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    return moved.reshape(batch, depth, height * block, width * block)


@rule("SpaceToDepth", note=None)
def space_to_depth(node: Node) -> Rewritten:
    (batch, channels, height, width), block = node.x.shape, node["blocksize"]
    blocks = node.x.reshape(batch, channels, height // block, block, width // block, block)
    order = (0, 1, 3, 5, 2, 4) if node["mode"] == "CRD" else (0, 3, 5, 1, 2, 4)
    return blocks.transpose(*order).reshape(batch, channels * block**2, height // block, width // block)


@rule("Trilu", note=None)
def triangle(node: Node) -> Rewritten:
    x, limit = node.x, node.optional(1)
    node.builder.check_room(8 * math.prod(x.shape[-2:]))
    diagonal = node.builder.constant(np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None], np.int64)
    limit = diagonal.like(0) if limit is None else limit.reshape()
    return x.replace(diagonal < limit if node["upper"] else diagonal > limit, 0)
