"""Pooling, brought down to windows with explicit padding that round down."""

import functools
import math
from dataclasses import replace

import numpy as np

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.registry import Rewritten, rule
from tvmflow.models.repair.rules.window import Window, declared_window, padded_window
from tvmflow.models.repair.tensor import Refusal, Tensor


def _windows(node: Node) -> tuple[Window, Window]:
    """The window as declared, and with the padding that stands for rounding its steps up."""
    window = padded_window(node, tuple(node["kernel_shape"]))
    if not node["ceil_mode"]:
        if window.steps.min() < 1:
            raise Refusal(f"gets too small an input, of shape {node.x.shape}. Use larger inputs.")
        return window, window
    steps = -(-(window.size + window.before + window.after - window.reach) // window.strides) + 1
    steps -= (steps - 1) * window.strides >= window.size + window.before  # None starts in the padding.
    after = (steps - 1) * window.strides + window.reach - window.size - window.before
    return window, replace(window, after=np.where(steps == window.steps, window.after, np.maximum(after, 0)))


def _pool(x: Tensor, operator: str, window: Window, neutral: float, **attributes: int) -> Tensor:
    if np.any(np.maximum(window.before, window.after) >= window.kernel):  # More than a pooling node may have.
        x = x.pad(window.before.tolist(), window.after.tolist(), neutral)
        window = replace(window, before=0 * window.before, after=0 * window.after)
    return x.op(operator, **window.attributes, **attributes)


def _is_plain(node: Node) -> bool:
    return not node["ceil_mode"] and node["auto_pad"] == "NOTSET"


@rule("MaxPool", note=None)
def max_pool(node: Node) -> Rewritten:
    _, window = _windows(node)
    if _is_plain(node) and node.outputs == 1:
        return None
    lowest = np.iinfo(node.x.dtype).min if node.x.is_integer else -np.inf
    pooled = _pool(node.x, "MaxPool", window, lowest)
    return pooled if node.outputs == 1 else [pooled, _places_of_maxima(node.x, window, node["storage_order"])]


def _places_of_maxima(x: Tensor, window: Window, column_major: bool) -> Tensor:
    rank, size, steps = x.rank - 2, x.shape[2:], window.steps.tolist()
    coordinates = []
    for axis in range(rank):
        places = window.places(axis)
        inside = (places >= 0) & (places < size[axis])
        # A tap in the padding repeats the first real one, which changes neither the maximum nor its place.
        places = np.where(inside, places, np.take_along_axis(places, inside.argmax(1)[:, None], 1))
        shape = [1] * 2 * rank
        shape[axis], shape[rank + axis] = places.shape
        coordinates.append(places.reshape(shape))
    taps, reported = (
        np.ravel_multi_index(coordinates, size, "clip", order).reshape(math.prod(steps), -1)
        for order in ("C", "F" if column_major else "C")
    )
    planes = x.reshape(-1, math.prod(size))
    best = planes.take(1, taps).op("ArgMax", axis=2, keepdims=0) + np.arange(len(taps)) * taps.shape[1]
    found = best.like(reported.ravel()).take(0, best) + np.arange(planes.shape[0])[:, None] * planes.shape[1]
    return found.reshape(*x.shape[:2], *steps)


@rule("AveragePool", note=None)
def average_pool(node: Node) -> Rewritten:
    declared, window = _windows(node)
    if _is_plain(node) and (node["count_include_pad"] or np.all(window.dilations == 1)):
        return None
    if np.array_equal(declared.after, window.after) and np.all(window.dilations == 1):
        return node.x.op("AveragePool", count_include_pad=node["count_include_pad"], **window.attributes)
    shares = []
    for axis, size in enumerate(window.size):
        low, high = (
            (-declared.before[axis], size + declared.after[axis]) if node["count_include_pad"] else (0, size)
        )
        places = window.places(axis)
        shares.append(((places >= low) & (places < high)).mean(axis=1))
    counted = functools.reduce(np.multiply.outer, shares)
    return _pool(node.x, "AveragePool", window, 0, count_include_pad=1) / np.where(counted, counted, 1)


@rule("LpPool", note=None)
def norm_pool(node: Node) -> Rewritten:
    _, window = _windows(node)
    powers = _power(node.x.op("Abs"), node["p"])
    mean = _pool(powers, "AveragePool", window, 0, count_include_pad=1)
    return _power(mean * window.kernel.prod(), 1 / node["p"])


@rule("GlobalLpPool", note=None)
def global_norm_pool(node: Node) -> Rewritten:
    return _power(_power(node.x.op("Abs"), node["p"]).reduce("Sum", range(2, node.x.rank)), 1 / node["p"])


def _power(x: Tensor, exponent: float) -> Tensor:
    return x.op("Pow", x.like(exponent))


@rule("MaxUnpool")
def max_unpool(node: Node) -> Rewritten:
    x, indices = node.x, node.tensor(1)
    window = declared_window(node, x.shape[2:], tuple(node["kernel_shape"]))
    size = (window.size - 1) * window.strides + window.kernel - window.before - window.after
    shape = node.ints(2) or [*x.shape[:2], *size.tolist()]
    zeros = x.like(0).expand([math.prod(shape)])
    return zeros.op("ScatterElements", indices.reshape(x.size), x.reshape(x.size)).reshape(*shape)
