"""A float32 product whose weights have a few bits each, and a scale and a zero point for each block."""

import math
from collections.abc import Callable, Sequence

from tvm import te, tirx

from tvmflow.compiler.lowering.tiled.kernel import Core, Formula, Kernel
from tvmflow.compiler.lowering.tiled.nodes import Anchor
from tvmflow.compiler.lowering.tiled.storage import with_spare_rows
from tvmflow.compiler.lowering.tiled.words import Rows
from tvmflow.compiler.schedules.contraction import PANELS

BITS = "tvmflow.bits"
"""The imported kernel's function says under this key how many bits a weight has."""
WRITTEN_OUT = 4
"""So many of a word's weights form an axis of their own, which a schedule unrolls."""
LANES_PER_ROW = 4
"""Panels pay from one row for so many lanes, since wider units also have more registers to unpack in."""
FEW_ROWS = 8
"""Up to so many, either way may be the faster."""


def weight_at(word: tirx.Expr, place: tirx.Expr, bits: int, scale: tirx.Expr, zero: tirx.Expr) -> tirx.Expr:
    level = word >> (place * bits).astype("uint32") & tirx.const(2**bits - 1, "uint32")
    return (tirx.reinterpret("int32", level).astype("float32") - zero) * scale


def algorithms(anchor: Anchor, lanes: int) -> dict[str, Callable[[Kernel, Anchor], Core]]:
    """Return the variants, likeliest first."""
    rows = math.prod(anchor.shape[:-1])
    ways = [("direct", product), ("unpacked", product_by_panels)]
    if rows >= max(2, lanes // LANES_PER_ROW):
        ways.reverse()
    return dict(ways if 1 < rows <= FEW_ROWS else ways[:1])


class _Operands:
    def __init__(self, kernel: Kernel, anchor: Anchor) -> None:
        self.rows, self.lanes = Rows.of(anchor, kernel.unit), kernel.unit.lanes
        self._bits, self._flop = anchor.attributes[BITS], 2 * anchor.size * self.rows.depth
        self.shape, self.each = with_spare_rows(self.rows.view.shape), 32 // self._bits
        _, self.blocks, self.words = anchor.inputs[1].shape
        self.depth, self.panels = self.blocks * self.words * self.each, self.shape[-1] // self.lanes
        self.source = self.rows.stage(kernel, self.shape, self.depth, lambda value: value)
        self._packed, self._scales, self._zeros = (
            kernel.pack(
                node,
                (self.panels, *node.shape[1:], self.lanes),
                lambda at: [at[0] * self.lanes + at[-1], *at[1:-1]],
            )
            for node in anchor.inputs[1:]
        )

    def weight(
        self, panel: tirx.Expr, block: tirx.Expr, word: tirx.Expr, place: tirx.Expr, lane: tirx.Expr
    ) -> tirx.Expr:
        scale, zero = (each(panel, block, lane) for each in (self._scales, self._zeros))
        return weight_at(self._packed(panel, block, word, lane), place, self._bits, scale, zero)

    def core(self, kernel: Kernel, element: Formula) -> Core:
        core = kernel.inner_stage("core", self.shape, element)
        return Core(self.rows.storage, lambda place: core(*place), self._flop, view=self.rows.view)


def product(kernel: Kernel, anchor: Anchor) -> Core:
    """Unpacks each weight in a register, where it is used."""
    given = _Operands(kernel, anchor)
    lanes, words, each = given.lanes, given.words, given.each
    extents = {"block": given.blocks, "word": words, "part": each // WRITTEN_OUT, "step": WRITTEN_OUT}
    axes = [kernel.reduce_axis(extent, name) for name, extent in extents.items()]
    block, word, part, step = (axis.var for axis in axes)

    def element(place: Sequence[tirx.Expr]) -> tirx.Expr:
        within = part * WRITTEN_OUT + step
        weight = given.weight(place[1] // lanes, block, word, within, place[1] % lanes)
        return te.sum(given.source(place[0], (block * words + word) * each + within) * weight, axis=axes)

    return given.core(kernel, element)


def product_by_panels(kernel: Kernel, anchor: Anchor) -> Core:
    """Unpacks a panel into floats, which many rows then use."""
    given = _Operands(kernel, anchor)
    lanes, words, each = given.lanes, given.words, given.each
    panels = kernel.inner_stage(
        PANELS,
        (given.panels, given.depth, lanes),
        lambda at: given.weight(at[0], at[1] // (words * each), at[1] // each % words, at[1] % each, at[2]),
    )
    step = kernel.reduce_axis(given.depth, "depth")

    def element(place: Sequence[tirx.Expr]) -> tirx.Expr:
        weight = panels(place[1] // lanes, step.var, place[1] % lanes)
        return te.sum(given.source(place[0], step.var) * weight, axis=step)

    return given.core(kernel, element)
