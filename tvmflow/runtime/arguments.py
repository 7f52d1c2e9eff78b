"""What a caller passed, checked against the model's inputs."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import CallError
from .manifest import Manifest, Tensor

Arrays = list[NDArray[Any]]


def split_into_runs(manifest: Manifest, given: Any) -> list[Arrays]:
    """Return the positional arguments of each run: one run, or several for a larger batch."""
    named = _by_name(manifest.inputs, given)
    arrays = [_as_array(spec, named[spec.name]) for spec in manifest.inputs]
    pairs = list(zip(manifest.inputs, arrays, strict=True))
    if all(array.shape == spec.shape for spec, array in pairs):
        return [arrays]
    runs = {spec.name: _count_runs(manifest, spec, array) for spec, array in pairs}
    counts = {runs[spec.name] for spec in manifest.inputs if manifest.is_batched(spec)}
    if len(counts) > 1:
        sizes = ", ".join(f"{spec.name!r} has {len(one)}" for spec, one in pairs if manifest.is_batched(spec))
        raise CallError(f"The inputs must have the same batch size, but {sizes}.")
    count = counts.pop()
    parts = [
        np.split(array, count) if manifest.is_batched(spec) else [array] * count for spec, array in pairs
    ]
    return [list(run) for run in zip(*parts, strict=True)]


def _by_name(inputs: tuple[Tensor, ...], given: Any) -> Mapping[str, Any]:
    names = [spec.name for spec in inputs]
    if not isinstance(given, Mapping):
        if len(names) == 1:
            return {names[0]: given}
        problem = f"Pass a dict of arrays by name, not a {type(given).__name__}."
    elif unknown := [name for name in given if name not in names]:
        close = difflib.get_close_matches(str(unknown[0]), names, n=1)
        problem = f"The model has no input {unknown[0]!r}." + (
            f" Did you mean {close[0]!r}?" if close else ""
        )
    elif missing := [name for name in names if name not in given]:
        problem = f"The input {missing[0]!r} is missing; given were {list(given)}."
    else:
        return given
    raise CallError(f"{problem} The model takes {', '.join(map(str, inputs)) or 'no input'}.")


def _as_array(spec: Tensor, value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise CallError(f"The input {spec} was given something that is no array: {error}") from error
    if array.dtype.name == spec.dtype:
        return array
    # Python's own numbers have no width, so they take the input's where that loses only precision.
    if isinstance(value, list | tuple | int | float) and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(spec.dtype)
        if converted.dtype.kind == "f" or np.array_equal(converted, array):
            return converted
    raise CallError(
        f"The input {spec.name!r} must be {spec.dtype}, but {array.dtype} was given. "
        f"Convert it with .astype({spec.dtype!r})."
    )


def _count_runs(manifest: Manifest, spec: Tensor, array: NDArray[Any]) -> int:
    if array.shape == spec.shape:
        return 1
    expected = str(spec.shape)
    if manifest.is_batched(spec):
        if array.ndim and array.shape[1:] == spec.shape[1:] and len(array) and not len(array) % spec.shape[0]:
            return len(array) // spec.shape[0]
        expected += f", or a multiple of {spec.shape[0]} on its first axis"
    raise CallError(f"The input {spec.name!r} must have the shape {expected}, but {array.shape} was given.")
