"""The check that loading makes of a model that was stored unchecked, against the reference's outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .agreement import comparable, compare, is_within_noise
from .buffers import as_saved
from .errors import CallError
from .manifest import Manifest

FILE = "expected.npz"
Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Expected:
    """One output of the reference, and how far rounding alone may move it."""

    values: NDArray[Any]
    precision: str | None = None
    """The 16-bit type on its path, if there is one."""
    unstable: NDArray[np.bool_] | None = None
    """The integers and booleans that the reference itself changes when its inputs are nudged."""
    noise: NDArray[Any] | None = None
    """Of a quantised model: the largest and the typical error that shifted rounding gives."""


def write(path: Path, inputs: Sequence[NDArray[Any]], outputs: Sequence[Expected]) -> None:
    arrays: dict[str, Any] = {f"input{number}": array for number, array in enumerate(inputs)}
    for number, output in enumerate(outputs):
        arrays |= {f"{key}{number}": value for key, value in vars(output).items() if value is not None}
    np.savez(path, **arrays)


def problem(call: Callable[[Arrays], Arrays], manifest: Manifest, path: Path) -> str | None:
    """Say how the model's outputs differ from the stored ones, if they do."""
    with np.load(path) as file:
        stored = dict(file)
    inputs = {one.name: as_saved(stored[f"input{n}"], one.dtype) for n, one in enumerate(manifest.inputs)}
    try:
        outputs = call(inputs)
    except CallError as error:
        return f"it refuses its own samples ({error})"
    for number, spec in enumerate(manifest.results):
        actual, expected = comparable(outputs[spec.name]), as_saved(stored[f"values{number}"], spec.dtype)
        if f"unstable{number}" in stored and actual.shape == expected.shape:
            expected = np.where(stored[f"unstable{number}"], actual, expected)
        found = compare(spec.name, actual, expected, str(stored.get(f"precision{number}", "")))
        noise = stored.get(f"noise{number}")
        excused = noise is not None and found.error is not None and is_within_noise(actual, expected, noise)
        if not (found.agrees or excused):
            return f"in its output {spec.name!r}, {found.problem}"
    return None
