"""Writes one kernel: stages whose formulas read the graph's tensors, however those are stored."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import te, tirx

from tvmflow.compiler.expressions import Index, analyzer_over, index
from tvmflow.compiler.lowering.constants import Array
from tvmflow.compiler.lowering.legalise.scalars import greater_of, with_min_and_max
from tvmflow.compiler.lowering.tiled.bounds import in_bounds, with_clamped_tail
from tvmflow.compiler.lowering.tiled.fast_math import vectorisable
from tvmflow.compiler.lowering.tiled.nodes import Anchor, Constant, Map, Node
from tvmflow.compiler.lowering.tiled.requantised import is_round_trip, without_bytes
from tvmflow.compiler.lowering.tiled.storage import Storage, View
from tvmflow.compiler.schedules.chain import HANDOVER
from tvmflow.compiler.target.vectors import VectorUnit
from tvmflow.domain.plan import Layout

Formula = Callable[[Sequence[tirx.Expr]], tirx.Expr]


def reducer(combine: Callable[[tirx.Expr, tirx.Expr], tirx.Expr], start: float) -> Callable[..., tirx.Expr]:
    """Return something like `te.sum`. `combine` gets the next value, and the result so far."""
    made: Callable[..., tirx.Expr] = te.comm_reducer(
        lambda total, value: with_min_and_max(combine(value, total)), lambda dtype: tirx.const(start, dtype)
    )
    return made


GREATEST = reducer(greater_of, -math.inf)
GREATEST_NUMBER = reducer(tirx.Max, -math.inf)
"""It is quicker, but may lose a NaN."""


@dataclass(frozen=True)
class Context:
    """What all kernels of one lowering share."""

    unit: VectorUnit
    features: tuple[str, ...]
    layout: Layout
    inlined: set[Node]
    storages: Mapping[Node, Storage]
    """Of the tensors that earlier kernels write, and of the model's inputs."""


@dataclass(frozen=True)
class Core:
    """An anchor's result, before its epilogue."""

    storage: Storage
    element: Formula
    """Takes a position in the storage's order."""
    flop: int
    filled_lanes: float | None = None
    view: View | None = None
    """The kernel writes the storage with these axes, and `element` takes a place along them."""
    rewrite: Callable[[tirx.PrimFunc], tirx.PrimFunc] | None = None
    """Adds to the finished kernel what its stages can't say."""
    turned_into: Storage | None = None
    """After the epilogue, the kernel copies its result into this storage."""


class Kernel:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.unit = context.unit
        self.arguments: list[Node | Callable[[], Array]] = []
        """A stored tensor, or what packs a constant. Packing waits until the variant is chosen."""
        self.covered: dict[Node, None] = {}
        """The nodes that it computes, each after its inputs."""
        self._parameters: list[te.Tensor] = []
        self._leaves: dict[Node, tuple[te.Tensor, Storage]] = {}
        self._given: dict[Node, tirx.Expr] = {}
        self._result: tuple[Node, Storage] | None = None
        self._reduce_axes: list[tirx.IterVar] = []

    def read(self, node: Node, position: Sequence[Index]) -> tirx.Expr:
        """Return a node's element. Positions past its end are allowed, and give any value."""
        if node in self._given:
            return self._given[node]
        if node in self.context.inlined:
            return self.evaluate(node, position)
        if node not in self._leaves:
            self._leaves[node] = self._leaf(node)
        tensor, storage = self._leaves[node]
        return tensor(*map(index, storage.arrange(position)))

    def weights(
        self, shape: Sequence[int], values: Callable[[], Array], name: str = "weights", dtype: str = "float32"
    ) -> te.Tensor:
        """Add a constant that the caller lays out itself."""
        return self._parameter(shape, dtype, name, values)

    def pack(
        self, node: Node, shape: Sequence[int], origin: Callable[[Sequence[Any]], Sequence[Any]]
    ) -> te.Tensor:
        """Rearrange a tensor: a constant at compile time, any other in a stage. `origin` maps new to old."""
        if not isinstance(node, Constant):
            return self.stage("packed", shape, lambda place: self.read(node, origin(place)))

        def values() -> Array:
            places = zip(origin(np.indices(shape, sparse=True)), node.shape, strict=True)
            return np.ascontiguousarray(
                node.values[tuple(np.minimum(at, extent - 1) for at, extent in places)]
            )

        return self.weights(shape, values, dtype=node.dtype)

    def reduce_axis(self, extent: int, name: str) -> tirx.IterVar:
        self._reduce_axes.append(te.reduce_axis((index(0), index(extent)), name))
        return self._reduce_axes[-1]

    def stage(self, name: str, shape: Sequence[int], formula: Formula) -> te.Tensor:
        def element(*axes: tirx.Var) -> tirx.Expr:
            reduced = [(axis.var, int(axis.dom.extent)) for axis in self._reduce_axes]
            value = formula(axes)
            analyzer = analyzer_over([*zip(axes, shape, strict=True), *reduced])
            if isinstance(value, tirx.Reduce) or not axes or shape[-1] <= self.unit.lanes:
                return vectorisable(in_bounds(value, analyzer))
            tail = (shape[-1] - 1) // self.unit.lanes * self.unit.lanes
            return vectorisable(with_clamped_tail(value, analyzer, axes[-1] < tail))

        return te.compute([index(extent) for extent in shape], element, name=name)

    def inner_stage(self, name: str, shape: Sequence[int], formula: Formula) -> te.Tensor:
        """Add a stage of plain arithmetic on earlier stages, which reads only where they have values."""
        return te.compute([index(extent) for extent in shape], lambda *axes: formula(axes), name=name)

    def nest(
        self, node: Node, storage: Storage, anchor: tuple[Anchor, Core] | None, name: str = "nested"
    ) -> None:
        """Add the stage of a tensor that only this kernel's later stages read."""
        self._leaves[node] = self._write(name, node, storage, anchor, is_own=True), storage

    def finish(
        self, result: Node, storage: Storage, anchor: tuple[Anchor, Core] | None = None
    ) -> tirx.PrimFunc:
        """Add the stage that writes `result`, and return the whole kernel."""
        is_own = result not in self.context.storages
        if anchor and anchor[1].turned_into:
            self.nest(result, anchor[1].storage, anchor, HANDOVER)
            anchor, is_own = None, False
        output = self._write("output", result, storage, anchor, is_own)
        # Asked for 64-bit indices, TVM would also widen the integers of any data in a condition.
        function = te.create_prim_func([*self._parameters, output]).without_attr("global_symbol")
        return anchor[1].rewrite(function) if anchor and anchor[1].rewrite else function

    def _write(
        self, name: str, result: Node, storage: Storage, anchor: tuple[Anchor, Core] | None, is_own: bool
    ) -> te.Tensor:
        """A result that isn't the kernel's own is copied from where it is stored."""
        view = (anchor and anchor[1].view) or storage.as_it_is()

        def element(place: Sequence[tirx.Expr]) -> tirx.Expr:
            position = storage.logical(view.place(place))
            if anchor:
                node, core = anchor
                self.covered[node] = None
                self._given[node] = core.element(place)
            is_formula = is_own and isinstance(result, Map)
            return self.evaluate(result, position) if is_formula else self.read(result, position)

        self._result = (result, storage)
        written = self.stage(name, view.shape, element)
        self._result, self._given = None, {}
        return written

    def evaluate(self, node: Node, position: Sequence[Index]) -> tirx.Expr:
        assert isinstance(node, Map)
        if is_round_trip(node) and node.inputs[0] in self.context.inlined:
            byte = self.read(node.inputs[0], position)
            self.covered[node] = None
            return without_bytes(node, byte, lambda number: self.read(number, [0]))
        places = {axis: index(place) for axis, place in zip(node.axes, position, strict=True)}
        sources = dict(zip(node.buffers, node.inputs, strict=True))

        def load(original: tvm.ir.TensorLoad, mutator: tvm_ffi.StructuralMutator) -> tirx.Expr:
            return self.read(sources[original.source], [mutator.mutate(i) for i in original.indices])

        value = tvm_ffi.structural_mutate(
            node.formula,
            [(tvm.ir.TensorLoad, load), (tirx.Var, lambda variable, _: places.get(variable, variable))],
        )
        self.covered[node] = None
        return value

    def _leaf(self, node: Node) -> tuple[te.Tensor, Storage]:
        if not isinstance(node, Constant):
            storage = self.context.storages[node]
            return self._parameter(storage.shape, node.dtype, "data", node), storage
        storage = Storage.plain(node.shape)
        if self._result:
            storage = self._result[1].for_operand(self._result[0].shape, node.shape)
        return self._parameter(
            storage.shape, node.dtype, "constant", lambda: storage.pack(node.values)
        ), storage

    def _parameter(
        self, shape: Sequence[int], dtype: str, name: str, argument: Node | Callable[[], Array]
    ) -> te.Tensor:
        self.arguments.append(argument)
        self._parameters.append(te.placeholder([index(extent) for extent in shape], dtype, name))
        return self._parameters[-1]
