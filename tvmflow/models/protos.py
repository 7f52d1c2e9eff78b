"""Small questions about ONNX's messages."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx

from tvmflow.cuts.steps import all_nodes
from tvmflow.domain.model import TensorSpec
from tvmflow.errors import InputError
from tvmflow.models.arrays import Array
from tvmflow.models.limits import check_tensor_size

ONNX_DOMAINS = ("", "ai.onnx")


def stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """The weights and the values of Constant nodes, also in functions, branches and loop bodies."""
    yield from model.graph.initializer
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in all_nodes(nodes):
            for attribute in node.attribute:
                if attribute.t.data_type:
                    yield attribute.t
                yield from attribute.g.initializer


def qualified_name(domain: str, operator: str) -> str:
    return operator if domain in ONNX_DOMAINS else f"{domain}.{operator}"


def default_opset(imports: Iterable[onnx.OperatorSetIdProto]) -> int | None:
    return next((entry.version for entry in imports if entry.domain in ONNX_DOMAINS), None)


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    """With text as `str`."""
    return _decoded(onnx.helper.get_attribute_value(attribute))


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs that a caller gives: older exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(sparse.values.name for sparse in graph.sparse_initializer)
    return [value for value in graph.input if value.name not in weights]


def dense(sparse: onnx.SparseTensorProto) -> Array:
    values, indices = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
    check_tensor_size(sparse.values.name, sparse.dims)
    array = np.zeros(sparse.dims, values.dtype)
    array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
    return array


def tensor_type(value: onnx.ValueInfoProto) -> onnx.TypeProto.Tensor:
    """An optional input counts as the tensor that it holds: a compiled model always takes it."""
    kind = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    if not kind.tensor_type.elem_type:
        raise InputError(f"The input {value.name!r} isn't a tensor. Export the model with tensors as inputs.")
    return kind.tensor_type


def tensor_spec(value: onnx.ValueInfoProto) -> TensorSpec:
    tensor = tensor_type(value)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return TensorSpec(name=value.name, shape=tuple(dim.dim_value for dim in tensor.shape.dim), dtype=dtype)
