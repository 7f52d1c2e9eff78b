"""A dilated 3x3 convolution as an ordinary one, so that Winograd's algorithm applies.

With a dilation of d, pixels meet only those that are a multiple of d away: their phase. The phases are laid
side by side, with a line of zeros between them, and the result is sorted back.
"""

import math

import tvm
from tvm import relax, te, tirx

from tvmflow.compiler.lowering.tiled.nodes import Anchor, Constant

OPERATOR = "phases"
FEWEST_CHANNELS = 64
"""With fewer, the two copies and the transforms cost what the algorithm saves."""
MOST_GROWTH = 1.7
"""Of the image's area."""


def gain(anchor: Anchor) -> bool:
    attributes = anchor.attributes
    if anchor.operator != "conv2d" or anchor.precision != "float32":
        return False
    weights, gaps = anchor.inputs[1], attributes["dilation"]
    return (
        isinstance(weights, Constant)
        and (*weights.shape[2:], *attributes["strides"], attributes["groups"]) == (3, 3, 1, 1, 1)
        and attributes["padding"] == 2 * gaps
        and min(gaps) > 1
        and min(weights.shape[:2]) >= FEWEST_CHANNELS
        and growth(anchor) <= MOST_GROWTH
    )


def growth(anchor: Anchor) -> float:
    return math.prod(_sides(anchor)) / math.prod(anchor.shape[2:])


def side_by_side(anchor: Anchor) -> tvm.IRModule:
    """Return a function of the anchor's inputs that gives its result."""
    gaps, pitches, sizes = anchor.attributes["dilation"], _pitches(anchor), anchor.shape[2:]

    def spread(x: te.Tensor) -> te.Tensor:
        def element(image: tirx.Var, channel: tirx.Var, row: tirx.Var, column: tirx.Var) -> tirx.Expr:
            axes = zip((row, column), pitches, gaps, strict=True)
            pixel = [at % pitch * gap + at // pitch for at, pitch, gap in axes]
            is_real = tirx.all(*(at < size for at, size in zip(pixel, sizes, strict=True)))
            return tirx.if_then_else(is_real, x(image, channel, *pixel), tirx.const(0, "float32"))

        return te.compute((*x.shape[:2], *_sides(anchor)), element, "spread")

    def gathered(y: te.Tensor) -> te.Tensor:
        def element(image: tirx.Var, channel: tirx.Var, row: tirx.Var, column: tirx.Var) -> tirx.Expr:
            axes = zip((row, column), pitches, gaps, strict=True)
            return y(image, channel, *(at % gap * pitch + at // gap for at, pitch, gap in axes))

        return te.compute(anchor.shape, element, "gathered")

    builder = relax.BlockBuilder()
    data, weights = (relax.Var("operand", relax.TensorType(x.shape, x.dtype)) for x in anchor.inputs)
    with builder.function("main", [data, weights]):
        result = builder.emit(relax.op.nn.conv2d(builder.emit_te(spread, data), weights, padding=1))
        builder.emit_func_output(builder.emit_te(gathered, result))
    return builder.get()


def _pitches(anchor: Anchor) -> list[int]:
    """From the start of one phase to that of the next."""
    axes = zip(anchor.shape[2:], anchor.attributes["dilation"], strict=True)
    return [math.ceil(size / gap) + 1 for size, gap in axes]


def _sides(anchor: Anchor) -> list[int]:
    axes = zip(_pitches(anchor), anchor.attributes["dilation"], strict=True)
    return [pitch * gap - 1 for pitch, gap in axes]
