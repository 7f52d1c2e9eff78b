"""What a caller passed, checked against the model's inputs, and the entry that takes it."""

import difflib
import functools
import shlex
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .buffers import dtype_of
from .errors import CallError
from .guard import quoted
from .program import Entry, Program, Tensor
from .sizes import Named, Route, route_for

Arrays = list[NDArray[Any]]
MOST_ROUTES = 4096


def exact_reader(entry: Entry) -> Callable[[Any], Arrays | None]:
    """Return a quick test for the usual call: a dict of arrays with just the entry's shapes and types."""
    wanted = [(spec.name, spec.shape, dtype_of(spec.dtype)) for spec in entry.inputs]

    def read(given: Any) -> Arrays | None:
        if type(given) is not dict or len(given) != len(wanted) or entry.values:
            return None
        arrays = []
        for name, shape, dtype in wanted:
            array = given.get(name)
            if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                return None
            arrays.append(array)
        return arrays

    return read


class Router:
    """Finds the entries that take a caller's inputs."""

    def __init__(self, program: Program, address: str | None = None) -> None:
        self._program, self._address = program, address
        self._routes: dict[Hashable, Route] = {}

    def __call__(self, given: Any) -> tuple[list[tuple[int, Arrays]], Callable[[list[Named]], Named]]:
        """Return the entry and the arguments of each run, and what makes the results of the runs' results."""
        program, passed = self._program, _by_name(self._program, given)
        named = {spec.name: _as_array(spec, passed[spec.name]) for spec in program.inputs}
        numbers = _switched_to(program, named)
        if not program.axes:
            number, runs = _split_into_runs(program, numbers, list(named.values()), self._address)
            return [(number, arrays) for arrays in runs], _concatenated
        shapes = {name: array.shape for name, array in named.items()}
        if (route := self._routes.get(key := (numbers, *shapes.values()))) is None:
            if len(self._routes) >= MOST_ROUTES:
                self._routes.clear()
            route = self._routes[key] = route_for(program, numbers, shapes, self._address)
        return route.arguments(named), route.results


def _concatenated(parts: list[Named]) -> Named:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _switched_to(program: Program, named: Named) -> tuple[int, ...]:
    given = {name: named[name].ravel().tolist() for name in program.entries[0].values}
    compiled = [{name: [value] for name, value in entry.values.items()} for entry in program.entries]
    if given in compiled:
        return tuple(number for number, values in enumerate(compiled) if values == given)
    taken = (
        " and ".join(f"{name}={named[name].dtype.type(value)}" for name, value in entry.values.items())
        for entry in program.entries
    )
    raise CallError(
        f"The model was compiled only for {', or '.join(dict.fromkeys(taken))}, since its other branch "
        "doesn't fit these shapes. For that branch, tune the source again with --data that takes it."
    )


def _split_into_runs(
    program: Program, numbers: tuple[int, ...], arrays: Arrays, address: str | None
) -> tuple[int, list[Arrays]]:
    """An entry for exactly these shapes is run once. A larger batch is split into the fewest runs."""
    entries, shapes = (
        {number: program.entries[number] for number in numbers},
        [array.shape for array in arrays],
    )
    for number, entry in entries.items():
        if shapes == [spec.shape for spec in entry.inputs]:
            return number, [arrays]
    splits, refusals = [], []
    for number, entry in entries.items():
        try:
            splits.append((number, _split(entry, arrays, program.format_version, address)))
        except CallError as refusal:
            refusals.append(str(refusal))
    if splits:
        return min(splits, key=lambda split: len(split[1]))
    if len(refusals) == 1:
        raise CallError(refusals[0])
    listed = "".join(f"\n- {refusal}" for refusal in refusals)
    raise CallError(f"The inputs fit none of the shapes that the model was compiled for:{listed}")


def _split(entry: Entry, arrays: Arrays, format_version: int, address: str | None) -> list[Arrays]:
    pairs = list(zip(entry.inputs, arrays, strict=True))
    runs = {spec.name: _count_runs(entry, spec, array, format_version, address) for spec, array in pairs}
    counts = {runs[spec.name] for spec in entry.inputs if spec.name in entry.batched}
    if len(counts) > 1:
        sizes = ", ".join(
            f"{spec.name!r} has {len(one)}" for spec, one in pairs if spec.name in entry.batched
        )
        raise CallError(f"The inputs must have the same batch size, but {sizes}.")
    count = counts.pop()
    parts = [
        np.split(array, count) if spec.name in entry.batched else [array] * count for spec, array in pairs
    ]
    return [list(run) for run in zip(*parts, strict=True)]


def _by_name(program: Program, given: Any) -> Mapping[str, Any]:
    names = [spec.name for spec in program.inputs]
    if not isinstance(given, Mapping):
        if len(names) == 1:
            return {names[0]: given}
        problem = f"Pass a dict of arrays by name, not a {type(given).__name__}."
    elif list(given) == names:
        return given
    elif constant := [name for name in given if name in program.constant_inputs]:
        problem = (
            f"The input {constant[0]!r} has a default in the model's file, and was compiled with that value. "
            f"To pass another, tune the file with --input {shlex.quote(f'{constant[0]}=SHAPE')}."
        )
    elif unknown := [name for name in given if name not in names]:
        close = difflib.get_close_matches(str(unknown[0]), names, n=1)
        problem = f"The model has no input {unknown[0]!r}." + (
            f" Did you mean {close[0]!r}?" if close else ""
        )
    elif missing := [name for name in names if name not in given]:
        problem = f"The input {missing[0]!r} is missing; given were {list(given)}."
    else:
        return given
    raise CallError(f"{problem} The model takes {', '.join(map(str, program.open_inputs)) or 'no input'}.")


def _as_array(spec: Tensor, value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise CallError(f"The input {spec} was given something that is no array: {error}") from error
    if _name_of(array.dtype) == spec.dtype:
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


@functools.lru_cache(64)
def _name_of(dtype: np.dtype[Any]) -> str:
    """numpy works a name out in Python, which takes as long as a small model."""
    return dtype.name


def _count_runs(
    entry: Entry, spec: Tensor, array: NDArray[Any], format_version: int, address: str | None
) -> int:
    if array.shape == spec.shape:
        return 1
    expected, why = str(spec.shape), ""
    has_other_rows = array.ndim == len(spec.shape) and array.shape[1:] == spec.shape[1:]
    if spec.name in entry.batched:
        if has_other_rows and len(array) and not len(array) % spec.shape[0]:
            return len(array) // spec.shape[0]
        expected += f", or a multiple of {spec.shape[0]} on its first axis"
    elif has_other_rows and format_version == 1:
        why = (
            " This version was stored without a test of whether its rows are independent, so its batch isn't "
            f"split. For a version with that test, run: tvmflow rebuild {quoted(address)}"
        )
    elif has_other_rows:
        why = (
            " Its first axis isn't split, since no test showed that this leaves the results the same. "
            "Tune the model for the size that you need."
        )
    raise CallError(
        f"The input {spec.name!r} must have the shape {expected}, but {array.shape} was given.{why}"
    )
