"""From the values that were seen to the range that int8 covers.

One scale for a whole tensor would leave a quiet channel few steps. So each channel is multiplied by a
factor of its own, and its weights are divided by it, which shares the difficulty between the two.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tvmflow.domain.precision import Range
from tvmflow.models.arrays import Array
from tvmflow.models.precision.products import Product

MOST_BOOST = 10
"""In half octaves. A channel that is quiet on the samples may not always be."""
GRID = 4
"""A range's ends are rounded outwards to one of so many values in an octave."""
_TINY = 1e-30


def ranges_from(
    products: Sequence[Product],
    seen: Mapping[tuple[str, int], tuple[list[float], list[float]]],
    *,
    small_pairs: bool,
) -> dict[str, Range]:
    """Products with the same input get the same range, so that it is quantised once."""
    readers: dict[tuple[str, int], list[Product]] = defaultdict(list)
    for product in products:
        readers[product.data].append(product)
    ranges: dict[str, Range] = {}
    for data, sharing in readers.items():
        lowest, highest = map(np.array, seen[data])
        found = _range_of(lowest, highest, np.max(list(map(_weight_sizes, sharing)), axis=0))
        ranges |= dict.fromkeys((product.key for product in sharing), found.changed(small_pairs=small_pairs))
    return ranges


def factors_of(found: Range) -> Array:
    return _factors(np.frombuffer(found.boosts.encode(), np.uint8) - ord("a"))


def _factors(boosts: Array) -> Array:
    return np.asarray(2.0 ** (boosts / 2))


def _weight_sizes(product: Product) -> Array:
    """Return each input channel's largest weight, as a share of the largest of the same output."""
    weights = product.weights
    sizes = np.abs(weights).reshape(*weights.shape[:2], -1).max(axis=2)
    return np.asarray((sizes / np.maximum(sizes.max(axis=1, keepdims=True), _TINY)).max(axis=0))


def _range_of(lowest: Array, highest: Array, weight_sizes: Array) -> Range:
    sizes = np.maximum(np.maximum(highest, -lowest), _TINY)
    octaves = np.log2(np.maximum(weight_sizes, _TINY)) - np.log2(sizes)
    boosts = np.clip(np.round(octaves - octaves[np.argmax(sizes)]), 0, MOST_BOOST)
    factors = _factors(boosts)
    low, high = (_outwards(float(end.max())) for end in (-lowest * factors, highest * factors))
    return Range(
        low=-low,
        high=high if low or high else 1,
        boosts=(boosts + ord("a")).astype(np.uint8).tobytes().decode(),
    )


def _outwards(size: float) -> float:
    return float(2.0 ** (np.ceil(GRID * np.log2(size)) / GRID)) if size > _TINY else 0.0
