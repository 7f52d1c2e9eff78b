"""One pass over a model, in which each node is folded, rewritten, expanded or kept.

Whatever a rewrite emits takes the same way, so the cost is linear in the nodes that come out.
"""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from tvmflow.errors import InputError
from tvmflow.models.limits import ConstantBudget, check_node_count, shape_text
from tvmflow.models.protos import attribute_value, default_opset, dense, qualified_name
from tvmflow.models.repair import padded, rules
from tvmflow.models.repair.folding import fold, takes_tensors
from tvmflow.models.repair.functions import has_body, standard_body
from tvmflow.models.repair.input_checks import InputChecks
from tvmflow.models.repair.node import Body, Node
from tvmflow.models.repair.operators import CONSTANT_OPERANDS, IMPORTED, why_not
from tvmflow.models.repair.opsets import upgrade
from tvmflow.models.repair.order import needed_nodes
from tvmflow.models.repair.tensor import Builder, Misfit, Operand, Refusal, Tensor, Value
from tvmflow.models.repair.writer import Writer

HALF_TYPES = ("float16", "bfloat16")
KEEP_THEIR_TYPES = frozenset({"Cast", "CastLike", "DequantizeLinear", "EyeLike", *padded.REWRITES})

FOLDED = "Worked out {nodes} ahead of time, from shapes and constants."
EXPANDED = "Expanded {nodes} into the operators that define them."
WIDENED = "Computing {nodes} in float32, as ONNX Runtime does on CPUs; inputs and outputs keep their types."

# What ONNX's checks and a rewrite's arithmetic raise for a node whose operands or attributes don't fit.
MALFORMED = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)
MALFORMED_TOO = (ValueError, IndexError, KeyError, TypeError, ZeroDivisionError, RecursionError)


@dataclass(frozen=True)
class Scope:
    values: ChainMap[str, Value]
    version: int
    attribute: Callable[[str], Any] = lambda name: None
    """Looks up an attribute of the function that is being expanded."""


class Rewriter(Builder):
    def __init__(
        self,
        functions: Iterable[onnx.FunctionProto],
        keeps_halves: Callable[[], bool],
        budget: ConstantBudget,
    ) -> None:
        self.writer = Writer(budget)
        self._budget = budget
        self.origin = ""
        """The name of the model's node that is being worked on."""
        self._functions = {(qualified_name(f.domain, f.name), f.overload): f for f in functions}
        self._keeps_halves = keeps_halves
        self.kept_halves = False
        """Whether any node computes in a 16-bit type."""
        self.wide: dict[Tensor, Tensor] = {}
        """The float32 tensor that stands for each 16-bit one."""
        self.may_pad = False
        """Whether the node that is being worked on gives only outputs, which no other node reads."""
        self.padded: dict[Tensor, padded.Padded] = {}
        self.input_checks = InputChecks()
        self._steps = 0

    def only_if(self, condition: Tensor) -> AbstractContextManager[None]:
        return self.input_checks.only_if(condition)

    def check_room(self, size: int) -> None:
        self._budget.check(self.origin, size)

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        tensor = super().constant(values, dtype)
        self._budget.spend(self.origin, tensor.nbytes)
        return tensor

    def apply_all(self, operator: str, count: int, *inputs: Operand, **attributes: Any) -> list[Tensor]:
        operands: list[Value] = [
            each
            if each is None or isinstance(each, Tensor)
            else self.constant(each, None if isinstance(each, np.ndarray) else np.int64)
            for each in inputs
        ]
        results, _ = self._lower(Node(self, operator, operands, attributes, count))
        return [result for result in results if isinstance(result, Tensor)]

    def add_weights(self, graph: onnx.GraphProto, scope: Scope) -> None:
        scope.values.update({proto.name: self.stored(proto) for proto in graph.initializer})
        scope.values.update({s.values.name: self.constant(dense(s)) for s in graph.sparse_initializer})

    def knows(self, proto: onnx.NodeProto, version: int) -> bool:
        """Whether some nodes with this operator can be compiled."""
        node = Node(self, qualified_name(proto.domain, proto.op_type), [], version=version)
        known = (IMPORTED, rules.RULES, ("Upsample", "Scatter"), padded.REWRITES if self.may_pad else ())
        is_local = (node.operator, proto.overload) in self._functions
        return is_local or has_body(node.schema) or any(node.operator in names for names in known)

    def run_node(self, proto: onnx.NodeProto, scope: Scope, read: set[str]) -> str | None:
        """Put the node's results in the scope, and return the note on its repair, if it needed one."""
        if missing := [name for name in proto.input if name and name not in scope.values]:
            raise Misfit(f"reads {missing[0]!r}, which nothing produces. Export the model again.")
        operator = qualified_name(proto.domain, proto.op_type)
        outputs = list(proto.output)
        note: str | None
        if operator in rules.OPTIONAL_RESULTS:
            while len(outputs) > 1 and outputs[-1] not in read:
                outputs.pop()
        try:
            attributes = {each.name: self._attribute(each, scope) for each in proto.attribute}
            node = Node(
                self,
                operator,
                [scope.values[name] if name else None for name in proto.input],
                {name: value for name, value in attributes.items() if value is not None},
                len(outputs),
                scope.version,
            )
            if function := self._functions.get((operator, proto.overload)):
                results, note = self._call(function, node), EXPANDED
            elif isinstance(current := upgrade(node), Tensor):
                results, note = [current], None
            else:
                results, note = self._lower(current)
                self.input_checks.add(current, results, self._name_of(proto))
        except InputError:
            raise
        except (*MALFORMED, *MALFORMED_TOO) as error:
            problem = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
            operands = (scope.values.get(name) for name in proto.input)
            shapes = " and ".join(shape_text(x.shape) for x in operands if isinstance(x, Tensor))
            inner = "" if proto.name == self.origin else f" in a {proto.op_type} node"
            told = f" Its operands{inner} have the shapes {shapes}." if shapes else ""
            raise Misfit(
                f"isn't valid ({problem}).{told} Check the input shapes, or export it again."
            ) from error
        scope.values.update({name: value for name, value in zip(outputs, results, strict=False) if name})
        return note

    def _name_of(self, proto: onnx.NodeProto) -> str:
        if proto.name == self.origin:
            return f"The node {proto.name!r} ({proto.op_type})"
        inner = f"The node {proto.name!r} ({proto.op_type})" if proto.name else f"A {proto.op_type} node"
        return f"{inner} inside {self.origin!r}"

    def _attribute(self, proto: onnx.AttributeProto, scope: Scope) -> Any:
        if proto.ref_attr_name:
            return scope.attribute(proto.ref_attr_name)
        if proto.type != onnx.AttributeProto.GRAPH:
            return attribute_value(proto)

        def run(arguments: Sequence[Value]) -> list[Value]:
            inner = replace(scope, values=scope.values.new_child())
            self.add_weights(proto.g, inner)
            inner.values.update(zip((value.name for value in proto.g.input), arguments, strict=False))
            return self._run(proto.g.node, [value.name for value in proto.g.output], inner)

        return Body(run, len(proto.g.node))

    def _run(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope) -> list[Value]:
        self._count_step()
        needed, read = needed_nodes(nodes, outputs)
        for proto in needed:
            self.run_node(proto, scope, read)
        return [scope.values.get(name) for name in outputs]

    def _call(self, function: onnx.FunctionProto, node: Node) -> list[Value]:
        defaults = {each.name: attribute_value(each) for each in function.attribute_proto}
        values: dict[str, Value] = dict.fromkeys(function.input)
        values.update(zip(function.input, node.inputs, strict=False))
        version = default_opset(function.opset_import) or node.version
        scope = Scope(ChainMap(values), version, lambda name: node.get(name, defaults.get(name)))
        return self._run(function.node, function.output[: node.outputs], scope)

    def _lower(self, node: Node) -> tuple[list[Value], str | None]:
        self._count_step()
        if self.may_pad and (rewrite := padded.rewrite_for(node)) and _varies(node):
            results = rewrite(node)
            self.padded |= {each.tensor: each for each in results if isinstance(each, padded.Padded)}
            return [each if isinstance(each, Tensor) else each.tensor for each in results], padded.NOTE
        for index in CONSTANT_OPERANDS.get(node.operator, ()):
            if (operand := node.optional(index)) is not None and not operand.is_constant:
                raise node.needs_constant(index)
        if halves := self._halves(node):
            return self._in_float32(node, halves)
        rule = rules.RULES.get(node.operator)
        if (constants := fold(node, is_rewritten=rule is not None or has_body(node.schema))) is not None:
            if node.operator == "Transpose" and (weights := node.x.quantised):
                constants[0].quantised = weights.transposed(node["perm"] or range(node.x.rank)[::-1])
            return list(constants), FOLDED
        rewritten = rule.apply(node) if rule else None
        if rule and rewritten is not None and rewritten is not rules.EXPAND:
            return list(rewritten) if isinstance(rewritten, list) else [rewritten], rule.note
        if (node.operator in IMPORTED or node["_result"]) and rewritten is None:
            return list(self.writer.write(node, self.origin)), None
        if has_body(node.schema):
            return self._expanded(node), EXPANDED
        raise Refusal(why_not(node.operator))

    def _expanded(self, node: Node) -> list[Value]:
        """Some bodies hold a number as a vector of one, which would make a vector of a scalar."""
        results = self._call(standard_body(node), node)
        is_scalar = bool(node.inputs) and isinstance(x := node.inputs[0], Tensor) and not x.rank
        if is_scalar and (inferred := node.infer()) and isinstance(first := results[0], Tensor):
            results[0] = first.reshape(*inferred[0].shape)
        return results

    def _halves(self, node: Node) -> Mapping[int, Tensor]:
        if node.operator in KEEP_THEIR_TYPES or not takes_tensors(node):
            return {}
        operands = enumerate(node.inputs)
        halves = {i: x for i, x in operands if isinstance(x, Tensor) and x.dtype.name in HALF_TYPES}
        if halves and self._keeps_halves():
            self.kept_halves = True
            return {}
        return halves

    def _in_float32(self, node: Node, halves: Mapping[int, Tensor]) -> tuple[list[Value], str | None]:
        """TVM would sum in 16 bits. The narrowing casts between two such nodes are left unused."""
        inputs = list(node.inputs)
        for index, half in halves.items():
            if half not in self.wide:
                self.wide[half] = half.cast(np.float32)
            inputs[index] = self.wide[half]
        results, note = self._lower(replace(node, inputs=inputs))
        dtypes = [next(iter(halves.values())).dtype] * node.outputs
        if node.schema and (declared := [kind.elem_type for kind in node.result_types()]) and all(declared):
            dtypes = list(map(onnx.helper.tensor_dtype_to_np_dtype, declared))
        for index, (wide, dtype) in enumerate(zip(results, dtypes, strict=False)):
            if isinstance(wide, Tensor) and wide.dtype == np.float32:
                results[index] = narrow = wide.cast(dtype)
                self.wide[narrow] = wide
        return results, note or WIDENED

    def _count_step(self) -> None:
        self._steps += 1
        check_node_count(self._steps // 2)  # A node that is rewritten takes a step of its own.


def _varies(node: Node) -> bool:
    operands = [each for each in node.inputs if isinstance(each, Tensor)]
    return not all(each.is_constant for each in operands)
