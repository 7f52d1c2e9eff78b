"""Collects the nodes that are left after rewriting, and writes them as a model."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tvmflow.models.limits import ConstantBudget, check_tensor_size
from tvmflow.models.repair.node import IR_VERSION, OPSET, Node, type_of
from tvmflow.models.repair.operators import check_computable
from tvmflow.models.repair.tensor import Refusal, Tensor


@dataclass(frozen=True)
class _Written:
    node: Node
    results: list[Tensor]
    origin: str


class Writer:
    def __init__(self, budget: ConstantBudget) -> None:
        self._budget = budget
        self._written: list[_Written] = []

    def write(self, node: Node, origin: str) -> list[Tensor]:
        """Add a node that TVM imports. `origin` names the model's node that it stands for."""
        node.version = OPSET
        for operand in node.inputs:
            if isinstance(operand, Tensor):
                check_computable(operand.dtype)
        if (inferred := node.infer()) is None:
            raise Refusal("has a result whose shape can't be worked out. Export the model with fixed shapes.")
        for result in inferred:
            check_computable(result.dtype)
            check_tensor_size(origin, result.shape)
        # Nothing computes an empty tensor: TVM's kernels fail on them in many ways.
        results = [Tensor(node.builder, *r, np.zeros(*r) if 0 in r.shape else None, node) for r in inferred]
        self._written.append(_Written(node, results, origin))
        return results

    def write_part(self, node: Node, results: list[Tensor], origin: str) -> None:
        """Add a part for ONNX Runtime, whose results may have any type and shape."""
        self._written.append(_Written(node, results, origin))

    def work_by_origin(self) -> Counter[str]:
        """Estimate the arithmetic of each of the model's nodes that has a product."""
        work: Counter[str] = Counter()
        for each in self._written:
            if any(word in each.node.operator for word in ("Conv", "MatMul", "Gemm")):
                work[each.origin] += each.results[0].size
        return work

    def model(
        self,
        name: str,
        inputs: Mapping[str, Tensor],
        outputs: Sequence[tuple[str, Tensor]],
        known: Mapping[str, Tensor],
    ) -> onnx.ModelProto:
        """Tensors that the source has too, in `known`, keep their names."""
        model = onnx.ModelProto(ir_version=IR_VERSION, opset_import=[helper.make_opsetid("", OPSET)])
        graph = model.graph
        graph.name = name or "model"
        names = {tensor: name for name, tensor in reversed([*inputs.items(), *outputs, *known.items()])}
        fresh = (name for number in itertools.count() if (name := f"t{number}") not in known)
        defined, ends = set(inputs.values()), dict(outputs)

        def name_of(tensor: Tensor) -> str:
            if tensor not in names:
                names[tensor] = next(fresh)
            if tensor.is_constant and tensor not in defined:
                data = tensor.data
                stored = graph.initializer.add()
                stored.CopyFrom(
                    data if isinstance(data, onnx.TensorProto) else numpy_helper.from_array(tensor.values)
                )
                stored.name = names[tensor]
            defined.add(tensor)
            return names[tensor]

        needed = self._needed({tensor for _, tensor in outputs})
        self._count_constants(needed)
        left = Counter(each.origin for each in needed)
        for each in needed:
            left[each.origin] -= 1
            proto = graph.node.add()
            proto.CopyFrom(each.node.proto())
            proto.name = f"{each.origin}#{left[each.origin]}" if left[each.origin] else each.origin
            proto.input[:] = [name_of(v) if isinstance(v, Tensor) else "" for v in each.node.inputs]
            proto.output[:] = [next(fresh) if r.is_constant else name_of(r) for r in each.results]
            inner = (pair for pair in zip(proto.output, each.results, strict=True) if pair[0] not in ends)
            graph.value_info.extend(helper.make_value_info(name, type_of(result)) for name, result in inner)
        model.opset_import.extend(
            helper.make_opsetid(name, 1) for name in {n.domain for n in graph.node} - {""}
        )
        for output, tensor in ends.items():
            if name_of(tensor) != output:
                graph.node.append(helper.make_node("Identity", [name_of(tensor)], [output], next(fresh)))
        graph.input.extend(helper.make_value_info(name, type_of(tensor)) for name, tensor in inputs.items())
        graph.output.extend(helper.make_value_info(name, type_of(tensor)) for name, tensor in outputs)
        return model

    def _count_constants(self, needed: Sequence[_Written]) -> None:
        """Count what TVM will fold, and stored weights, since each unrolled step gets a copy of its own."""
        fixed: set[Tensor] = set()
        for each in needed:
            operands = {value for value in each.node.inputs if isinstance(value, Tensor)}
            new = {tensor for tensor in operands - fixed if tensor.is_constant}
            fixed |= new
            counted = [tensor for tensor in new if isinstance(tensor.data, onnx.TensorProto)]
            if operands <= fixed:
                fixed.update(each.results)
                counted += each.results
            self._budget.spend(each.origin, sum(tensor.nbytes for tensor in counted))

    def _needed(self, wanted: set[Tensor]) -> list[_Written]:
        needed = []
        for each in reversed(self._written):
            if any(result in wanted and not result.is_constant for result in each.results):
                needed.append(each)
                wanted.update(value for value in each.node.inputs if isinstance(value, Tensor))
        return needed[::-1]
