"""Results whose size depends on the data, computed at their largest size. Only outputs may be such."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.tensor import Refusal, Tensor, stack

NOTE = "The size of what {nodes} gives depends on the data. It is computed at its largest, and then cut."
MOST_COMPARISONS = 2**26
MOST_SORTED = 256
"""For longer rows, choosing a few in ONNX Runtime is quicker than sorting all."""


class Padded(NamedTuple):
    tensor: Tensor
    axis: int
    length: Tensor
    """A scalar: how much of the axis is real."""


def _true_places(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return where a vector is true, followed by zeros, and how often."""
    size, totals = mask.size, _running_count(mask)
    places = _placed(totals.like(np.arange(size)), (totals - 1).where(mask, size), size + 1)
    return places.slice(0, 0, size), totals.at(0, size - 1)


def _running_count(mask: Tensor) -> Tensor:
    ones = mask.cast(np.int64)
    return ones.op("CumSum", ones.like(0))


def _placed(values: Tensor, places: Tensor, size: int) -> Tensor:
    return values.like(0).expand([size]).op("ScatterElements", places, values)


def _along_axis(node: Node) -> tuple[Tensor, int]:
    return (node.x.reshape(node.x.size), 0) if node["axis"] is None else (node.x, node.x.axis(node["axis"]))


def _non_zero(node: Node) -> list[Tensor | Padded]:
    shape = node.x.shape
    if not shape:
        raise Refusal("gets a scalar, for which runtimes give different shapes. Reshape it to a vector.")
    places, count = _true_places(node.x.reshape(node.x.size).cast(bool))
    coordinates = [
        (places / math.prod(shape[axis + 1 :])).op("Mod", places.like(extent))
        for axis, extent in enumerate(shape)
    ]
    return [Padded(stack(coordinates, 0), 1, count)]


def _compress(node: Node) -> list[Tensor | Padded]:
    (x, axis), condition = _along_axis(node), node.tensor(1)
    places, count = _true_places(condition.slice(0, 0, min(condition.size, x.shape[axis])))
    return [Padded(x.take(axis, places), axis, count)]


def _unique(node: Node) -> list[Tensor | Padded]:
    """Compare each slice with each other, which gives its first twin and its place among the distinct."""
    x, axis = _along_axis(node)
    size = x.shape[axis]
    if size * x.size > MOST_COMPARISONS:
        raise Refusal(f"needs more than {MOST_COMPARISONS:,} comparisons. Compute it outside the model.")
    rows = x.transpose(axis, *(other for other in range(x.rank) if other != axis)).reshape(size, -1)
    rows = rows.cast(np.uint8) if rows.dtype == bool else rows
    own, other = rows.unsqueeze(1), rows.unsqueeze(0)
    smaller = other < own
    differs = (smaller | (other > own)).cast(np.int64)
    twins = differs.reduce("Max", [2], keep=False).equals(0).cast(np.int64)
    first = twins.op("ArgMax", axis=1, keepdims=0)
    is_first = first.equals(np.arange(size))
    totals = _running_count(is_first)
    if node["sorted"]:
        comes_before = smaller.op("GatherElements", differs.op("ArgMax", axis=2), axis=2).reshape(size, size)
        places = (comes_before & is_first).cast(np.int64).reduce("Sum", [1], keep=False)
    else:
        places = (totals - 1).take(0, first)
    sources, count = _placed(first, places, size), totals.at(0, size - 1)
    counts = twins.reduce("Sum", [1], keep=False).take(0, sources)
    values = Padded(x.take(axis, sources), axis, count)
    return [values, Padded(sources, 0, count), places, Padded(counts, 0, count)]


def _top_k(node: Node) -> list[Tensor | Padded]:
    """With a `k` that is known only at run time, each whole row is sorted."""
    axis, count = node.x.axis(node["axis"]), node.tensor(1).reshape()
    if (extent := node.x.shape[axis]) > MOST_SORTED:
        raise node.needs_constant(1)
    whole = node.builder.apply_all("TopK", 2, node.x, [extent], **node.attributes)
    return [Padded(each, axis, count.clip(0, extent)) for each in whole]


def rewrite_for(node: Node) -> Callable[[Node], list[Tensor | Padded]] | None:
    is_open = node.operator == "TopK" and not node.tensor(1).is_constant
    return _top_k if is_open else REWRITES.get(node.operator)


REWRITES: dict[str, Callable[[Node], list[Tensor | Padded]]] = {
    "Compress": _compress,
    "NonZero": _non_zero,
    "Unique": _unique,
}
