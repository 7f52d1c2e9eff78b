"""A prepared model as steps. Each part for ONNX Runtime is one node, whose first operand is its file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

DOMAIN, OPERATOR = "tvmflow", "Part"


@dataclass(frozen=True)
class Part:
    content: bytes
    inputs: tuple[str, ...]
    constants: tuple[NDArray[Any], ...]
    """They follow the inputs. Worked out from the input shapes, they would make each size's file differ."""
    outputs: tuple[str, ...]


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their branches and loop bodies."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from all_nodes(attribute.g.node)


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and whatever its branches or body may take from the graph around them."""
    for inner in all_nodes([node]):
        yield from inner.input
        for attribute in inner.attribute:
            yield from (value.name for value in attribute.g.output)


def has_parts(model: onnx.ModelProto) -> bool:
    return any(node.domain == DOMAIN for node in model.graph.node)


def steps_of(model: onnx.ModelProto) -> list[onnx.ModelProto | Part]:
    """Each node for TVM goes into the first step that has its operands."""
    if not has_parts(model):
        return [model]
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    constants = {node.output[0]: node for node in graph.node if node.op_type == "Constant"}
    parts: list[onnx.NodeProto] = []
    stretches: dict[int, list[onnx.NodeProto]] = defaultdict(list)
    ready_in: dict[str, int] = {}
    for node in (node for node in graph.node if node.op_type != "Constant"):
        if node.domain == DOMAIN:
            parts.append(node)
            number = len(parts)
        else:
            number = max((ready_in.get(name, 0) for name in names_read(node)), default=0)
            stretches[number].append(node)
        ready_in |= dict.fromkeys(node.output, number)
    returned = [value.name for value in graph.output]
    types = {value.name: value for value in (*graph.value_info, *graph.input, *graph.output)}

    def stretch(number: int) -> onnx.ModelProto:
        nodes = stretches[number]
        others = [*parts, *(node for key, own in stretches.items() if key != number for node in own)]
        wanted = {*returned, *(name for node in others for name in names_read(node))}
        made = [name for node in nodes for name in node.output]
        fixed = [name for name in returned if name in weights and number == min(stretches)]
        read = dict.fromkeys([*(name for node in nodes for name in names_read(node)), *fixed])
        given = {value.name for value in graph.input} | ready_in.keys() - set(made)
        own = onnx.helper.make_graph(
            [*(constants[name] for name in read if name in constants), *nodes],
            graph.name,
            [types[name] for name in read if name in given],
            [types[name] for name in (*made, *fixed) if name in wanted],
            [weights[name] for name in read if name in weights],
            value_info=[types[name] for name in made if name in types and name not in wanted],
        )
        opsets = [each for each in model.opset_import if each.domain != DOMAIN]
        return onnx.helper.make_model(own, opset_imports=opsets, ir_version=model.ir_version)

    def part(node: onnx.NodeProto) -> Part:
        file, *operands = node.input
        fixed = tuple(numpy_helper.to_array(weights[name]) for name in operands if name in weights)
        inputs = tuple(name for name in operands if name not in weights)
        return Part(numpy_helper.to_array(weights[file]).tobytes(), inputs, fixed, tuple(node.output))

    steps: list[onnx.ModelProto | Part] = []
    for number in range(len(parts) + 1):
        steps += [stretch(number)] if number in stretches else []
        steps += map(part, parts[number : number + 1])
    return steps
