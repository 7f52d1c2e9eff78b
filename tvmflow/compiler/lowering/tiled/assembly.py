"""Turns a fused graph into a Relax module of kernels."""

import functools
import re
from collections.abc import Mapping, Sequence

from tvm import relax

from tvmflow.compiler.lowering.constants import as_constant
from tvmflow.compiler.lowering.lowered import Lowered
from tvmflow.compiler.lowering.tiled.anchors import (
    ANCHORS,
    DIRECT,
    Algorithm,
    algorithms,
    attention_algorithms,
)
from tvmflow.compiler.lowering.tiled.chains import after_convolution, in_plain_order
from tvmflow.compiler.lowering.tiled.contiguity import contiguity_of
from tvmflow.compiler.lowering.tiled.fusion import Fusion
from tvmflow.compiler.lowering.tiled.kernel import Context, Core, Kernel
from tvmflow.compiler.lowering.tiled.layouts import is_channels_last
from tvmflow.compiler.lowering.tiled.nesting import Nests, is_light
from tvmflow.compiler.lowering.tiled.nodes import Anchor, Constant, Graph, Map, Node, Opaque
from tvmflow.compiler.lowering.tiled.storage import Storage
from tvmflow.compiler.lowering.tiled.tasks import Argument, Known, TaskList, Writers, Written
from tvmflow.compiler.target.vectors import VectorUnit
from tvmflow.domain.environment import Environment
from tvmflow.domain.plan import Layout


class Assembler:
    def __init__(
        self,
        graph: Graph,
        fusion: Fusion,
        nests: Nests,
        layout: Layout,
        environment: Environment,
        variants: Mapping[str, str],
        known: Known,
    ) -> None:
        self._graph = graph
        self._fusion, self._nests = fusion, nests
        self._nested = {member for members in nests.values() for member in members}
        self._only_returned = set(graph.outputs) - {source for node in graph.nodes for source in node.inputs}
        self._storages = {node: Storage.plain(node.shape) for node in graph.inputs}
        self._context = Context(
            VectorUnit.of(environment), environment.cpu_features, layout, self._fusion.inlined, self._storages
        )
        self._builder = relax.BlockBuilder()
        self._values: dict[Node, relax.Expr] = {
            node: relax.Var(f"input{number}", relax.TensorType(node.shape, node.dtype))
            for number, node in enumerate(graph.inputs)
        }
        self._tasks = TaskList(environment, variants, known)
        self._task_of_kernel: dict[str, str] = {}

    def assemble(self) -> Lowered:
        graph, builder = self._graph, self._builder
        wanted_plain = {
            *graph.outputs,
            *(s for node in graph.nodes if isinstance(node, Opaque) for s in node.inputs),
        }
        with builder.function("main", [self._values[node] for node in graph.inputs]):
            with builder.dataflow():
                for node in graph.nodes:
                    if node in self._nested:
                        self._storages[node] = self._nested_storage(node)
                    elif node in self._fusion.anchor_of:
                        self._emit_anchor(self._fusion.anchor_of[node], node)
                    elif isinstance(node, Map) and node not in self._fusion.inlined:
                        storage = (
                            Storage.plain(node.shape) if node in wanted_plain else self._natural_storage(node)
                        )
                        self._store(node, self._write_map(node, storage))
                    elif isinstance(node, Opaque) and node not in self._values:
                        self._emit_opaque(node)
                outputs = [self._plain(node) for node in graph.outputs]
                result = builder.emit_output(outputs[0] if len(outputs) == 1 else relax.Tuple(outputs))
            builder.emit_func_output(result)
        return Lowered(builder.get(), self._tasks.tasks(), self._task_of_kernel)

    def _emit_anchor(self, anchor: Anchor, result: Node) -> None:
        earlier = [(member, self._fusion.anchor_of[member]) for member in self._nests.get(result, ())]
        ways: dict[str, Algorithm]
        if len(earlier) > 1:
            ways = attention_algorithms(earlier, anchor, self._context)
        elif earlier:
            ways = {
                DIRECT: functools.partial(after_convolution, ANCHORS[anchor.operator].direct, *earlier[0])
            }
        elif result in self._only_returned and is_light(anchor) and is_channels_last(anchor, self._context):
            ways = {DIRECT: in_plain_order}
        else:
            ways = algorithms(anchor, self._context)
        writers = {
            name: functools.cache(functools.partial(self._write_anchor, algorithm, anchor, result))
            for name, algorithm in ways.items()
        }
        self._store(result, writers.get(DIRECT, next(iter(writers.values())))(), writers)

    def _write_anchor(self, algorithm: Algorithm, anchor: Anchor, result: Node) -> Written:
        kernel = Kernel(self._context)
        core = algorithm(kernel, anchor)
        storage = core.turned_into or core.storage
        function = kernel.finish(result, storage, (anchor, core))
        flop = round(core.flop * anchor.useful)
        return Written(function, kernel.arguments, list(kernel.covered), storage, flop, core.filled_lanes)

    def _write_map(self, node: Node, storage: Storage) -> Written:
        kernel = Kernel(self._context)
        flop = 0
        for member in () if node in self._storages else self._nests.get(node, ()):
            core = self._core(kernel, member)
            kernel.nest(member, self._storages[member], core)
            flop += core[1].flop if core else 0
        function = kernel.finish(node, storage)
        flop += sum(
            min(part.size, node.size) for part in kernel.covered if isinstance(part, Map) and part.computes
        )
        return Written(function, kernel.arguments, list(kernel.covered), storage, flop or None)

    def _core(self, kernel: Kernel, result: Node) -> tuple[Anchor, Core] | None:
        anchor = self._fusion.anchor_of.get(result)
        return (anchor, ANCHORS[anchor.operator].direct(kernel, anchor)) if anchor else None

    def _nested_storage(self, node: Node) -> Storage:
        """It is the one that the tensor would have as a kernel's result."""
        if core := self._core(Kernel(self._context), node):
            return core[1].storage
        assert isinstance(node, Map)
        return self._natural_storage(node)

    def _natural_storage(self, node: Map) -> Storage:
        if len(node.shape) < 2:
            return Storage.plain(node.shape)
        contiguity = contiguity_of(node, self._context)
        fills_vectors = contiguity.is_dense and node.dtype == "float32"
        return Storage.ending_in(node.shape, [contiguity.axis], self._context.unit if fills_vectors else None)

    def _emit_opaque(self, node: Opaque) -> None:
        arguments = [self._plain(source) for source in node.inputs]
        written = Written(node.function, arguments, [node], Storage.plain(node.shape))
        value = self._call(node, written, types=[relax.TensorType(r.shape, r.dtype) for r in node.results])
        for number, result in enumerate(node.results):
            self._storages[result] = Storage.plain(result.shape)
            self._values[result] = value if len(node.results) == 1 else self._builder.emit(value[number])

    def _plain(self, node: Node) -> relax.Expr:
        if isinstance(node, Constant):
            return as_constant(node.values)
        plain, storage = Storage.plain(node.shape), self._storages[node]
        if storage == plain:
            return self._values[node]
        if storage.lies_plain(node.shape):
            return self._builder.emit(relax.op.reshape(self._values[node], node.shape))
        return self._call(node, self._write_map(node, plain))

    def _store(self, node: Node, direct: Written, writers: Writers | None = None) -> None:
        self._values[node] = self._call(node, direct, writers)
        self._storages[node] = direct.storage

    def _call(
        self,
        node: Node,
        direct: Written,
        writers: Writers | None = None,
        types: Sequence[relax.TensorType] = (),
    ) -> relax.Var:
        writers = writers or {DIRECT: lambda: direct}
        task = self._tasks.add_call(node, direct, writers)
        written = writers[task.variants[0].name]()
        name = self._builder.add_func(written.function, re.sub(r"\W", "_", task.key))
        self._task_of_kernel[str(name.name_hint)] = task.key
        arguments = [self._argument(argument) for argument in written.arguments]
        if types:
            return self._builder.emit(relax.call_tir(name, relax.Tuple(arguments), list(types)))
        shape = tuple(map(int, written.function.params[-1].shape))
        call = relax.call_tir(name, relax.Tuple(arguments), [relax.TensorType(shape, node.dtype)])
        value = self._builder.emit(call)
        if shape == written.storage.shape:
            return value
        return self._builder.emit(relax.op.reshape(value, written.storage.shape))

    def _argument(self, argument: Argument) -> relax.Expr:
        if isinstance(argument, Node):
            return self._values[argument]
        return argument if isinstance(argument, relax.Expr) else as_constant(argument())
