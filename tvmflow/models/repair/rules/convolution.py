"""Convolutions and their transposes."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.integer_products import convolution_in_integers
from tvmflow.models.repair.rules.registry import LACKING, Rewritten, rule
from tvmflow.models.repair.rules.window import Window, declared_window, halves, padded_window
from tvmflow.models.repair.tensor import Refusal, Tensor, concat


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
    if in_integers := convolution_in_integers(node):
        return in_integers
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
    spread = (_by_phase if weight.is_constant else _by_columns)(x, weight, window, node["group"])
    result = spread.pad((-before).tolist(), (before + wanted - spread.shape[2:]).tolist())
    return result if bias is None else result + bias.along(1, x.rank)


class _Phases(NamedTuple):
    """Along one axis: the remainders by the stride whose outputs read the same inputs."""

    remainders: list[int]
    back: tuple[int, ...]
    """How many steps before its own place each of those inputs lies, the furthest first."""


def _phases(window: Window, axis: int) -> list[_Phases]:
    stride = int(window.strides[axis])
    offsets = np.arange(window.kernel[axis])[::-1] * window.dilations[axis]
    alike = defaultdict(list)
    for remainder in range(stride):
        alike[tuple((offsets[offsets % stride == remainder] // stride).tolist())].append(remainder)
    return [_Phases(remainders, back) for back, remainders in alike.items()]


def _by_phase(x: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
    """The whole transposed convolution, before any padding is cut off.

    The outputs whose places leave the same remainder by the stride use the same taps. So a convolution with
    a set of channels for each remainder computes them. No tap is filled up with a zero, which would hand an
    infinity to outputs that don't read it.
    """
    rank, strides = x.rank - 2, window.strides.tolist()

    def joined(chosen: list[_Phases]) -> Tensor:
        if (axis := len(chosen)) == rank:
            return _convolved(x, weight, window, groups, chosen)
        phases = _phases(window, axis)
        parts = concat([joined([*chosen, each]) for each in phases], 2 + axis)
        order = np.argsort([remainder for each in phases for remainder in each.remainders])
        return parts if np.array_equal(order, np.arange(len(order))) else parts.take(2 + axis, order)

    whole = joined([])
    interleaved = whole.transpose(0, 1, *(at for axis in range(rank) for at in (2 + rank + axis, 2 + axis)))
    sizes = zip(whole.shape[2 + rank :], strides, strict=True)
    return interleaved.reshape(*whole.shape[:2], *(size * stride for size, stride in sizes))


def _convolved(x: Tensor, weight: Tensor, window: Window, groups: int, phases: list[_Phases]) -> Tensor:
    """The result's axes are image, channel, a remainder for each spatial axis, and a place for each."""
    inputs, outputs = weight.shape[0] // groups, weight.shape[1]
    furthest, counts = (window.reach - 1) // window.strides, [len(each.remainders) for each in phases]
    shape = (x.shape[0], groups * outputs, *counts, *(window.size + furthest).tolist())
    taps = [len(each.back) for each in phases]
    if not all(taps):
        return x.like(0).expand(shape)
    for axis, each in enumerate(phases):
        offsets = np.array(each.back) * window.strides[axis] + np.array(each.remainders)[:, None]
        weight = weight.take(2 + axis, offsets.ravel() // window.dilations[axis])
    weight = weight.reshape(
        groups, inputs, outputs, *(n for pair in zip(counts, taps, strict=True) for n in pair)
    )
    weight = weight.transpose(0, 2, *range(3, weight.rank, 2), 1, *range(4, weight.rank, 2))
    gaps = [each.back[0] - each.back[1] if each.back[1:] else 1 for each in phases]
    pads = [*(each.back[0] for each in phases), *(furthest - [each.back[-1] for each in phases]).tolist()]
    return x.op("Conv", weight.reshape(-1, inputs, *taps), group=groups, pads=pads, dilations=gaps).reshape(
        *shape
    )


def _by_columns(x: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
    """As `_by_phase`, for weights that may be infinite, and so mustn't meet any padding."""
    batch, inputs = x.shape[0], weight.shape[0] // groups
    columns = weight.reshape(groups, inputs, -1).transposed @ x.reshape(batch, groups, inputs, -1)
    size = (window.size - 1) * window.strides + window.reach
    whole = replace(window, size=size, before=0 * size, after=0 * size)
    return _folded(columns.reshape(batch, -1, columns.shape[-1]), whole)


@rule("Col2Im", note=LACKING)
def fold_columns(node: Node) -> Rewritten:
    return _folded(node.x, declared_window(node, tuple(node.ints(1)), tuple(node.ints(2))))


def _folded(columns: Tensor, window: Window) -> Tensor:
    """For each place in a block, each pixel takes the one column that lies on it, or else a zero."""
    image, block = window.size.tolist(), tuple(window.kernel.tolist())
    taps, count = math.prod(block), columns.shape[2]
    columns.builder.check_room(8 * taps * math.prod(image))
    sources = np.full((taps, *image), taps * count)
    for tap, within in enumerate(np.ndindex(block)):
        along = (window.places(axis)[:, at] for axis, at in enumerate(within))
        places = np.stack(np.meshgrid(*along, indexing="ij"), -1)
        inside = np.all((places >= 0) & (places < image), axis=-1)
        sources[tap][tuple(places[inside].T)] = tap * count + np.flatnonzero(inside)
    padded = columns.reshape(columns.shape[0], -1, taps * count).pad([0], [1])
    return padded.take(2, sources).reduce("Sum", [2], keep=False)
