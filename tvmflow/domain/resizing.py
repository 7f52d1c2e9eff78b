"""Samples at other sizes of a model's axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvmflow.runtime.program import Axis

Named = dict[str, NDArray[Any]]
Shapes = dict[str, tuple[int, ...]]


def shapes_at(shapes: Mapping[str, Sequence[int]], axes: Sequence[Axis], sizes: Mapping[str, int]) -> Shapes:
    extents = {name: list(shape) for name, shape in shapes.items()}
    for axis in (axis for axis in axes if axis.name in sizes):
        for place in (place for place in axis.inputs if place.tensor in extents):
            extents[place.tensor][place.axis] = place.extent(sizes[axis.name])
    return {name: tuple(shape) for name, shape in extents.items()}


def resized(
    samples: Named, shapes: Shapes, axes: Sequence[Axis] = (), values: Mapping[str, int] | None = None
) -> Named:
    """Cut each array, or repeat it, to its shape. Lengths count all places, and switches get `values`."""
    fixed = {name: axis.size_in(shapes) for axis in axes for name in axis.lengths} | dict(values or {})

    def fitted(name: str, array: NDArray[Any]) -> NDArray[Any]:
        if name in fixed or not array.size:
            return np.full(shapes[name], fixed.get(name, 0), array.dtype)
        for axis, extent in enumerate(shapes[name]):
            array = array if array.shape[axis] == extent else array.take(range(extent), axis, mode="wrap")
        return array

    return {name: fitted(name, array) if name in shapes else array for name, array in samples.items()}


def varied(samples: Named, seed: int) -> Named:
    """Make repeated rows differ. A mask keeps its values, and so does a length."""
    random = np.random.default_rng(seed)

    def vary(array: NDArray[Any]) -> NDArray[Any]:
        if len(np.unique(array.ravel()[:4096])) <= 2 and (array.dtype.kind != "f" or array.size > 8):
            return array
        drawn = random.choice(array.ravel(), array.shape) if array.size else array
        return np.asarray(
            drawn * random.uniform(0.5, 1, array.shape) if array.dtype.kind == "f" else drawn, array.dtype
        )

    return {name: vary(array) for name, array in samples.items()}
