"""Sample inputs: the user's own, or generated ones."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tvmflow.domain.model import TensorSpec
from tvmflow.errors import InputError
from tvmflow.models.arrays import Array, Arrays
from tvmflow.models.input_shapes import Shape
from tvmflow.models.input_uses import Use
from tvmflow.models.limits import shape_text


def given_shapes(shapes: Mapping[str, Shape], in_data: Mapping[str, Shape]) -> dict[str, Shape]:
    for name, shape in in_data.items():
        if name in shapes and shapes[name] != shape:
            raise InputError(
                f"--input gives {name!r} the shape {shape_text(shapes[name])}, but in --data it is "
                f"{shape_text(shape)}. Leave out that --input."
            )
    return {**shapes, **in_data}


def complete_samples(
    inputs: Sequence[TensorSpec], given: Arrays, uses: Mapping[str, Sequence[Use]], seed: int
) -> Arrays:
    """Return a valid array of the right type for each input."""
    random, samples = np.random.default_rng(abs(seed)), {}
    for spec in inputs:
        if spec.name in given:
            samples[spec.name] = _as_declared(given[spec.name], spec)
            _check_indices(spec.name, samples[spec.name], uses[spec.name])
        else:
            samples[spec.name] = np.asarray(_generate(spec, uses[spec.name], random), spec.dtype)
    return samples


def _as_declared(array: Array, spec: TensorSpec) -> Array:
    with np.errstate(all="ignore"):
        converted = array.astype(spec.dtype, order="C")
    if "float" in spec.dtype:
        intact = np.array_equal(np.isfinite(converted), np.isfinite(array))
    else:
        intact = np.array_equal(converted, array)
    if not intact:
        raise InputError(
            f"The input {spec.name!r} is {spec.dtype}, which can't hold the {array.dtype} values in --data. "
            f"Save them as {spec.dtype}."
        )
    return converted


def _check_indices(name: str, array: Array, uses: Sequence[Use]) -> None:
    for use in uses:
        # The message names no value: under `mlflow run` it goes into the store.
        if use.is_index and array.size and not -use.high - 1 <= array.min() <= array.max() <= use.high:
            raise InputError(
                f"In --data, {name!r} has a value that is out of range: {use.node!r} takes its values as "
                f"indices up to {use.high}. Check that the samples are for this model."
            )


def _generate(spec: TensorSpec, uses: Sequence[Use], random: np.random.Generator) -> Array:
    low = max((use.low for use in uses), default=-math.inf)
    high = min((use.high for use in uses), default=math.inf)
    if "mask" in spec.name.lower() and high == math.inf and spec.shape:
        # As for a padded sequence. Random masks could hide a whole row, or break a count of positions.
        return np.broadcast_to(np.arange(spec.shape[-1]) < 0.75 * spec.shape[-1], spec.shape).copy()
    if "float" in spec.dtype and high == math.inf:
        return random.uniform(-1, 1, spec.shape) if low == -math.inf else low + random.random(spec.shape)
    if spec.dtype in ("uint8", "int8"):
        limits = np.iinfo(spec.dtype)
        low, high = max(low, limits.min), min(high, limits.max)
    # 0 and 1 are valid for nearly any use that wasn't recognised.
    low = 0 if low == -math.inf else math.ceil(low)
    high = low + 1 if high == math.inf or spec.dtype == "bool" else high
    return random.integers(low, max(low, int(high)), spec.shape, endpoint=True)
