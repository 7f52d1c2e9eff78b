"""The convolutions and matrix products of a prepared model, and which precisions each can take."""

import functools
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

from tvmflow.domain.precision import Lower
from tvmflow.models.arrays import Array
from tvmflow.models.protos import attribute_value

OPERATORS = ("Conv", "MatMul", "Gemm")
MOST_IN_A_NODE = 8
"""A node that became more products is a recurrent layer or a loop, whose steps' ranges would all differ."""


@dataclass(frozen=True, eq=False)
class Product:
    node: onnx.NodeProto
    origin: str
    """The source's node that it came from."""
    number: int
    """Its place among that node's products."""
    siblings: int
    rank: int
    """Of its first operand. It is 0 if that is a constant."""
    stored: onnx.TensorProto | None
    """Its second operand, if that is a constant."""
    second_rank: int
    """It is 0 if that operand is a constant."""

    @property
    def key(self) -> str:
        return f"{self.origin}#{self.number}" if self.number else self.origin

    @functools.cached_property
    def attributes(self) -> dict[str, object]:
        return {each.name: attribute_value(each) for each in self.node.attribute}

    @property
    def data(self) -> tuple[str, int]:
        """Its input, and the axis along which that is summed."""
        return self.node.input[0], 1 if self.node.op_type == "Conv" else self.rank - 1

    @property
    def weights(self) -> Array:
        """Their axes are output, input, and any taps."""
        assert self.stored is not None
        values = numpy_helper.to_array(self.stored)
        return values if self.node.op_type == "Conv" or self.attributes.get("transB") else values.T

    def takes(self, precision: Lower) -> bool:
        """int8 needs weights that can be packed. bfloat16 also has a kernel for two computed matrices."""
        if precision == "float16":
            return True
        if self.node.op_type == "MatMul" and min(self.rank, self.second_rank) >= 2:
            return precision == "bfloat16"
        if (
            self.stored is None
            or self.rank < 2
            or self.attributes.get("transA")
            or self.attributes.get("group", 1) != 1
        ):
            return False
        if self.node.op_type != "Conv" and len(self.stored.dims) != 2:
            return False
        return precision == "bfloat16" or (
            self.siblings <= MOST_IN_A_NODE and bool(np.isfinite(self.weights).all())
        )


def products_of(graph: onnx.GraphProto) -> list[Product]:
    """Return those in float32 that depend on the inputs."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    types = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
    nodes = [
        node
        for node in graph.node
        if node.op_type in OPERATORS
        and any(
            types[name].elem_type == onnx.TensorProto.FLOAT for name in node.input[:2] if name not in weights
        )
    ]
    origins = [re.sub(r"#\d+$", "", node.name) for node in nodes]
    totals, seen, products = Counter(origins), Counter[str](), []
    for node, origin in zip(nodes, origins, strict=True):
        first, second = (0 if name in weights else len(types[name].shape.dim) for name in node.input[:2])
        stored = weights.get(node.input[1])
        products.append(Product(node, origin, seen[origin], totals[origin], first, stored, second))
        seen[origin] += 1
    return products
