"""Sample inputs: the user's own, or generated ones."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from tvmflow.domain.model import TensorSpec
from tvmflow.errors import InputError
from tvmflow.models.arrays import Array, Arrays
from tvmflow.models.input_shapes import Shape, check_input_names
from tvmflow.models.limits import shape_text


def name_samples(arrays: Arrays, inputs: Sequence[str]) -> Arrays:
    """Check the arrays' names. Those that were saved without names are taken in the inputs' order."""
    if list(arrays) == [f"arr_{index}" for index in range(len(inputs))] and not set(arrays) <= set(inputs):
        return dict(zip(inputs, arrays.values(), strict=True))
    check_input_names(arrays, inputs, "--data")
    return arrays


def given_shapes(shapes: Mapping[str, Shape], arrays: Arrays) -> dict[str, Shape]:
    for name, array in arrays.items():
        if name in shapes and shapes[name] != array.shape:
            raise InputError(
                f"--input gives {name!r} the shape {shape_text(shapes[name])}, but in --data it is "
                f"{shape_text(array.shape)}. Leave out that --input."
            )
    return {**shapes, **{name: array.shape for name, array in arrays.items()}}


def complete_samples(
    model: onnx.ModelProto, inputs: Sequence[TensorSpec], given: Arrays, seed: int
) -> Arrays:
    """Return an array of the right type for each input."""
    random = np.random.default_rng(abs(seed))
    return {
        spec.name: _as_declared(given[spec.name], spec) if spec.name in given else _generate(spec, random)
        for spec in inputs
    }


def _as_declared(array: Array, spec: TensorSpec) -> Array:
    with np.errstate(all="ignore"):
        converted = array.astype(spec.dtype, order="C")
    if converted.dtype.kind == "f":
        intact = np.array_equal(np.isfinite(converted), np.isfinite(array))
    else:
        intact = np.array_equal(converted, array)
    if not intact:
        raise InputError(
            f"The input {spec.name!r} is {spec.dtype}, which can't hold the {array.dtype} values in --data. "
            f"Save them as {spec.dtype}."
        )
    return converted


def _generate(spec: TensorSpec, random: np.random.Generator) -> Array:
    if np.dtype(spec.dtype).kind == "f":
        return np.asarray(random.uniform(-1, 1, spec.shape), spec.dtype)
    return np.asarray(random.integers(0, 2, spec.shape), spec.dtype)
