"""Which values an input may take, judged by the nodes that read it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import onnx

from tvmflow.models.input_shapes import Shape
from tvmflow.models.protos import attribute_value

# They hand on the values of their first input, or of all, in another shape or type.
HANDING_ON = {
    *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Slice", "Split", "Gather", "GatherElements", "GatherND"),
}
INDEXING = {"Gather", "GatherElements", "Scatter", "ScatterElements"}


@dataclass(frozen=True)
class Use:
    node: str
    low: float = -math.inf
    high: float = math.inf
    """Both ends are allowed."""
    is_index: bool = False


# By operator and operand. Floats keep clear of the poles, where rounding errors have no bound.
DOMAINS = {
    **dict.fromkeys([("Log", 0), ("Sqrt", 0), ("Pow", 0), ("Reciprocal", 0), ("ReduceLogSum", 0)], 0.25),
    **dict.fromkeys([("Div", 1), ("Mod", 1), ("BatchNormalization", 4)], 0.25),
    **dict.fromkeys([("QuantizeLinear", 1), ("DequantizeLinear", 1)], 0.25),
    ("Acosh", 0): 1.25,
}


def uses_of_inputs(graph: onnx.GraphProto, shapes: Mapping[str, Shape]) -> dict[str, list[Use]]:
    readers = defaultdict(list)
    for node in graph.node:
        for operand, name in enumerate(node.input):
            readers[name].append((node, operand))

    def uses(name: str) -> Iterator[Use]:
        seen, waiting = {name}, [name]
        while waiting:
            for node, operand in readers[waiting.pop()]:
                if node.op_type == "Concat" or (node.op_type in HANDING_ON and operand == 0):
                    waiting += [result for result in node.output if result not in seen]
                    seen.update(node.output)
                elif use := _use(node, operand, shapes):
                    yield use

    return {value.name: list(uses(value.name)) for value in graph.input}


def _use(node: onnx.NodeProto, operand: int, shapes: Mapping[str, Shape]) -> Use | None:
    operator, given = node.op_type, {each.name: attribute_value(each) for each in node.attribute}
    if (operator, operand) in DOMAINS:
        return Use(node.name, low=DOMAINS[operator, operand])
    known = [shapes.get(name, ()) for name in node.input]
    if not known[0]:
        return None
    if operator in ("LSTM", "GRU", "RNN") and operand == 4:
        return Use(node.name, 1, known[0][given.get("layout", 0)])
    if operator == "ReverseSequence" and operand == 1:
        return Use(node.name, 1, known[0][given.get("time_axis", 0)])

    if operator in INDEXING and operand == 1:
        extent = known[0][given.get("axis", 0)]
    elif operator in ("GatherND", "ScatterND") and operand == 1 and known[1] and known[1][-1]:
        extent = min(known[0][given.get("batch_dims", 0) :][: known[1][-1]])
        return Use(node.name, 0, extent - 1)
    elif operator in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss") and operand == 1:
        return Use(node.name, 0, known[0][1] - 1)
    elif (operator, operand) == ("RoiAlign", 2):
        extent = known[0][0]
    elif operator == "EmbedLayerNormalization" and operand in (0, 1, 8):
        extent = known[{0: 2, 1: 4, 8: 3}[operand]][0]
    else:
        return None
    return Use(node.name, 0, extent - 1, is_index=True)
