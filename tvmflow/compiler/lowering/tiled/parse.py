"""From a Relax function to a graph of nodes."""

import re
from collections.abc import Mapping
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx

from tvmflow.compiler.expressions import analyzer_over, is_branch, loads_in
from tvmflow.compiler.lowering.calls import onnx_node, result_types
from tvmflow.compiler.lowering.constants import array_of
from tvmflow.compiler.lowering.legalise import legalise_ops
from tvmflow.compiler.lowering.legalise.scalars import with_min_and_max
from tvmflow.compiler.lowering.lineage import SourceOperator
from tvmflow.compiler.lowering.tiled import phases
from tvmflow.compiler.lowering.tiled.anchors import ANCHORS, has_words, supports
from tvmflow.compiler.lowering.tiled.fusion import MAX_FORMULA
from tvmflow.compiler.lowering.tiled.nodes import (
    DEQUANTISE,
    NARROW,
    OWN,
    QUANTISE,
    WIDEN,
    Anchor,
    Constant,
    Graph,
    Map,
    Node,
    Opaque,
)
from tvmflow.compiler.lowering.tiled.small_weights import BITS
from tvmflow.domain.plan import Layout

Value = Node | tuple[Any, ...]


class UnsupportedGraph(Exception):
    """The model needs control flow, run-time shapes or outside calls, which TVM's own pipeline handles.

    The message is a sentence for the user.
    """


def parse(module: tvm.IRModule, layout: Layout) -> Graph:
    main = module["main"]
    inputs = [Node(shape=shape, dtype=dtype) for shape, dtype in map(_signature, (p.ty for p in main.params))]
    parser = _Parser(layout)
    result = parser.function(module, inputs, None)
    outputs = result if isinstance(result, tuple) else (result,)
    nodes = _needed(parser.nodes, outputs)
    _name_anchors(nodes)
    return Graph(tuple(inputs), nodes, outputs)


class _Parser:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.nodes: list[Node] = []
        self._legalised: dict[tvm_ffi.StructuralKey, tvm.IRModule] = {}

    def function(self, module: tvm.IRModule, arguments: list[Node], origin: SourceOperator | None) -> Value:
        main = module["main"]
        scope: dict[relax.Var, Value] = dict(zip(main.params, arguments, strict=True))
        for block in main.body.blocks:
            for binding in block.bindings:
                scope[binding.var] = self._value(binding.value, scope, module, origin)
        result: Value = self._value(main.body.body, scope, module, origin)
        return result

    def _value(
        self,
        expr: relax.Expr,
        scope: Mapping[relax.Var, Value],
        module: tvm.IRModule,
        origin: SourceOperator | None,
    ) -> Any:
        def value(part: relax.Expr) -> Any:
            return self._value(part, scope, module, origin)

        if isinstance(expr, relax.Var):
            return scope[expr]
        if isinstance(expr, relax.Tuple):
            return tuple(map(value, expr.fields))
        if isinstance(expr, relax.TupleGetItem):
            return value(expr.tuple_value)[expr.index]
        if (values := array_of(expr)) is not None:
            return self._add(Constant(shape=values.shape, dtype=str(expr.ty.dtype), values=values))
        if not (isinstance(expr, relax.Call) and isinstance(expr.op, tvm.ir.Op)):
            raise UnsupportedGraph(_why_not(expr))
        own = SourceOperator(_operator(expr), origin.node if origin else onnx_node(expr))
        if expr.op.name == "relax.call_tir":
            return self._kernel(module[expr.args[0]], value(expr.args[1]), expr, origin or own)
        if expr.args and isinstance(expr.args[0], relax.ExternFunc):
            raise UnsupportedGraph(f"The model calls the outside function {expr.args[0].global_symbol}.")
        if own == origin:
            raise UnsupportedGraph(f"The model uses {expr.op.name}, which has no kernel of its own.")
        if own.operator in ANCHORS and (anchor := _anchor(expr, tuple(map(value, expr.args)), own)):
            in_phases = self._layout != "channels_first" and phases.gain(anchor)
            return self._in_phases(anchor) if in_phases else self._add(anchor)
        lowered, operands = self._legalise(expr)
        return self.function(lowered, [value(operand) for operand in operands], own)

    def _in_phases(self, anchor: Anchor) -> Value:
        origin = SourceOperator(phases.OPERATOR, anchor.onnx_node)
        result = self.function(phases.side_by_side(anchor), list(anchor.inputs), origin)
        larger = next(node for node in reversed(self.nodes) if isinstance(node, Anchor))
        larger.useful = 1 / phases.growth(anchor)
        return result

    def _legalise(self, call: relax.Call) -> tuple[tvm.IRModule, list[relax.Expr]]:
        """Return TVM's definition of one call, as a module, and the tensors to pass to it."""
        operands: list[relax.Expr] = []
        parameters: list[relax.Var] = []

        def abstract(expr: relax.Expr) -> relax.Expr:
            if isinstance(expr, relax.Tuple):
                return relax.Tuple([abstract(field) for field in expr.fields])
            is_scalar = isinstance(expr, tvm.ir.GenericConst) and getattr(expr.ty, "ndim", 0) == 0
            if is_scalar or not isinstance(expr.ty, relax.TensorType):
                return expr
            operands.append(expr)
            parameters.append(relax.Var("operand", expr.ty))
            return parameters[-1]

        if any(
            isinstance(part, relax.Var) and not isinstance(part.ty, relax.TensorType) for part in call.args
        ):
            raise UnsupportedGraph(f"The model gives {call.op.name} a value that is known only at run time.")
        body = relax.Call(call.op, [abstract(argument) for argument in call.args], call.attrs, call.ty_args)
        builder = relax.BlockBuilder()
        with builder.function("main", parameters):
            builder.emit_func_output(builder.emit(_in_narrow_concats(body)))
        module = builder.get()
        key = tvm_ffi.StructuralKey(module)
        if key not in self._legalised:
            self._legalised[key] = legalise_ops()(module)
        return self._legalised[key], operands

    def _kernel(
        self, function: tirx.PrimFunc, operands: tuple[Node, ...], call: relax.Call, origin: SourceOperator
    ) -> Value:
        signatures = [_signature(result) for result in result_types(call.ty)]
        if len(function.params) != len(operands) + len(signatures):
            raise UnsupportedGraph(
                f"The model's {origin.operator} has a shape that is known only at run time."
            )
        is_namesake = origin.operator in (QUANTISE, DEQUANTISE, NARROW, WIDEN) and OWN not in function.attrs
        common: dict[str, Any] = {"operator": origin.operator + "_" * is_namesake, "onnx_node": origin.node}
        results: list[Any] = []
        if (bits := (function.attrs or {}).get(BITS)) is not None:
            ((shape, dtype),) = signatures
            return self._add(
                Anchor(shape=shape, dtype=dtype, inputs=operands, attributes={BITS: int(bits)}, **common)
            )
        if blocks := _map_blocks(function):
            scope = dict(zip(function.params, operands, strict=False))
            for block in blocks:
                scope[block.body.buffer] = self._add(_map(block, scope, common))
            results += [scope[parameter] for parameter in function.params[len(operands) :]]
        else:
            common |= {"inputs": operands, "function": function, "results": results}
            results += [self._add(Opaque(shape=shape, dtype=dtype, **common)) for shape, dtype in signatures]
        return tuple(results) if isinstance(call.ty, relax.TupleType) else results[0]

    def _add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node


def _why_not(expr: relax.Expr) -> str:
    if isinstance(expr, relax.If):
        return "The model branches on a value that is known only at run time."
    if isinstance(expr, relax.Call):
        return "The model calls a function that is no operator."
    return f"The model has a value of the kind {type(expr).__name__}, which is no tensor."


def _operator(call: relax.Call) -> str:
    if call.op.name == "relax.call_tir":
        return re.sub(r"\W|\d+$", "", call.args[0].name_hint, flags=re.ASCII)
    return str(call.op.name).rpartition(".")[2]


def _in_narrow_concats(call: relax.Call) -> relax.Call:
    """Join very many tensors in groups: a concat's formula is a chain of branches, one for each."""
    if call.op.name != "relax.concat" or len(parts := list(call.args[0].fields)) <= MAX_FORMULA:
        return call
    groups = [parts[start : start + MAX_FORMULA] for start in range(0, len(parts), MAX_FORMULA)]
    axis = call.attrs.axis
    return _in_narrow_concats(relax.op.concat([relax.op.concat(group, axis) for group in groups], axis))


def _signature(tensor: tvm.ir.Type) -> tuple[tuple[int, ...], str]:
    shape = getattr(tensor, "shape", None)
    if not (isinstance(shape, relax.ShapeExpr) and all(isinstance(n, tirx.IntImm) for n in shape.values)):
        raise UnsupportedGraph("The model has a shape that is known only at run time.")
    return tuple(int(extent) for extent in shape.values), str(tensor.dtype)


def _anchor(call: relax.Call, operands: tuple[Node, ...], origin: SourceOperator) -> Anchor | None:
    shape, dtype = _signature(call.ty)
    anchor = Anchor(
        operator=origin.operator,
        shape=shape,
        dtype=dtype,
        inputs=operands,
        onnx_node=origin.node,
        attributes={name: _plain(getattr(call.attrs, name)) for name in ANCHORS[origin.operator].attributes},
    )
    if not supports(anchor):
        return None
    if has_words(anchor) and operands[0].operator == WIDEN and _is_bfloat16(operands[1]):
        anchor.inputs = (operands[0].inputs[0], operands[1])
    elif anchor.operator == "matmul" and all(operand.operator == WIDEN for operand in operands):
        anchor.inputs = tuple(operand.inputs[0] for operand in operands)
    return anchor


def _is_bfloat16(weights: Node) -> bool:
    return isinstance(weights, Constant) and not (weights.values.view("uint32") & 0xFFFF).any()


def _plain(value: Any) -> Any:
    if isinstance(value, tvm_ffi.Array):
        return tuple(map(_plain, value))
    return value.value if isinstance(value, tirx.IntImm | tirx.FloatImm) else value


def _map_blocks(function: tirx.PrimFunc) -> list[s_tir.SBlock] | None:
    """Return the function's blocks, if each just fills one whole buffer, element by element."""
    body = function.body
    if isinstance(body, s_tir.SBlockRealize) and not body.block.iter_vars:
        body = body.block.body
    blocks = []
    for nest in body.seq if isinstance(body, tirx.SeqStmt) else [body]:
        while isinstance(nest, tirx.For):
            nest = nest.body
        if not (isinstance(nest, s_tir.SBlockRealize) and _fills_buffer(nest.block)):
            return None
        blocks.append(nest.block)
    written = {block.body.buffer for block in blocks}
    return blocks if len(written) == len(blocks) else None


def _fills_buffer(block: s_tir.SBlock) -> bool:
    store = block.body
    if not isinstance(store, tirx.BufferStore) or block.init is not None or block.match_buffers:
        return False
    shape = [int(extent) for extent in store.buffer.shape]
    if not shape:
        return all(int(axis.dom.extent) == 1 for axis in block.iter_vars)
    return (
        0 not in shape
        and shape == [int(axis.dom.extent) for axis in block.iter_vars]
        and all(index.same_as(axis.var) for index, axis in zip(store.indices, block.iter_vars, strict=True))
    )


def _map(block: s_tir.SBlock, scope: Mapping[tirx.Var, Node], common: dict[str, Any]) -> Map:
    store = block.body
    shape = tuple(int(extent) for extent in store.buffer.shape)
    axes = tuple(axis.var for axis in block.iter_vars)[: len(shape)]
    formula = _with_simple_indices(
        with_min_and_max(store.value), analyzer_over(zip(axes, shape, strict=True))
    )
    loads = loads_in(formula)
    buffers = tuple(dict.fromkeys(load.source for load in loads))

    def is_aligned(load: tvm.ir.TensorLoad) -> bool:
        places = zip(load.indices, axes, shape, strict=False)
        return scope[load.source].shape == shape and all(i.same_as(axis) or n == 1 for i, axis, n in places)

    inputs = tuple(scope[buffer] for buffer in buffers)
    return Map(
        shape=shape,
        dtype=str(store.buffer.dtype),
        inputs=inputs,
        axes=axes,
        formula=formula,
        buffers=buffers,
        loads=tuple(scope[load.source] for load in loads),
        aligned=frozenset(inputs) - {scope[load.source] for load in loads if not is_aligned(load)},
        computes=not _only_moves(store.value),
        branches=is_branch(store.value),
        **common,
    )


def _with_simple_indices(formula: tirx.Expr, analyzer: tvm.sym.Analyzer) -> tirx.Expr:
    """Simplify while each axis's range is known: TVM leaves a reshape's indices in their general form."""

    def simplify(load: tvm.ir.TensorLoad) -> tirx.Expr:
        return tirx.BufferLoad(load.source, [analyzer.simplify(place) for place in load.indices])

    return tvm_ffi.structural_map(formula, (tvm.ir.TensorLoad, simplify))


def _only_moves(expr: tirx.Expr) -> bool:
    if is_branch(expr):
        return _only_moves(expr.args[1]) and _only_moves(expr.args[2])
    return isinstance(expr, tvm.ir.TensorLoad | tirx.FloatImm | tirx.IntImm)


def _needed(nodes: list[Node], outputs: tuple[Node, ...]) -> tuple[Node, ...]:
    needed = set(outputs)
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.inputs)
    return tuple(node for node in nodes if node in needed)


def _name_anchors(nodes: tuple[Node, ...]) -> None:
    """Only an ONNX node's last call bears its name. For a convolution, that is the addition of its bias."""
    of_first_reader: dict[Node, str | None] = {}
    for node in reversed(nodes):
        name = node.onnx_node or of_first_reader.get(node)
        of_first_reader |= dict.fromkeys(node.inputs, name)
        if isinstance(node, Anchor):
            node.onnx_node = name
