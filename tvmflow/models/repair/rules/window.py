"""The geometry of a sliding window, with automatic padding and rounding up spelled out."""

from dataclasses import dataclass

import numpy as np

from tvmflow.models.arrays import Array
from tvmflow.models.repair.node import Node


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each spatial axis."""

    size: Array
    kernel: Array
    strides: Array
    dilations: Array
    before: Array
    after: Array

    @property
    def reach(self) -> Array:
        return np.asarray((self.kernel - 1) * self.dilations + 1)

    @property
    def steps(self) -> Array:
        return np.asarray((self.size + self.before + self.after - self.reach) // self.strides + 1)

    @property
    def attributes(self) -> dict[str, list[int]]:
        return {
            "kernel_shape": self.kernel.tolist(),
            "strides": self.strides.tolist(),
            "dilations": self.dilations.tolist(),
            "pads": [*self.before.tolist(), *self.after.tolist()],
        }

    def places(self, axis: int) -> Array:
        """Where each step's taps lie on one axis. Padding lies below 0 and from the size on."""
        starts = np.arange(self.steps[axis]) * self.strides[axis] - self.before[axis]
        return np.asarray(starts[:, None] + np.arange(self.kernel[axis]) * self.dilations[axis])


def declared_window(node: Node, size: tuple[int, ...], kernel: tuple[int, ...]) -> Window:
    """As the attributes have it, leaving automatic padding aside."""
    rank = len(size)
    pads = (
        node["pads"] if node["pads"] and node.get("auto_pad", "NOTSET") in ("NOTSET", "") else [0] * 2 * rank
    )
    parts = (
        size,
        kernel,
        node["strides"] or [1] * rank,
        node["dilations"] or [1] * rank,
        pads[:rank],
        pads[rank:],
    )
    return Window(*map(np.array, parts))


def halves(total: Array, larger_last: bool) -> tuple[Array, Array]:
    smaller = total // 2
    return (smaller, total - smaller) if larger_last else (total - smaller, smaller)


def padded_window(node: Node, kernel: tuple[int, ...]) -> Window:
    window = declared_window(node, node.x.shape[2:], kernel)
    if not node["auto_pad"].startswith("SAME"):
        return window
    steps = -(-window.size // window.strides)
    total = np.maximum((steps - 1) * window.strides + window.reach - window.size, 0)
    before, after = halves(total, larger_last=node["auto_pad"] == "SAME_UPPER")
    return Window(window.size, window.kernel, window.strides, window.dilations, before, after)
