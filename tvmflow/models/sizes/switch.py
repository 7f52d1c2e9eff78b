"""Inputs that choose a branch of an If, as a merged decoder's `use_cache_branch` does."""

import itertools
import math
from collections.abc import Collection

import onnx
from onnx import numpy_helper

from tvmflow.models.arrays import Arrays
from tvmflow.models.protos import fed_inputs, tensor_spec
from tvmflow.models.repair.order import needed_nodes

MOST_VALUES = 8


def switch_values(graph: onnx.GraphProto, branches: Collection[str], data: Arrays) -> list[dict[str, int]]:
    """Return the values that decide the If nodes with these names, the data's first.

    There are none unless single integers and booleans alone decide them.
    """
    conditions = [node.input[0] for node in graph.node if node.op_type == "If" and node.name in branches]
    nodes, read = needed_nodes(graph.node, conditions)
    inputs = [spec for spec in map(tensor_spec, fed_inputs(graph)) if spec.name in read]
    if not inputs or any(math.prod(spec.shape) != 1 or "float" in spec.dtype for spec in inputs):
        return []
    stored = [tensor for tensor in graph.initializer if tensor.name in read]
    stored += [each.t for node in nodes for each in node.attribute if each.t.data_type]
    numbers = (numpy_helper.to_array(tensor) for tensor in stored if math.prod(tensor.dims) == 1)
    named = [int(x.item()) for x in numbers if x.dtype.kind in "iu"]
    named += [each.i for node in nodes for each in node.attribute if each.name == "value_int"]
    choices = [
        dict.fromkeys(
            [
                *([int(data[spec.name].item())] if spec.name in data else []),
                *(named if "int" in spec.dtype else ()),
            ]
            + ([1, 0] if spec.dtype == "bool" or not named else [])
        )
        for spec in inputs
    ]
    names = [spec.name for spec in inputs]
    return [dict(zip(names, each, strict=True)) for each in itertools.product(*choices)][:MOST_VALUES]
