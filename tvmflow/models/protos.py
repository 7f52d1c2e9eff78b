"""Small questions about ONNX's messages."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx

from tvmflow.domain.model import TensorSpec


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their branches and loop bodies."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from all_nodes(attribute.g.node)


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """A node's attributes, with text as `str`."""
    return {each.name: _decoded(onnx.helper.get_attribute_value(each)) for each in node.attribute}


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs that a caller gives: older exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(sparse.values.name for sparse in graph.sparse_initializer)
    return [value for value in graph.input if value.name not in weights]


def static_shape(kind: onnx.TypeProto) -> tuple[int, ...] | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    dims = kind.tensor_type.shape.dim
    if all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims):
        return tuple(dim.dim_value for dim in dims)
    return None


def dtype_name(element_type: int) -> str:
    return onnx.helper.tensor_dtype_to_np_dtype(element_type).name


def tensor_spec(value: onnx.ValueInfoProto) -> TensorSpec:
    tensor = value.type.tensor_type
    shape = tuple(dim.dim_value for dim in tensor.shape.dim)
    return TensorSpec(name=value.name, shape=shape, dtype=dtype_name(tensor.elem_type))
