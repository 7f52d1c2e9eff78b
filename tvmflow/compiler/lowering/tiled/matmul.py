"""Matrix products: one operand is broadcast a value at a time, the other is packed into vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tvm import te, tirx

from tvmflow.compiler.expressions import Index, index
from tvmflow.compiler.lowering.tiled import words
from tvmflow.compiler.lowering.tiled.contiguity import contiguous_axis
from tvmflow.compiler.lowering.tiled.kernel import Core, Kernel
from tvmflow.compiler.lowering.tiled.nodes import Anchor, Constant, Node
from tvmflow.compiler.lowering.tiled.storage import Storage
from tvmflow.compiler.narrow import in_one_word, word_product
from tvmflow.domain.instructions import FLOAT32, Instruction, instructions_for


@dataclass(frozen=True)
class _Operand:
    node: Node
    own_axis: int
    """The axis that it gives to the result: -2 for the left operand, -1 for the right."""

    def position(self, outer: Sequence[Index], own: Index, inner: Index) -> list[Index]:
        return [*outer, own, inner] if self.own_axis == -2 else [*outer, inner, own]

    def batch(self, result_batch: Sequence[Index]) -> list[Index]:
        extents = self.node.shape[:-2]
        places = result_batch[len(result_batch) - len(extents) :]
        return [place if extent > 1 else 0 for place, extent in zip(places, extents, strict=True)]

    def runs_along_own_axis(self, kernel: Kernel) -> bool:
        return contiguous_axis(self.node, kernel.context) == len(self.node.shape) + self.own_axis


def matmul(
    kernel: Kernel, anchor: Anchor, given: Storage | None = None, instruction: Instruction | None = None
) -> Core:
    """A storage that is given has the result's own order, and each matrix of a batch keeps its own rows."""
    instruction = instruction or instructions_for(anchor.precision, kernel.context.features)[0]
    left, right = _Operand(anchor.inputs[0], -2), _Operand(anchor.inputs[1], -1)
    is_turned = not given and _cost(kernel, anchor, left) < _cost(kernel, anchor, right)
    broadcast, vectors = (right, left) if is_turned else (left, right)
    storage = given or Storage.ending_in(anchor.shape, [len(anchor.shape) + vectors.own_axis], kernel.unit)
    if instruction is not FLOAT32:
        storage = words.with_whole_vector(storage, kernel.unit)
    # A batch that shares its weights is more rows of one product, which then reads the weights once.
    is_matrix = not (given or is_turned) and len(right.node.shape) == 2 and math.prod(anchor.shape[:-2]) > 1
    view = storage.as_matrix() if is_matrix else storage.as_it_is()
    real_depth, steps = left.node.shape[-1], instruction.steps
    shape, depth = words.whole_sizes(instruction, view.shape, real_depth)
    rows, columns = shape[-2:]
    lanes = kernel.unit.lanes_for(columns)

    def origin(place: Sequence[Index], step: Index) -> list[Index]:
        return vectors.position(place[:-3], place[-3] * lanes + place[-1], step)

    def or_zero(value: tirx.Expr, step: tirx.Expr) -> tirx.Expr:
        zero = tirx.const(0, str(value.ty.dtype))
        return value if depth == real_depth else tirx.if_then_else(step < real_depth, value, zero)

    def word(place: Sequence[tirx.Expr]) -> tirx.Expr:
        own = [place[-2] * steps + step for step in range(steps)]
        return in_one_word([or_zero(kernel.read(vectors.node, origin(place, step)), step) for step in own])

    panels = (*vectors.node.shape[:-2], columns // lanes, depth // steps, lanes)
    if steps == 1:
        packed = kernel.pack(vectors.node, panels, lambda place: origin(place, place[-2]))
    else:
        packed = kernel.stage("packed", panels, word)

    def copied(place: Sequence[tirx.Expr]) -> tirx.Expr:
        if is_matrix:
            place = view.place([tirx.min(place[0], index(view.shape[0] - 1)), place[1]])
        value = kernel.read(broadcast.node, broadcast.position(place[:-2], *place[-2:]))
        return value if instruction is FLOAT32 else or_zero(words.as_left(value, instruction), place[-1])

    source = kernel.stage("input", (*(() if is_matrix else broadcast.node.shape[:-2]), rows, depth), copied)
    inner = kernel.reduce_axis(depth // steps, "depth")

    def element(place: Sequence[tirx.Expr]) -> tirx.Expr:
        *batch, row, column = place
        own = [inner.var] if steps == 1 else [inner.var * steps + step for step in range(steps)]
        values = [source(*(() if is_matrix else broadcast.batch(batch)), row, step) for step in own]
        vector = [packed(*vectors.batch(batch), column // lanes, inner.var, column % lanes) for _ in own]
        return te.sum(word_product(instruction.total, values, vector), axis=inner)

    core = kernel.inner_stage("core", shape, element)
    return Core(
        storage,
        lambda place: core(*place),
        2 * anchor.size * real_depth,
        view=view,
        rewrite=None if instruction is FLOAT32 else words.naming(instruction),
    )


def _cost(kernel: Kernel, anchor: Anchor, vectors: _Operand) -> float:
    """Estimate the instructions spent when `vectors` is the operand that fills vector lanes."""
    lanes, node = kernel.unit.lanes, vectors.node
    length = anchor.shape[vectors.own_axis]
    products = anchor.size // length * anchor.inputs[0].shape[-1] * -(-length // lanes)
    if isinstance(node, Constant):
        return products
    packing = node.size / lanes if vectors.runs_along_own_axis(kernel) else 2 * node.size
    # A result that comes out transposed must later be read across its rows.
    turning = anchor.size if vectors.own_axis == -2 else 0
    return products + packing + turning
