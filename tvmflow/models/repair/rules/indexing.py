"""Every way of indexing, as one plain Gather or ScatterND whose indices can't leave their tensor."""

import math
from collections.abc import Sequence

import numpy as np

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.registry import LACKING, Rewritten, rule
from tvmflow.models.repair.tensor import Refusal, Tensor


def _within(indices: Tensor, extent: int) -> Tensor:
    indices = indices.cast(np.int64)
    return indices.replace(indices < 0, indices + extent).clip(0, extent - 1)


def _counting(like: Tensor, extent: int, axis: int, rank: int) -> Tensor:
    return like.builder.constant(np.arange(extent), np.int64).along(axis, rank)


def _flat_elements(shape: Sequence[int], indices: Tensor, axis: int) -> Tensor:
    """Where each element lies whose place on one axis is given, and on the others is its own."""
    flat = _within(indices, shape[axis]) * math.prod(shape[axis + 1 :])
    for other, extent in enumerate(indices.shape):
        if other != axis and extent > 1:
            flat = flat + _counting(indices, extent, other, indices.rank) * math.prod(shape[other + 1 :])
    return flat


def _flat_rows(shape: Sequence[int], indices: Tensor, batch_axes: int) -> Tensor:
    """The row that each tuple of indices names, when the axes that they index are taken as one."""
    batches = math.prod(shape[:batch_axes])
    rows = _counting(indices, batches, 0, 1).reshape(
        *shape[:batch_axes], *[1] * (indices.rank - 1 - batch_axes)
    )
    for place in range(indices.shape[-1]):
        extent = shape[batch_axes + place]
        rows = rows * extent + _within(indices.at(-1, place), extent)
    return rows.expand(indices.shape[:-1])


@rule("Gather", note=None)
def gather(node: Node) -> Rewritten:
    x, indices = node.tensors
    axis = x.axis(node["axis"])
    if not indices.is_constant:
        return None
    values, extent = indices.values, x.shape[axis]
    if values.min() < -extent or values.max() >= extent:
        raise Refusal(f"has an index outside its axis of {extent}. Use smaller inputs, or export it again.")
    return x.at(axis, int(values) % extent) if indices.rank == 0 else None


@rule("GatherElements", note=None)
def gather_elements(node: Node) -> Rewritten:
    x, indices = node.tensors
    return x.reshape(x.size).take(0, _flat_elements(x.shape, indices, x.axis(node["axis"])))


@rule("GatherND", note=None)
def gather_rows(node: Node) -> Rewritten:
    x, indices = node.tensors
    rest = x.shape[node["batch_dims"] + indices.shape[-1] :]
    return x.reshape(-1, *rest).take(0, _flat_rows(x.shape, indices, node["batch_dims"]))


def _scatter(rows: Tensor, places: Tensor, updates: Tensor, reduction: str) -> Tensor:
    if rows.dtype == bool and reduction != "none":  # TVM does no arithmetic on these.
        return _scatter(rows.cast(np.int32), places, updates.cast(np.int32), reduction).cast(bool)
    updates = updates.reshape(places.size, rows.shape[1])
    if reduction == "mean":
        total = _scatter(rows, places, updates, "add")
        counts = _scatter(
            rows.like(1).expand([rows.shape[0], 1]), places, rows.like(1).expand(places.shape), "add"
        )
        return (total - total.op("Mod", counts) if rows.is_integer else total) / counts
    return rows.op("ScatterND", places.reshape(places.size, 1), updates, reduction=reduction, _in_range=True)


@rule("ScatterND", note=None)
def scatter_rows(node: Node) -> Rewritten:
    x, indices, updates = node.tensors
    if node["_in_range"]:
        return None
    if not updates.size:
        return x
    rows = x.reshape(math.prod(x.shape[: indices.shape[-1]]), math.prod(x.shape[indices.shape[-1] :]))
    return _scatter(rows, _flat_rows(x.shape, indices, 0), updates, node["reduction"]).reshape(*x.shape)


@rule("ScatterElements", note=None)
def scatter_elements(node: Node) -> Rewritten:
    x, indices, updates = node.tensors
    if not updates.size:
        return x
    places = _flat_elements(x.shape, indices, x.axis(node["axis"]))
    return _scatter(x.reshape(x.size, 1), places, updates, node["reduction"]).reshape(*x.shape)


@rule("OneHot")
def one_hot(node: Node) -> Rewritten:
    indices, depth, values = node.x.cast(np.int64), node.ints(1)[0], node.tensor(2)
    indices = indices.replace(indices < 0, indices + depth).unsqueeze(node["axis"])
    hot = indices.equals(_counting(indices, depth, indices.axis(node["axis"]), indices.rank))
    return values.at(0, 1).where(hot, values.at(0, 0))


@rule("Hardmax", note=None)
def hard_max(node: Node) -> Rewritten:
    x, axis = node.x, node.x.axis(node["axis"])
    return x.op("ArgMax", axis=axis).equals(_counting(x, x.shape[axis], axis, x.rank)).cast(x.dtype)


@rule("ReverseSequence", note=LACKING)
def reverse_sequence(node: Node) -> Rewritten:
    x, time = node.x, node["time_axis"]
    steps, lengths = (
        _counting(x, x.shape[time], time, x.rank),
        node.tensor(1).along(node["batch_axis"], x.rank),
    )
    sources = (lengths - steps - 1).where(steps < lengths, steps)
    return x.op("GatherElements", sources.expand(x.shape), axis=time)


@rule("TensorScatter", note=LACKING)
def update_cache(node: Node) -> Rewritten:
    cache, update, starts = node.x, node.tensor(1), node.optional(2)
    axis = cache.axis(node["axis"])
    offsets = _counting(cache, cache.shape[axis], axis, cache.rank)
    if starts is not None:
        offsets = offsets - starts.along(0, cache.rank)
    if node["mode"] == "circular":
        offsets = offsets.op("Mod", offsets.like(cache.shape[axis]))
    updated = update.op(
        "GatherElements", offsets.clip(0, update.shape[axis] - 1).expand(cache.shape), axis=axis
    )
    return updated.where((offsets > -1) & (offsets < update.shape[axis]), cache)
