"""Convolutions and their transposes."""

import math

import numpy as np

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.registry import LACKING, Rewritten, rule
from tvmflow.models.repair.rules.window import Window, declared_window, halves, padded_window
from tvmflow.models.repair.tensor import Refusal, Tensor


@rule("Conv", note=None)
def explicit_padding(node: Node) -> Rewritten:
    x, weight = node.x, node.tensor(1)
    if not 3 <= x.rank <= 5:
        raise Refusal(f"convolves a tensor with {x.rank} axes; TVM takes 3 to 5. Check the input shapes.")
    if x.shape[1] != weight.shape[1] * node["group"]:
        expected = weight.shape[1] * node["group"]
        raise Refusal(
            f"gets {x.shape[1]} channels, and its weights are for {expected}. Check the input shapes."
        )
    if "auto_pad" not in node.attributes:
        return None
    window = padded_window(node, weight.shape[2:])
    return x.op("Conv", weight, node.optional(2), group=node["group"], **window.attributes)


@rule("ConvTranspose", note="Rewrote {nodes} as ordinary convolutions, whose shapes TVM gets right.")
def transposed_convolution(node: Node) -> Rewritten:
    x, weight, bias = node.x, node.tensor(1), node.optional(2)
    window = declared_window(node, x.shape[2:], weight.shape[2:])
    full = (window.size - 1) * window.strides + window.reach + np.array(node["output_padding"] or 0)
    before, wanted = window.before, full - window.before - window.after
    if node["output_shape"] or node["auto_pad"].startswith("SAME"):
        wanted = (
            np.array(node["output_shape"][2 - x.rank :])
            if node["output_shape"]
            else window.size * window.strides
        )
        wanted = wanted if node["output_shape"] else np.minimum(wanted, full)
        before, _ = halves(np.maximum(full - wanted, 0), larger_last=node["auto_pad"] == "SAME_UPPER")
    spread = _by_phase(x, weight, window, node["group"])
    result = spread.pad((-before).tolist(), (before + wanted - spread.shape[2:]).tolist())
    return result if bias is None else result + bias.along(1, x.rank)


def _by_phase(x: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
    """The whole transposed convolution, before any padding is cut off.

    The outputs whose places leave the same remainder by the stride use the same taps. So one convolution,
    with a set of channels for each remainder, computes them all without multiplying inserted zeros.
    """
    rank, strides = x.rank - 2, window.strides.tolist()
    taps = (-(-window.reach // window.strides)).tolist()
    weight = weight.pad([0] * rank, [1] * rank)
    for axis in range(rank):
        offsets = np.arange(taps[axis])[::-1] * strides[axis] + np.arange(strides[axis])[:, None]
        tap, between = np.divmod(offsets.ravel(), window.dilations[axis])
        weight = weight.take(2 + axis, np.where((between == 0) & (tap < window.kernel[axis]), tap, -1))
    inputs, outputs = weight.shape[0] // groups, weight.shape[1]
    weight = weight.reshape(
        groups, inputs, outputs, *(n for pair in zip(strides, taps, strict=True) for n in pair)
    )
    weight = weight.transpose(0, 2, *range(3, weight.rank, 2), 1, *range(4, weight.rank, 2))
    phases = x.op("Conv", weight.reshape(-1, inputs, *taps), group=groups, pads=[tap - 1 for tap in taps] * 2)

    batch, _, *size = phases.shape
    interleaved = phases.reshape(batch, groups * outputs, *strides, *size).transpose(
        0, 1, *(place for axis in range(rank) for place in (2 + rank + axis, 2 + axis))
    )
    return interleaved.reshape(batch, groups * outputs, *(n * s for n, s in zip(size, strides, strict=True)))


@rule("Col2Im", note=LACKING)
def fold_columns(node: Node) -> Rewritten:
    """A transposed convolution in which each channel of a block goes to one tap."""
    image, block = tuple(node.ints(1)), tuple(node.ints(2))
    window, taps = declared_window(node, image, block), math.prod(block)
    columns = node.x.reshape(-1, taps, *window.steps.tolist())
    spare = (window.size + window.before + window.after - window.reach) % window.strides
    one_hot = columns.like(np.eye(taps).reshape(taps, 1, *block))
    folded = columns.op("ConvTranspose", one_hot, output_padding=spare.tolist(), **window.attributes)
    return folded.reshape(node.x.shape[0], -1, *image)
