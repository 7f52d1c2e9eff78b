"""The inputs that a whole model is checked and timed on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvmflow.domain.model import TensorSpec, by_input_name
from tvmflow.domain.resizing import resized
from tvmflow.errors import InputError
from tvmflow.runtime.agreement import TOLERANCES
from tvmflow.runtime.buffers import as_saved
from tvmflow.runtime.program import Program, Tensor

Arrays = dict[str, NDArray[Any]]
NUDGES = tuple((seed, sign) for seed in range(4) for sign in (1, -1))
"""The arguments of `nudged` with which a reference is asked whether rounding alone decides an answer."""


def read(path: Path) -> Arrays:
    with np.load(path) as stored:
        return dict(stored)


def samples_for(
    inputs: Sequence[TensorSpec | Tensor], path: Path | None, may_hold_labels: bool = False
) -> Arrays:
    """Return the saved array of each input, or else a generated one."""
    names = [spec.name for spec in inputs]
    saved = by_input_name(read(path), names) if path else {}
    if (unknown := [name for name in saved if name not in names]) and not may_hold_labels:
        raise InputError(f"The samples have an array {unknown[0]!r}, but the model's inputs are {names}.")
    random = np.random.default_rng(0)
    return {
        spec.name: as_saved(saved[spec.name], spec.dtype).astype(spec.dtype, copy=False)
        if spec.name in saved
        else _generated(spec, random)
        for spec in inputs
    }


def samples_by_entry(program: Program, path: Path | None) -> list[Arrays]:
    """The saved samples have the shapes of the first entry."""
    first = samples_for(program.inputs, path)
    return [
        first,
        *(resized(first, entry.shapes, program.axes, entry.values) for entry in program.entries[1:]),
    ]


def sizes_of(program: Program, inputs: Arrays) -> dict[str, int]:
    """Return the size of each axis, and the value of each switch."""
    shapes = {name: array.shape for name, array in inputs.items()}
    switches = {name: int(inputs[name].item()) for name in program.entries[0].values}
    return {axis.name: axis.size_in(shapes) for axis in program.axes} | switches


def _generated(spec: TensorSpec | Tensor, random: np.random.Generator) -> NDArray[Any]:
    values = random.uniform(-1, 1, spec.shape) if "float" in spec.dtype else random.integers(0, 2, spec.shape)
    return np.asarray(values).astype(spec.dtype)


def redrawn(samples: Arrays) -> Arrays:
    """Return other inputs that are just as valid: drawn from the same values, with floats shrunk a little."""
    random = np.random.default_rng(1)

    def redraw(array: NDArray[Any]) -> NDArray[Any]:
        drawn = array.ravel()[random.integers(0, array.size or 1, array.shape)]
        return np.asarray(drawn * 0.75 if array.dtype.name in TOLERANCES else drawn, array.dtype)

    return {name: redraw(array) for name, array in samples.items()}


def scaled(samples: Arrays, factor: float) -> Arrays:
    """Return the inputs with their floats multiplied."""
    with np.errstate(all="ignore"):
        return {
            name: np.asarray(array * factor, array.dtype) if array.dtype.name in TOLERANCES else array
            for name, array in samples.items()
        }


def nudged(samples: Arrays, seed: int, sign: int) -> Arrays:
    """Return the inputs with each float moved by its type's tolerance, at most."""
    random = np.random.default_rng(seed)

    def nudge(array: NDArray[Any]) -> NDArray[Any]:
        share = sign * TOLERANCES.get(array.dtype.name, 0)
        return (
            np.asarray(array * (1 + share * random.uniform(-1, 1, array.shape)), array.dtype)
            if share
            else array
        )

    with np.errstate(all="ignore"):
        return {name: nudge(array) for name, array in samples.items()}
