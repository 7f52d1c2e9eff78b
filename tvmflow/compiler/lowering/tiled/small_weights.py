"""A float32 product whose weights have a few bits each, and a scale and a zero point for each block."""

from collections.abc import Sequence

from tvm import te, tirx

from tvmflow.compiler.lowering.tiled.kernel import Core, Kernel
from tvmflow.compiler.lowering.tiled.nodes import Anchor
from tvmflow.compiler.lowering.tiled.storage import with_spare_rows
from tvmflow.compiler.lowering.tiled.words import Rows

BITS = "tvmflow.bits"
"""The imported kernel's function says under this key how many bits a weight has."""
WRITTEN_OUT = 4
"""So many of a word's weights form an axis of their own, which a schedule unrolls."""


def weight_at(word: tirx.Expr, place: tirx.Expr, bits: int, scale: tirx.Expr, zero: tirx.Expr) -> tirx.Expr:
    level = word >> (place * bits).astype("uint32") & tirx.const(2**bits - 1, "uint32")
    return (tirx.reinterpret("int32", level).astype("float32") - zero) * scale


def product(kernel: Kernel, anchor: Anchor) -> Core:
    rows, bits, lanes = Rows.of(anchor, kernel.unit), anchor.attributes[BITS], kernel.unit.lanes
    shape, (_, blocks, words), each = with_spare_rows(rows.view.shape), anchor.inputs[1].shape, 32 // bits
    source = rows.stage(kernel, shape, blocks * words * each, lambda value: value)
    packed, scales, zeros = (
        kernel.pack(
            node, (shape[-1] // lanes, *node.shape[1:], lanes), lambda at: [at[0] * lanes + at[-1], *at[1:-1]]
        )
        for node in anchor.inputs[1:]
    )
    extents = {"block": blocks, "word": words, "part": each // WRITTEN_OUT, "step": WRITTEN_OUT}
    axes = [kernel.reduce_axis(extent, name) for name, extent in extents.items()]
    block, word, part, step = (axis.var for axis in axes)

    def element(place: Sequence[tirx.Expr]) -> tirx.Expr:
        row, panel, lane, within = place[0], place[1] // lanes, place[1] % lanes, part * WRITTEN_OUT + step
        own = (panel, block, lane)
        weight = weight_at(packed(panel, block, word, lane), within, bits, scales(*own), zeros(*own))
        return te.sum(source(row, (block * words + word) * each + within) * weight, axis=axes)

    core = kernel.inner_stage("core", shape, element)
    return Core(rows.storage, lambda place: core(*place), 2 * anchor.size * rows.depth, view=rows.view)
