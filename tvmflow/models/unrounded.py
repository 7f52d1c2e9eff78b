"""A copy of a model in which ONNX Runtime computes 4-bit products as tvmflow does, so that it can be checked.

MatMulNBits has an attribute that allows ONNX Runtime to round the inputs to bytes, which costs about 1%.
"""

from collections.abc import Iterator

import onnx

from tvmflow.cuts.steps import Part, all_nodes, steps_of

ATTRIBUTE = "accuracy_level"


def unrounded(source: onnx.ModelProto, prepared: onnx.ModelProto) -> onnx.ModelProto | None:
    """None if no compiled node allows that. One in a part keeps the attribute, as the version's own does."""
    if not any(_rounding(source)):
        return None
    parts = (onnx.load_from_string(step.content) for step in steps_of(prepared) if isinstance(step, Part))
    in_parts = {node.output[0] for part in parts for node in _rounding(part)}
    copy = onnx.ModelProto()
    copy.CopyFrom(source)
    compiled = [node for node in _rounding(copy) if node.output[0] not in in_parts]
    for node in compiled:
        node.attribute.remove(next(each for each in node.attribute if each.name == ATTRIBUTE))
    return copy if compiled else None


def _rounding(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for body in (model.graph, *model.functions):
        for node in all_nodes(body.node):
            if any(each.name == ATTRIBUTE and each.i > 1 for each in node.attribute):
                yield node
