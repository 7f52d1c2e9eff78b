"""Convolutions and matrix products of bytes or bfloat16, summed a word of the reduction at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import te, tirx

from tvmflow.compiler.expressions import Index, index
from tvmflow.compiler.lowering.constants import Array
from tvmflow.compiler.lowering.legalise.scalars import truncated, wrapping
from tvmflow.compiler.lowering.tiled.kernel import Core, Kernel
from tvmflow.compiler.lowering.tiled.layouts import CHANNEL
from tvmflow.compiler.lowering.tiled.nodes import Anchor, Constant
from tvmflow.compiler.lowering.tiled.storage import Storage, View, with_spare_rows
from tvmflow.compiler.lowering.tiled.windows import Window, padded
from tvmflow.compiler.narrow import widened, word_product
from tvmflow.compiler.target.vectors import VectorUnit
from tvmflow.domain.instructions import ATTRIBUTE, GREATEST_PAIR, Instruction

LEAST_FILLED = 0.4
"""Of the rows and words that a matrix unit takes at once."""


@dataclass(frozen=True)
class Rows:
    """A product's result as rows of vectors, and where each row finds its inputs."""

    storage: Storage
    view: View
    depth: int
    window: Window | None
    """None where each row reads one row of inputs."""
    read: Callable[[Kernel, Sequence[tirx.Expr]], tirx.Expr]
    """Takes a place in the staged input, whose last axis is the reduction's."""

    @classmethod
    def of(cls, anchor: Anchor, unit: VectorUnit) -> "Rows":
        data, window = anchor.inputs[0], Window.of(anchor) if "strides" in anchor.attributes else None
        along = CHANNEL if window else len(anchor.shape) - 1
        storage = with_whole_vector(Storage.ending_in(anchor.shape, [along], unit), unit)
        if window and (set(window.size) != {1} or any(anchor.attributes["padding"])):

            def in_window(kernel: Kernel, at: Sequence[tirx.Expr]) -> tirx.Expr:
                return padded(
                    data, window, at[1:-1], 0, lambda pixel: kernel.read(data, [at[0], at[-1], *pixel])
                )

            return cls(storage, storage.as_it_is(), data.shape[along], window, in_window)
        view = storage.as_matrix()

        def in_row(kernel: Kernel, at: Sequence[tirx.Expr]) -> tirx.Expr:
            position: list[Index] = storage.logical(
                view.place([tirx.min(at[0], index(view.shape[0] - 1)), at[1]])
            )
            if window:
                position[2:] = window.place(position[2:], [0] * len(window.size))
            return kernel.read(data, position)

        return cls(storage, view, data.shape[along], None, in_row)

    def stage(
        self, kernel: Kernel, shape: Sequence[int], depth: int, convert: Callable[[tirx.Expr], tirx.Expr]
    ) -> te.Tensor:
        """Copy the inputs of a core of this shape. Steps beyond the real depth have weights of zero."""

        def element(at: Sequence[tirx.Expr]) -> tirx.Expr:
            value = convert(self.read(kernel, at))
            if depth == self.depth:
                return value
            return tirx.if_then_else(at[-1] < self.depth, value, tirx.const(0, str(value.ty.dtype)))

        outer = [shape[0], *self.window.extents(shape[1:-1])] if self.window else shape[:-1]
        return kernel.stage("input", (*outer, depth), element)


def suits(instruction: Instruction, anchor: Anchor, unit: VectorUnit) -> bool:
    rows = Rows.of(anchor, unit)
    sizes = ((rows.view.shape[-2], instruction.rows), (rows.depth, instruction.steps * instruction.words))
    filled = math.prod(size / _rounded_up(size, whole) for size, whole in sizes)
    return not instruction.uses_tiles or filled >= LEAST_FILLED


def has_small_pairs(anchor: Anchor) -> bool:
    values = _by_output(anchor)
    sums = values[..., :-1:2].astype("int16") + values[..., 1::2]
    return bool(np.abs(sums).max(initial=0) <= GREATEST_PAIR)


def _by_output(anchor: Anchor) -> Array:
    """Return the weights by output, tap and input."""
    weights = anchor.inputs[1]
    assert isinstance(weights, Constant)
    return weights.values.T if anchor.operator == "matmul" else np.moveaxis(weights.values, 1, -1)


def product(instruction: Instruction, kernel: Kernel, anchor: Anchor) -> Core:
    rows = Rows.of(anchor, kernel.unit)
    steps, lanes, window = instruction.steps, kernel.unit.lanes, rows.window
    shape, depth = whole_sizes(instruction, rows.view.shape, rows.depth)
    source = rows.stage(kernel, shape, depth, lambda value: as_left(value, instruction))
    size = tuple(window.size) if window else ()

    def by_column() -> Array:
        values = _by_output(anchor).reshape(-1, *size, rows.depth)
        values = np.pad(
            values, [(0, shape[-1] - len(values)), *[(0, 0)] * len(size), (0, depth - rows.depth)]
        )
        return (values.view("uint32") >> 16).astype("uint16") if instruction.right == "uint16" else values

    def packed_values() -> Array:
        panels = by_column().reshape(shape[-1] // lanes, lanes, *size, depth // steps, steps)
        return np.ascontiguousarray(np.moveaxis(panels, 1, -2))

    packed = kernel.weights(
        (shape[-1] // lanes, *size, depth // steps, lanes, steps), packed_values, dtype=instruction.right
    )
    taps = [kernel.reduce_axis(extent, "tap") for extent in size]
    word = kernel.reduce_axis(depth // steps, "word")

    def element(place: Sequence[tirx.Expr]) -> tirx.Expr:
        *row, column = place
        at = [tap.var for tap in taps]
        row = [row[0], *window.place(row[1:], at)] if window else row
        left = [source(*row, word.var * steps + step) for step in range(steps)]
        right = [packed(column // lanes, *at, word.var, column % lanes, index(step)) for step in range(steps)]
        return te.sum(word_product(instruction.total, left, right), axis=[*taps, word])

    core = kernel.inner_stage("core", shape, element)
    offsets = None
    if instruction.left == "int8":
        offsets = kernel.weights(
            shape[-1:], lambda: 128 * by_column().reshape(shape[-1], -1).sum(1, "int32"), "offsets", "int32"
        )
    return Core(
        rows.storage,
        lambda at: core(*at) if offsets is None else wrapping(tirx.Add, core(*at), offsets(at[-1])),
        2 * anchor.size * rows.depth * math.prod(size),
        view=rows.view,
        rewrite=naming(instruction),
    )


def with_whole_vector(storage: Storage, unit: VectorUnit) -> Storage:
    """An instruction has no narrower form."""
    return Storage(storage.order, (*storage.shape[:-1], max(storage.shape[-1], unit.lanes)))


def whole_sizes(instruction: Instruction, result: tuple[int, ...], depth: int) -> tuple[tuple[int, ...], int]:
    """Return the shape of a core with spare rows, and a depth, that the instruction takes with no rest."""
    shape = with_spare_rows(result)
    if instruction.uses_tiles:
        shape = (*shape[:-2], _rounded_up(shape[-2], 2 * instruction.rows), shape[-1])
    return shape, _rounded_up(depth, instruction.steps * instruction.words)


def naming(instruction: Instruction) -> Callable[[tirx.PrimFunc], tirx.PrimFunc]:
    return lambda function: function.with_attr(ATTRIBUTE, instruction.name)


def as_left(value: tirx.Expr, instruction: Instruction) -> tirx.Expr:
    """An instruction that takes only signed bytes gets them less 128, which the offsets make up for."""
    if instruction.left == "float32":
        return widened(value)
    if instruction.left == "int8":
        return truncated(value ^ tirx.const(0x80, "uint8"), "int8")
    return value.astype(instruction.left)


def _rounded_up(size: int, whole: int) -> int:
    return -(-size // whole) * whole
