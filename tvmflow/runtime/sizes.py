"""Serving the sizes of a model's axes with its entries: by padding the inputs, or by splitting them."""

import itertools
import math
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import CallError
from .guard import quoted
from .program import Axis, Place, Program

Named = dict[str, NDArray[Any]]
Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Route:
    """How inputs of some shapes go through the entries."""

    runs: tuple[tuple[int, int, int], ...]
    """Each run's entry, and where it starts and ends on the axis that is split."""
    split: Axis | None
    padded: tuple[tuple[Axis, int, int], ...]
    """Each axis with its given size and its compiled one."""

    def arguments(self, named: Named) -> list[tuple[int, list[NDArray[Any]]]]:
        for axis, size, compiled in self.padded:
            _require_harmless(axis, named, size)
            named = padded(named, axis, compiled)
        if self.split is None or len(self.runs) == 1:
            return [(self.runs[0][0], list(named.values()))]
        places = self.split.inputs
        return [(number, list(sliced(named, places, *ends).values())) for number, *ends in self.runs]

    def results(self, parts: Sequence[Named]) -> Named:
        whole = joined(parts, self.split.outputs) if self.split and len(parts) > 1 else parts[0]
        for axis, size, _ in self.padded:
            whole = sliced(whole, axis.outputs, 0, size)
        return {name: np.asarray(y, order="C") for name, y in whole.items()} if self.padded else whole


def route_for(program: Program, numbers: Sequence[int], shapes: Shapes, address: str | None) -> Route:
    """Find the cheapest way through these entries."""
    sizes = {axis.name: _size_of(axis, program, shapes, address) for axis in program.axes}
    _require_other_extents(program, shapes)
    split = next((axis for axis in program.axes if axis.way == "split"), None)
    others = [axis for axis in program.axes if axis is not split]
    groups: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
    for number in numbers:
        own = program.entries[number].shapes
        compiled = tuple(axis.size_in(own) for axis in others)
        pairs = zip(others, compiled, strict=True)
        if all(n >= sizes[axis.name] if axis.way == "pad" else n == sizes[axis.name] for axis, n in pairs):
            groups[compiled][split.size_in(own) if split else 1] = number
    rows, overhead = (max(sizes[split.name], 1), split.overhead) if split else (1, 0)
    plans = {key: _covering(rows, sorted(group), math.prod(key), overhead) for key, group in groups.items()}
    compiled = min(plans, key=lambda key: plans[key][0])
    counts = plans[compiled][1]
    ends = zip(counts, itertools.accumulate(counts), strict=True)
    runs = tuple((groups[compiled][count], end - count, end) for count, end in ends)
    grown = [*zip(others, compiled, strict=True), *([(split, sum(counts))] if split else [])]
    return Route(
        runs, split, tuple((axis, sizes[axis.name], n) for axis, n in grown if n != sizes[axis.name])
    )


def _covering(rows: int, compiled: list[int], cells: int, overhead: float) -> tuple[float, list[int]]:
    """Return the cost of runs that cover so many rows, and their rows. The last may have too many."""
    *smaller, most = compiled
    whole, rest = divmod(rows, most)
    cost = most * cells + overhead
    endings = [(cost, [most]) if rest else (0, [])]
    endings += [_covering(rest, smaller, cells, overhead)] if rest and smaller else []
    last_cost, last = min(endings)
    return whole * cost + last_cost, [most] * whole + last


def padded(named: Named, axis: Axis, size: int) -> Named:
    named = dict(named)
    for place in axis.inputs:
        array = named[place.tensor]
        if axis.way == "split" and array.shape[place.axis]:  # A row of zeros might be refused.
            named[place.tensor] = array.take(range(size), place.axis, mode="clip")
            continue
        shape = (*array.shape[: place.axis], place.extent(size), *array.shape[place.axis + 1 :])
        named[place.tensor] = np.full(shape, axis.fills.get(place.tensor, 0), array.dtype)
        named[place.tensor][tuple(map(slice, array.shape))] = array
    return named


def sliced(named: Named, places: Sequence[Place], start: int, stop: int) -> Named:
    named = dict(named)
    for place in places:
        own = slice(place.factor * start, place.extent(stop))
        named[place.tensor] = named[place.tensor][(*[slice(None)] * place.axis, own)]
    return named


def joined(parts: Sequence[Named], places: Sequence[Place]) -> Named:
    """An output without the axis is the same for every part."""
    return parts[0] | {
        place.tensor: np.concatenate([part[place.tensor] for part in parts], place.axis) for place in places
    }


def _size_of(axis: Axis, program: Program, shapes: Shapes, address: str | None) -> int:
    for spec in program.open_inputs:
        if len(shapes[spec.name]) != len(spec.shape):
            raise CallError(_wrong_shape(spec.name, spec.shape, shapes))
    size = axis.size_in(shapes)
    for place in axis.inputs:
        if shapes[place.tensor][place.axis] != place.extent(size):
            first = axis.inputs[0].tensor
            raise CallError(
                f"The inputs disagree on {axis.name}: {first!r} has the shape {shapes[first]}, so axis "
                f"{place.axis} of {place.tensor!r} must be {place.extent(size)}, but its shape is "
                f"{shapes[place.tensor]}."
            )
    if size in axis.sizes:
        return size
    listed = ",".join(map(str, sorted({*axis.listed, size})))
    wider = listed if axis.listed else f"{min(axis.low, size)}..{max(axis.high or 0, size)}"
    raise CallError(
        f"The model takes {axis.name}={axis.text}, but {axis.inputs[0].tensor!r} has {size} there. For a "
        f"version that takes it, run: tvmflow rebuild {quoted(address)} --axis "
        f"{shlex.quote(f'{axis.name}={wider}')}"
    )


def _require_other_extents(program: Program, shapes: Shapes) -> None:
    for spec in program.open_inputs:
        if any(own not in (-1, given) for own, given in zip(spec.shape, shapes[spec.name], strict=True)):
            raise CallError(_wrong_shape(spec.name, spec.shape, shapes))


def _wrong_shape(name: str, shape: tuple[int, ...], shapes: Shapes) -> str:
    return f"The input {name!r} must have the shape {shape}, where -1 may vary, but {shapes[name]} was given."


def _require_harmless(axis: Axis, named: Named, size: int) -> None:
    problem = None
    for name in (name for name in axis.lengths if named[name].size and named[name].max() > size):
        problem = f"{name!r} counts more than the {size} places that were given"
    for place in (place for place in axis.inputs if place.tensor in axis.masks):
        is_hidden = named[place.tensor] == named[place.tensor].dtype.type(axis.fills[place.tensor])
        if axis.masks[place.tensor] == "any" and is_hidden.all(place.axis).any():
            problem = f"a row of {place.tensor!r} hides all of its places"
        elif axis.masks[place.tensor] == "first" and size and is_hidden.take(0, place.axis).any():
            problem = f"a row of {place.tensor!r} hides its first place"
    if problem:
        raise CallError(
            f"The model pads {axis.name}, and that would change its results here, since {problem}. Mend that "
            f"input, or tune the model for exact sizes, as in --axis {shlex.quote(f'{axis.name}={size}')}."
        )
