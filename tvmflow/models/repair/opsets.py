"""Bring a node of an old opset to today's form.

ONNX's version converter works on whole models, so it can't serve function bodies, each of which has an
opset of its own. It also changes what Upsample and Resize compute.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tvmflow.models.repair.node import OPSET, Node
from tvmflow.models.repair.tensor import Refusal, Tensor, Value

REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")

# The opset from which these attributes are operands, in this order.
BECAME_OPERANDS: dict[str, tuple[int, tuple[str, ...]]] = {
    "Clip": (11, ("min", "max")),
    "Dropout": (12, ("ratio",)),
    "Pad": (11, ("pads", "value")),
    "ReduceSum": (13, ("axes",)),
    "Slice": (10, ("starts", "ends", "axes")),
    "Split": (13, ("split",)),
    "Squeeze": (13, ("axes",)),
    "TopK": (10, ("k",)),
    "Unsqueeze": (13, ("axes",)),
    "Upsample": (9, ("scales",)),
    **{f"Reduce{kind}": (18, ("axes",)) for kind in REDUCTIONS},
}


def upgrade(node: Node) -> Node | Tensor:
    """Return the same node as today's opset has it or, where it has no such node, its result."""
    if node.version >= OPSET or node.schema is None:
        return node
    since, names = BECAME_OPERANDS.get(node.operator, (0, ()))
    if node.version < since:
        operands = [_operand(node, name) for name in names]
        kept = {name: value for name, value in node.attributes.items() if name not in names}
        node = replace(node, inputs=[node.x, *operands], attributes=kept)
    since, change = _CHANGES.get(node.operator, (0, _unchanged))
    changed = change(node) if node.version < since else node
    return changed if isinstance(changed, Tensor) else replace(changed, version=OPSET)


def _operand(node: Node, name: str) -> Value:
    if (value := node.attributes.get(name)) is None:
        return None
    if name in ("min", "max", "value", "ratio"):
        return node.x.like(value)
    return node.builder.constant(np.atleast_1d(value), np.float32 if name == "scales" else np.int64)


def _unchanged(node: Node) -> Node:
    return node


def _with(node: Node, **attributes: object) -> Node:
    merged = {**node.attributes, **attributes}
    return replace(node, attributes={name: value for name, value in merged.items() if value is not None})


def _over_flattened_axes(node: Node) -> Node | Tensor:
    x, axis = node.x, node.x.axis(node["axis"]) if node.x.rank > 1 else 0
    if math.prod(x.shape[axis + 1 :]) == 1:
        return _with(node, axis=axis)
    return x.reshape(math.prod(x.shape[:axis]), -1).op(node.operator, axis=1).reshape(*x.shape)


def _first_resize(node: Node) -> Node:
    mode = {"bilinear": "linear"}.get(node["mode"], node["mode"])
    resize = replace(node, operator="Resize", inputs=[node.x, None, node.tensor(1)])
    # `simple` is ONNX Runtime's name for their rounding: down when enlarging, up when shrinking.
    return _with(resize, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="simple")


def _batch_norm(node: Node) -> Node:
    if node.outputs > 1 or node["spatial"] == 0:
        raise Refusal("is in training mode. Export the model in evaluation mode.")
    return _with(node, spatial=None)


def _group_norm(node: Node) -> Node:
    """Its scale and bias were by group."""
    groups = np.arange(node.x.shape[1]) // (node.x.shape[1] // node["num_groups"])
    by_channel = [each if each.size == len(groups) else each.take(0, groups) for each in node.tensors[1:]]
    return replace(node, inputs=[node.x, *by_channel])


def _dft(node: Node) -> Node:
    axis = node.builder.constant(node["axis"], np.int64)
    return _with(replace(node, inputs=[node.x, node.optional(1), axis]), axis=None)


def _unbatched_scan(node: Node) -> Node:
    raise Refusal("is a Scan of opset 8. Export the model with opset 9 or later.")


_CHANGES: dict[str, tuple[int, Callable[[Node], Node | Tensor]]] = {
    "BatchNormalization": (14, _batch_norm),
    "DFT": (20, _dft),
    "GridSample": (20, lambda node: _with(node, mode=node["mode"].removeprefix("bi"))),
    "GroupNormalization": (21, _group_norm),
    "Hardmax": (13, _over_flattened_axes),
    "LogSoftmax": (13, _over_flattened_axes),
    "Resize": (11, _first_resize),
    "RoiAlign": (16, lambda node: _with(node, coordinate_transformation_mode="output_half_pixel")),
    "Scan": (9, _unbatched_scan),
    "Scatter": (OPSET, lambda node: replace(node, operator="ScatterElements")),
    "Softmax": (13, _over_flattened_axes),
    "Upsample": (OPSET, _first_resize),
}
