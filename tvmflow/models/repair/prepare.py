"""Rewrite a whole model, and account for each repair and each node that is beyond repair."""

import functools
import math
import textwrap
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from tvmflow.cuts.steps import names_read
from tvmflow.domain.build_plan import NodesRefused, RefusedNode
from tvmflow.errors import InputError
from tvmflow.models.limits import ConstantBudget
from tvmflow.models.protos import default_opset, fed_inputs, qualified_name, stored_tensors, tensor_spec
from tvmflow.models.repair import padded
from tvmflow.models.repair.cutting import stages_of
from tvmflow.models.repair.node import Node
from tvmflow.models.repair.operators import CONSTANT_OPERANDS, check_computable, why_not
from tvmflow.models.repair.order import needed_nodes
from tvmflow.models.repair.parts import UNKNOWN, Parts
from tvmflow.models.repair.rewriter import Rewriter, Scope
from tvmflow.models.repair.tensor import Misfit, Refusal, Tensor, concat
from tvmflow.runtime import IncompatibleModelError
from tvmflow.runtime.lengths import length_name

FLAGS_OUTPUT = "#input_errors"


@dataclass(frozen=True)
class Prepared:
    model: onnx.ModelProto
    notices: list[str]
    shapes: dict[str, tuple[int, ...]]
    """Of the source's tensors, by name."""
    sequences: dict[str, list[str]]
    """The outputs that take the place of each output that was a sequence."""
    input_errors: tuple[str, ...]
    """What each flag in the model's last output means. Without any, there is no such output."""
    computes_in_halves: bool
    refused: tuple[RefusedNode, ...]
    """TVM can't compile these, so they are in parts for ONNX Runtime."""


@dataclass(frozen=True)
class Cuts:
    """What may go to ONNX Runtime."""

    why_not: str | None = ""
    """Why nothing may, as a sentence for the user. It is None if anything may."""
    forced: tuple[str, ...] = ()


NO_CUTS = Cuts()
NOTHING_LEFT = "They could run in ONNX Runtime, but the model has no node that TVM can compile beside them."
AS_PLANNED = "ran in ONNX Runtime when the model was tuned."


class _Pass:
    """One walk through the source's nodes."""

    def __init__(
        self, source: onnx.ModelProto, keeps_halves: Callable[[], bool], values: Mapping[str, int]
    ) -> None:
        graph, weights = source.graph, sum(math.prod(tensor.dims) for tensor in stored_tensors(source))
        self.rewriter = rewriter = Rewriter(source.functions, keeps_halves, ConstantBudget(weights))
        self.scope = Scope(ChainMap(), default_opset(source.opset_import) or onnx.defs.onnx_opset_version())
        rewriter.add_weights(graph, self.scope)
        self.inputs = {value.name: _input(rewriter, value) for value in fed_inputs(graph)}
        for name, x in self.inputs.items():
            is_known = name in values or not x.size
            self.scope.values[name] = x.like(np.full(x.shape, values.get(name, 0))) if is_known else x
        self.outputs = [value.name for value in graph.output]
        self.nodes, self.read = needed_nodes(graph.node, self.outputs)
        self._operands = {name for node in self.nodes for name in names_read(node) if name}
        self.repairs: dict[str, list[onnx.NodeProto]] = defaultdict(list)

    def enter(self, node: onnx.NodeProto) -> None:
        is_padded = qualified_name(node.domain, node.op_type) in (*padded.REWRITES, "TopK")
        self.rewriter.origin = node.name
        self.rewriter.may_pad = is_padded and self._operands.isdisjoint(node.output)

    def run(self, node: onnx.NodeProto) -> None:
        self.enter(node)
        if note := self.rewriter.run_node(node, self.scope, self.read):
            self.repairs[note].append(node)


def prepare(
    source: onnx.ModelProto,
    keeps_halves: Callable[[], bool],
    cuts: Cuts = NO_CUTS,
    values: Mapping[str, int] | None = None,
) -> Prepared:
    """The source's nodes must have names, and its inputs fixed shapes. Some inputs may have `values`."""
    graph, start = source.graph, functools.partial(_Pass, source, keeps_halves, values or {})
    walk, for_parts = start(), Parts(source)
    refused, delegated = _run_nodes(walk, for_parts, cuts)
    known = dict(walk.scope.values)
    if refused:
        walk = _cut(walk, start(), for_parts, refused, delegated)
    rewriter, scope, inputs, read, repairs = walk.rewriter, walk.scope, walk.inputs, walk.read, walk.repairs
    parts = [(value.name, _output(value.name, scope, for_parts.loose)) for value in graph.output]
    sequences = {name: list(items) for name, items in parts if name not in items}
    outputs = [item for _, items in parts for item in items.items()]
    padding = [(name, rewriter.padded[tensor]) for name, tensor in outputs if tensor in rewriter.padded]
    outputs += [(length_name(name, cut.axis), cut.length) for name, cut in padding]
    if flags := rewriter.input_checks.flags():
        outputs.append((FLAGS_OUTPUT, concat(list(flags.values()), 0)))
    tensors = {name: value for name, value in scope.values.items() if isinstance(value, Tensor)}

    notices = [note.format(nodes=_summary(repaired)) for note, repaired in repairs.items()]
    if unused := [name for name in inputs if name not in read]:
        notices.append(f"No output depends on {', '.join(map(repr, unused))}. Callers still have to pass it.")
    notices += [
        f"The output {name!r} is a sequence. Its tensors are returned as {items[0]!r} and so on."
        for name, items in sequences.items()
    ]
    ends = {*inputs, *dict(outputs)}
    named = {name: x if name in ends else rewriter.wide.get(x, x) for name, x in tensors.items()}
    model = rewriter.writer.model(graph.name, inputs, outputs, named)
    return Prepared(
        model,
        notices,
        {name: x.shape for name, x in known.items() if isinstance(x, Tensor) and -1 not in x.shape},
        sequences,
        tuple(flags),
        rewriter.kept_halves,
        refused,
    )


def _input(rewriter: Rewriter, value: onnx.ValueInfoProto) -> Tensor:
    spec = tensor_spec(value)
    return _checked(f"input {spec.name!r}", Tensor(rewriter, spec.shape, np.dtype(spec.dtype)))


def _output(name: str, scope: Scope, loose: Collection[str]) -> dict[str, Tensor]:
    if name not in scope.values:
        raise InputError(f"Nothing in the model produces its output {name!r}. Export it again.")
    if not (value := scope.values[name]):
        raise InputError(f"The output {name!r} holds no tensor. Export the model with tensors as outputs.")
    items = {name: value} if isinstance(value, Tensor) else {f"{name}[{n}]": x for n, x in enumerate(value)}
    return items if name in loose else {item: _checked(f"output {name!r}", x) for item, x in items.items()}


def _checked(what: str, tensor: Tensor) -> Tensor:
    try:
        check_computable(tensor.dtype)
    except Refusal as refusal:
        raise InputError(f"The {what} {refusal}") from None
    return tensor


def _run_nodes(walk: _Pass, parts: Parts, cuts: Cuts) -> tuple[tuple[RefusedNode, ...], set[str]]:
    """Return the nodes that TVM can't compile, and the names of all that ONNX Runtime must run."""
    refused: list[RefusedNode] = []
    unknown: set[str] = set()
    delegated: set[str] = set()
    why_not = cuts.why_not
    for node in walk.nodes:
        is_own = parts.loose.keys().isdisjoint(names_read(node)) if parts.loose else True
        try:
            if unknown and not unknown.isdisjoint(names_read(node)):
                unknown.update(filter(None, node.output))
                walk.enter(node)
                _check_without_shapes(walk.rewriter, node, walk.scope)
                continue
            if is_own:
                walk.run(node)
                if node.name in cuts.forced:
                    raise Refusal(AS_PLANNED)
                continue
        except Refusal as refusal:
            refused.append(_refused(node, refusal))
            why_not = "" if refused[-1].is_misfit else why_not
        try:
            if why_not is None:
                parts.stand_in(node, walk.rewriter, walk.scope)
                delegated.add(node.name)
        except Misfit as misfit:
            refused, why_not = [*refused[: -1 if is_own else None], _refused(node, misfit)], ""
        except IncompatibleModelError as error:
            why_not = _nor_onnx_runtime(error)
        if node.name not in delegated:
            unknown.update(filter(None, node.output))
    if refused and why_not is not None:
        raise NodesRefused(tuple(refused), why_not)
    return tuple(refused), delegated


def _refused(node: onnx.NodeProto, refusal: Refusal) -> RefusedNode:
    is_misfit = isinstance(refusal, Misfit)
    return RefusedNode(name=node.name, operator=node.op_type, reason=str(refusal), is_misfit=is_misfit)


def _nor_onnx_runtime(error: Exception) -> str:
    return f"ONNX Runtime can't take their place. {textwrap.shorten(str(error), 400)}"


def _cut(
    first: _Pass, walk: _Pass, parts: Parts, refused: tuple[RefusedNode, ...], delegated: set[str]
) -> _Pass:
    """Go through the nodes again, in stages, now that the first pass has shown what each gives."""
    known, sized = first.scope.values, set(first.inputs)
    computed = []
    for node in first.nodes:
        results = {name: known[name] for name in node.output if name in first.read}
        constants = {name: x for name, x in results.items() if isinstance(x, Tensor) and x.is_constant}
        if is_sized := not sized.isdisjoint(names_read(node)):
            sized.update(filter(None, node.output))
        if len(constants) < len(results) or node.name in delegated:
            computed.append(node)
        elif is_sized:  # It may read a tensor that now stays inside a part.
            walk.scope.values.update(
                {name: walk.rewriter.constant(x.values) for name, x in constants.items()}
            )
        else:
            walk.run(node)
    tied = {name for name, value in known.items() if not isinstance(value, Tensor)}
    stages = stages_of(computed, delegated, tied, first.rewriter.writer.work_by_origin())
    if all(stage.is_part for stage in stages):
        raise NodesRefused(refused, NOTHING_LEFT)
    wanted = set(first.outputs)
    results_of = []
    for stage in reversed(stages):
        results_of.append([name for node in stage.nodes for name in node.output if name in wanted])
        wanted.update(name for node in stage.nodes for name in names_read(node) if name)
    for stage, names in zip(stages, reversed(results_of), strict=True):
        if not stage.is_part:
            for node in stage.nodes:
                walk.run(node)
            continue
        parts.loose |= {name: parts.type_of(name, known[name]) for name in names if name in tied}
        sequence = Tensor(walk.rewriter, UNKNOWN, np.dtype(object))
        given = {name: x if isinstance(x := known[name], Tensor) else sequence for name in names}
        try:
            parts.write(stage.nodes, given, sized, walk.rewriter, walk.scope)
        except IncompatibleModelError as error:
            raise NodesRefused(refused, _nor_onnx_runtime(error)) from None
    return walk


def _check_without_shapes(rewriter: Rewriter, proto: onnx.NodeProto, scope: Scope) -> None:
    """Find what can be found about a node that follows a refused one, so that one message has it all."""
    node = Node(rewriter, qualified_name(proto.domain, proto.op_type), [], version=scope.version)
    if not rewriter.knows(proto, scope.version):
        raise Refusal(why_not(node.operator))
    for index, name in enumerate(proto.input):
        operand = scope.values.get(name)
        varies = isinstance(operand, Tensor) and not operand.is_constant
        if varies and index in CONSTANT_OPERANDS.get(node.operator, ()):
            raise node.needs_constant(index)


def _summary(nodes: Sequence[onnx.NodeProto]) -> str:
    if len(nodes) == 1:
        return f"the {nodes[0].op_type} node {nodes[0].name!r}"
    counts = Counter(node.op_type for node in nodes).most_common()
    return f"{len(nodes)} nodes ({', '.join(f'{count} {operator}' for operator, count in counts)})"
