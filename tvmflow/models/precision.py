"""`--precision float16`: round what the products read, and keep their sums and all else in float32."""

import itertools
import re

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tvmflow.errors import InputError

PRODUCTS = {"Conv", "MatMul", "Gemm"}


def round_products(prepared: onnx.ModelProto) -> str:
    """Change a prepared model in place, and return a notice.

    A product of two float16 numbers is exact in float32, so this computes what a tensor core does.
    """
    graph = prepared.graph
    rounder = _Rounder(graph)
    nodes, count = [], 0
    for node in graph.node:
        if node.op_type in PRODUCTS and rounder.is_varying_float32(node):
            count += 1
            for index in (0, 1):
                node.input[index], casts = rounder.rounded(node.input[index], node.name)
                nodes += casts
        nodes.append(node)
    if not count:
        return (
            "--precision float16 changes nothing: the model has no convolution or matrix product in float32."
        )
    read = {name for node in nodes for name in node.input} | {value.name for value in graph.output}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:
            del graph.initializer[index]
    del graph.node[:]
    graph.node.extend(nodes)
    return f"{count} of the model's convolutions and matrix products read float16, and sum in float32."


class _Rounder:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._types = {value.name: value.type for value in (*graph.input, *graph.value_info, *graph.output)}
        self._rounded: dict[str, str] = {}
        self._nodes = {node.name for node in graph.node}
        taken = {*self._weights, *self._types}
        self._names = (name for number in itertools.count() if (name := f"half{number}") not in taken)

    def is_varying_float32(self, node: onnx.NodeProto) -> bool:
        types = [self._types[name] for name in node.input[:2] if name not in self._weights]
        return any(each.tensor_type.elem_type == TensorProto.FLOAT for each in types)

    def rounded(self, name: str, reader: str) -> tuple[str, list[onnx.NodeProto]]:
        """Return the name of a rounded copy, which other readers don't see, and the nodes that make it."""
        if name in self._rounded:
            return self._rounded[name], []
        copy = self._rounded[name] = next(self._names)
        if name in self._weights:
            self._graph.initializer.append(numpy_helper.from_array(self._rounded_weight(name, reader), copy))
            return copy, []
        half = next(self._names)
        steps = ((name, half, TensorProto.FLOAT16), (half, copy, TensorProto.FLOAT))
        for _, result, element in steps:
            value = self._graph.value_info.add(name=result, type=self._types[name])
            value.type.tensor_type.elem_type = element
        return copy, [
            helper.make_node("Cast", [a], [b], self._node_name(reader), to=to) for a, b, to in steps
        ]

    def _node_name(self, reader: str) -> str:
        """Reports trace a node that is named `name#1` back to the model's node `name`."""
        stem = re.sub(r"#\d+$", "", reader)
        name = next(each for number in itertools.count(1) if (each := f"{stem}#{number}") not in self._nodes)
        self._nodes.add(name)
        return name

    def _rounded_weight(self, name: str, reader: str) -> np.ndarray:
        values = numpy_helper.to_array(self._weights[name])
        with np.errstate(over="ignore"):
            half = values.astype(np.float16)
        if (overflowed := np.isinf(half) & np.isfinite(values)).any():
            raise InputError(
                f"The node {reader!r} has a weight of {values[overflowed][0]:g}, and float16 ends at 65504. "
                "Tune this model without --precision float16."
            )
        return half.astype(np.float32)
