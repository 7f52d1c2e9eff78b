"""A node with its operands resolved, as rewrites see it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from tvmflow.models.arrays import Array
from tvmflow.models.protos import attribute_value
from tvmflow.models.repair.tensor import Builder, Misfit, Refusal, Tensor, Value

OPSET = 23
"""Of every prepared model."""
IR_VERSION = 11

# ONNX's inference reads the values of shapes and axes, which are never longer than this.
MOST_VALUES_TO_INFER_FROM = 4096


class Body(NamedTuple):
    """A branch or a loop's body, bound to the scope that it was written in."""

    run: Callable[[Sequence[Value]], list[Value]]
    nodes: int


class Inferred(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@functools.cache
def find_schema(operator: str, version: int) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(operator, version) if onnx.defs.has(operator, version) else None


@dataclass
class Node:
    builder: Builder
    operator: str
    """With its domain in front, unless that is ONNX's own: `com.microsoft.Gelu`."""
    inputs: list[Value]
    attributes: dict[str, Any] = field(default_factory=dict)
    """One whose name starts with `_` is a rewrite's note to its own rule."""
    outputs: int = 1
    version: int = OPSET

    @property
    def schema(self) -> onnx.defs.OpSchema | None:
        return find_schema(self.operator, self.version)

    def __getitem__(self, name: str) -> Any:
        """An attribute, or its default, or None."""
        if name in self.attributes:
            return self.attributes[name]
        declared = self.schema.attributes.get(name) if self.schema else None
        return attribute_value(declared.default_value) if declared and declared.default_value.type else None

    def get(self, name: str, default: Any) -> Any:
        return default if (found := self[name]) is None else found

    @property
    def x(self) -> Tensor:
        return self.tensor(0)

    @property
    def tensors(self) -> list[Tensor]:
        return [self.tensor(index) for index in range(len(self.inputs))]

    def optional(self, index: int) -> Tensor | None:
        value = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(value, tuple):
            raise Refusal(f"gets a sequence as its {self._operand(index)}. Export the model again.")
        return value

    def tensor(self, index: int) -> Tensor:
        if (value := self.optional(index)) is None:
            raise Refusal(f"lacks its {self._operand(index)}. Export the model again.")
        return value

    def constant(self, index: int) -> Array:
        if not (tensor := self.tensor(index)).is_constant:
            raise self.needs_constant(index)
        return tensor.values

    def needs_constant(self, index: int) -> Refusal:
        return Refusal(
            f"gets its {self._operand(index)} at run time, but kernels are compiled for fixed shapes. "
            "Export the model with that value as a constant."
        )

    def ints(self, index: int) -> list[int]:
        """A constant operand's values; none if it is left out."""
        return [] if self.optional(index) is None else [int(each) for each in self.constant(index).ravel()]

    def _operand(self, index: int) -> str:
        formal = self.schema.inputs if self.schema else []
        return f"input {formal[index].name!r}" if index < len(formal) else f"input {index + 1}"

    def proto(self) -> onnx.NodeProto:
        """With its operands named by position."""
        inputs = ["" if value is None else f"in{index}" for index, value in enumerate(self.inputs)]
        domain, _, operator = self.operator.rpartition(".")
        outputs = [f"out{index}" for index in range(self.outputs)]
        proto = helper.make_node(operator, inputs, outputs, domain=domain or None)
        public = ((k, v) for k, v in self.attributes.items() if v != [] and not k.startswith("_"))
        proto.attribute.extend(helper.make_attribute(*pair) for pair in public)
        return proto

    def input_types(self) -> list[onnx.TypeProto]:
        tensors = map(self.optional, range(len(self.inputs)))
        return [onnx.TypeProto() if tensor is None else type_of(tensor) for tensor in tensors]

    def result_types(self) -> list[onnx.TypeProto.Tensor]:
        """Check the node against its schema, and return what ONNX can tell of its results."""
        assert self.schema is not None
        proto = self.proto()
        types = {name: kind for name, kind in zip(proto.input, self.input_types(), strict=True) if name}
        data = {
            name: onnx.numpy_helper.from_array(value.values)
            for name, value in zip(proto.input, self.inputs, strict=True)
            if isinstance(value, Tensor) and value.is_constant
            if value.rank <= 1 and value.size <= MOST_VALUES_TO_INFER_FROM
        }
        opsets = [helper.make_opsetid("", self.version)]
        found = onnx.shape_inference.infer_node_outputs(self.schema, proto, types, data, opset_imports=opsets)
        return [found.get(name, onnx.TypeProto()).tensor_type for name in proto.output]

    def infer(self) -> list[Inferred] | None:
        """None unless the shapes of all results are known. A rule gives that of another runtime's node."""
        if "_result" in self.attributes:
            return [self.attributes["_result"]]
        results = []
        for tensor in self.result_types():
            if not tensor.HasField("shape") or not all(dim.HasField("dim_value") for dim in tensor.shape.dim):
                return None
            shape = tuple(dim.dim_value for dim in tensor.shape.dim)
            if min(shape, default=0) < 0:
                raise Misfit(f"gets too small an input, of shape {self.x.shape}. Use larger inputs.")
            results.append(Inferred(shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type)))
        return results


def type_of(tensor: Tensor) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)
