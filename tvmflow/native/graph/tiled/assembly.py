"""Turns a fused graph into a Relax module of kernels, and lists their tasks."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import tvm_ffi
from tvm import relax, tirx

from tvmflow.domain.environment import Environment
from tvmflow.domain.plan import Layout
from tvmflow.domain.task import Task, Variant
from tvmflow.native.graph.constants import Array, as_constant
from tvmflow.native.graph.lowered import Lowered
from tvmflow.native.graph.tiled.anchors import DIRECT, Algorithm, algorithms
from tvmflow.native.graph.tiled.contiguity import contiguous_run
from tvmflow.native.graph.tiled.fusion import fuse
from tvmflow.native.graph.tiled.kernel import Context, Kernel
from tvmflow.native.graph.tiled.naming import task_key
from tvmflow.native.graph.tiled.nodes import Anchor, Constant, Graph, Map, Node, Opaque
from tvmflow.native.graph.tiled.storage import Storage
from tvmflow.native.schedule.construct import knobs
from tvmflow.native.vectors import VectorUnit
from tvmflow.native.workload import encode


@dataclass(frozen=True)
class _Written:
    """One variant of a kernel."""

    function: tirx.PrimFunc
    arguments: Sequence[Node | relax.Expr | Callable[[], Array]]
    covered: Sequence[Node]
    storage: Storage
    flop: int | None = None


@dataclass
class _Use:
    task: Task
    calls: int = 0
    nodes: dict[str, None] = field(default_factory=dict)


class Assembler:
    def __init__(
        self, graph: Graph, layout: Layout, environment: Environment, variants: Mapping[str, str]
    ) -> None:
        self._graph, self._environment, self._variants = graph, environment, variants
        self._fusion = fuse(graph)
        self._storages = {node: Storage.plain(node.shape) for node in graph.inputs}
        self._context = Context(VectorUnit.of(environment), layout, self._fusion.inlined, self._storages)
        self._builder = relax.BlockBuilder()
        self._values: dict[Node, relax.Expr] = {
            node: relax.Var(f"input{number}", relax.TensorType(node.shape, node.dtype))
            for number, node in enumerate(graph.inputs)
        }
        self._uses: dict[str, dict[int, _Use]] = {}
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
                    if node in self._fusion.anchor_of:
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
        tasks = tuple(
            use.task.model_copy(update={"calls": use.calls, "nodes": tuple(use.nodes)})
            for alike in self._uses.values()
            for use in alike.values()
        )
        return Lowered(builder.get(), tasks, self._task_of_kernel)

    def _emit_anchor(self, anchor: Anchor, result: Node) -> None:
        ways = algorithms(anchor, self._context)
        writers = {
            name: functools.partial(self._write_anchor, way, anchor, result) for name, way in ways.items()
        }
        direct = writers[DIRECT]()
        self._store(result, direct, {**writers, DIRECT: lambda: direct})

    def _write_anchor(self, algorithm: Algorithm, anchor: Anchor, result: Node) -> _Written:
        kernel = Kernel(self._context)
        core = algorithm(kernel, anchor)
        function = kernel.finish(result, core.storage, (anchor, core))
        return _Written(function, kernel.arguments, list(kernel.covered), core.storage, core.flop)

    def _write_map(self, node: Node, storage: Storage) -> _Written:
        kernel = Kernel(self._context)
        function = kernel.finish(node, storage)
        flop = node.size * sum(isinstance(part, Map) and part.computes for part in kernel.covered)
        return _Written(function, kernel.arguments, list(kernel.covered), storage, flop or None)

    def _natural_storage(self, node: Map) -> Storage:
        if len(node.shape) < 2:
            return Storage.plain(node.shape)
        run = contiguous_run(node, self._context)
        fills_vectors = run.is_dense and node.dtype == "float32"
        return Storage.ending_in(node.shape, [run.axis], self._context.unit if fills_vectors else None)

    def _emit_opaque(self, node: Opaque) -> None:
        arguments = [self._plain(source) for source in node.inputs]
        written = _Written(node.function, arguments, [node], Storage.plain(node.shape))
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

    def _store(
        self, node: Node, written: _Written, writers: Mapping[str, Callable[[], _Written]] | None = None
    ) -> None:
        self._values[node] = self._call(node, written, writers)
        self._storages[node] = written.storage

    def _call(
        self,
        node: Node,
        direct: _Written,
        writers: Mapping[str, Callable[[], _Written]] | None = None,
        types: Sequence[relax.TensorType] = (),
    ) -> relax.Var:
        writers = {
            name: functools.cache(write) for name, write in (writers or {DIRECT: lambda: direct}).items()
        }
        use = self._use(node, direct, writers)
        use.calls += 1
        use.nodes |= dict.fromkeys(part.onnx_node for part in direct.covered if part.onnx_node)
        key = use.task.key
        written = writers.get(self._variants.get(key, ""), next(iter(writers.values())))()
        name = self._builder.add_func(written.function, key.replace("-", "_").replace(".", "_"))
        self._task_of_kernel[str(name.name_hint)] = key
        arguments = [self._argument(argument) for argument in written.arguments]
        types = types or [relax.TensorType(written.storage.shape, node.dtype)]
        return self._builder.emit(relax.call_tir(name, relax.Tuple(arguments), list(types)))

    def _argument(self, argument: Node | relax.Expr | Callable[[], Array]) -> relax.Expr:
        if isinstance(argument, Node):
            return self._values[argument]
        return argument if isinstance(argument, relax.Expr) else as_constant(argument())

    def _use(self, node: Node, direct: _Written, writers: Mapping[str, Callable[[], _Written]]) -> _Use:
        """Find or make the task. Equal operators can need other code, if their inputs lie differently."""
        key = task_key(direct.covered, node)
        alike = self._uses.setdefault(key, {})
        digest = tvm_ffi.structural_hash(direct.function)
        if digest not in alike:
            functions = {name: write().function for name, write in writers.items()}
            alike[digest] = _Use(
                Task(
                    key=f"{key}.{len(alike) + 1}" if alike else key,
                    operators=tuple(part.operator for part in direct.covered) or ("copy",),
                    flop=direct.flop,
                    bytes=sum(map(_bytes, direct.function.params)),
                    variants=tuple(
                        Variant(name=name, workloads=(encode(function, knobs(function, self._environment)),))
                        for name, function in functions.items()
                    ),
                )
            )
        return alike[digest]


def _bytes(buffer: tirx.Var) -> int:
    return int(np.prod([int(extent) for extent in buffer.shape])) * -(
        -tvm_ffi.dtype(str(buffer.dtype)).bits // 8
    )
