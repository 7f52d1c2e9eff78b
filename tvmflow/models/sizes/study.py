"""The tests that let the loader pad an axis, or split it. They run the source in ONNX Runtime."""

import functools
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import onnx

from tvmflow.cuts import pinning
from tvmflow.domain.resizing import Named, Shapes, resized, shapes_at, varied
from tvmflow.models.arrays import Array
from tvmflow.models.onnx_file import write_onnx
from tvmflow.runtime import CallError, IncompatibleModelError, sizes
from tvmflow.runtime.agreement import TOLERANCES, comparable, compare, error_sizes, scaled_errors
from tvmflow.runtime.parts import Part, as_array, open_part
from tvmflow.runtime.program import Axis, Place

MOST_FILLS = 16
ROUNDINGS = 8
MOST_ROWS = 32
MODERATE = 16
"""The size of the other axes, which keeps the runs short."""
STRICTER = 0.1
"""Of the check's tolerance. Both sides are ONNX Runtime's, so they differ far less than two runtimes do."""


class Differs(Exception):
    """Why a way of serving other sizes isn't right for this model."""


class Study:
    def __init__(self, source: onnx.ModelProto, samples: Named, axes: Sequence[Axis], threads: int) -> None:
        """The source's axes must be open."""
        self._source, self._threads = source, threads
        self._session = self._opened(optimise=False)
        self._outputs = [value.name for value in source.graph.output]
        self._samples, self._axes = samples, axes
        shapes = {name: array.shape for name, array in samples.items()}
        moderate = {
            axis.name: next((n for n in axis.sizes if n >= MODERATE), axis.sizes[-1])
            for axis in axes
            if axis.size_in(shapes) > MODERATE
        }
        self._shapes = shapes_at(shapes, axes, moderate)

    def splitting(self, axis: Axis) -> Axis:
        """Hold the results for several rows at once against those for each row alone."""
        most = max(2, min(axis.high or MOST_ROWS, MOST_ROWS))
        one, two = (self._run(self._at(axis, rows)) for rows in (1, 2))
        places = _following({1: one, 2: two})
        if any(place.offset for place in places) or sorted(place.tensor for place in places) != sorted(one):
            raise Differs("not every output has that axis once")
        matters = False
        for rows, factor in ((most, 1), (min(most, 3), -1e3)):
            inputs = varied(self._at(axis, rows), rows)
            for place in (place for place in axis.inputs if inputs[place.tensor].dtype.name == "float32"):
                inputs[place.tensor] = inputs[place.tensor].copy()
                np.moveaxis(inputs[place.tensor], place.axis, 0)[-1:] *= factor
            apart = [self._run(sizes.sliced(inputs, axis.inputs, row, row + 1)) for row in range(rows)]
            whole = self._run(inputs)
            for row, alone in enumerate(apart):
                own = sizes.sliced(inputs, axis.inputs, row, row + 1)
                self._require_same(
                    sizes.sliced(whole, places, row, row + 1), own, alone, "a row depends on the others"
                )
                matters |= not _is_same(alone, apart[0])
        if not matters:
            raise Differs("the samples give every row the same results, so they prove nothing")
        return replace(axis, way="split", outputs=places)

    def padding(self, axis: Axis) -> Axis:
        """Hold the results for several sizes against those for the same inputs, padded to a larger one."""
        low, high = axis.sizes[0], axis.sizes[-1]
        tried = sorted(
            {n for n in (low, low + 1, low + 2, (low + high) // 2, high - 1, high) if low <= n <= high}
        )
        pairs = [
            (size, larger) for size, after in itertools.pairwise(tried) for larger in sorted({after, high})
        ]
        axis = replace(axis, way="pad", lengths=self._lengths(axis))
        plain = {size: self._run(self._at(axis, size)) for size in tried}
        if not all(any(outputs[name].size for outputs in plain.values()) for name in self._outputs):
            raise Differs("the samples leave an output empty, so they prove nothing")
        axis, problem = replace(axis, outputs=_following(plain)), None
        for fills in itertools.islice(self._fills(axis), MOST_FILLS):
            try:
                self._pad_all(replace(axis, fills=fills), pairs)
            except Differs as differs:
                problem = problem or differs
            else:
                return self._with_masks(replace(axis, fills=fills), tried[len(tried) // 2 - 1], high)
        assert problem
        raise problem

    def _pad_all(self, axis: Axis, pairs: Sequence[tuple[int, int]]) -> None:
        matters = False
        for size, larger in pairs:
            first, *others = (self._pad(axis, inputs, size, larger) for inputs in self._variants(axis, size))
            matters |= not all(_is_same(other, first) for other in others)
        if not matters:
            raise Differs("other samples give the same results, so they prove nothing")

    def _pad(self, axis: Axis, inputs: Named, size: int, larger: int) -> Named:
        expected, found = self._run(inputs), self._run(sizes.padded(inputs, axis, larger))
        cut = sizes.sliced(found, axis.outputs, 0, size)
        self._require_same(cut, inputs, expected, f"padding {size} to {larger} shows")
        return expected

    def _require_same(self, found: Named, inputs: Named, expected: Named, what: str) -> None:
        """A deep model magnifies rounding. ONNX Runtime's optimiser rounds otherwise, and shows how much."""
        for name in (name for name in expected if not _is_close(found[name], expected[name])):
            ours, theirs = comparable(found[name]), comparable(expected[name])
            other = comparable(self._run(inputs, self._optimised)[name])
            is_rounding = all(compare("", y, theirs, "float16").agrees for y in (ours, other))
            if not (
                is_rounding and np.all(error_sizes(ours, theirs) <= ROUNDINGS * error_sizes(other, theirs))
            ):
                raise Differs(f"{what} in the output {name!r}")

    @functools.cached_property
    def _optimised(self) -> Part:
        try:
            return self._opened(optimise=True)
        except IncompatibleModelError:
            return self._session

    def _opened(self, optimise: bool) -> Part:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            source, path = self._source, Path(folder, "source.onnx")
            write_onnx(pinning.pinned(source, varies=False) if pinning.draws(source) else source, path)
            return open_part(path, self._threads, optimise)

    def _variants(self, axis: Axis, size: int) -> Iterator[Named]:
        """Zeros hide in a maximum of positive values, and in a minimum of negative ones."""
        inputs = self._at(axis, size)
        yield inputs
        yield (other := varied(resized(varied(self._samples, size), _shapes_of(inputs), [axis]), size))
        names = [place.tensor for place in axis.inputs if "mask" not in place.tensor.lower()]
        floats = {name: np.abs(other[name]) for name in names if other[name].dtype.name in TOLERANCES}
        for factor in (3, -3) if floats else ():
            yield other | {name: np.asarray(x * factor, x.dtype) for name, x in floats.items()}

    def _with_masks(self, axis: Axis, size: int, larger: int) -> Axis:
        """A place that may attend to nothing attends to everything, and so to the padding too."""
        masks: dict[str, Literal["first", "any"]] = {}
        for place, kind in itertools.product(axis.inputs, ("any", "first")):
            inputs = self._at(axis, size)
            inputs[place.tensor] = hidden = inputs[place.tensor].copy()
            np.moveaxis(hidden, place.axis, 0)[: size if kind == "any" else 1] = axis.fills[place.tensor]
            try:
                if kind == "any" or size > 1:
                    self._pad(axis, inputs, size, larger)
            except Differs:
                masks[place.tensor] = "any" if kind == "any" else "first"
        return replace(axis, masks=masks)

    def _fills(self, axis: Axis) -> Iterator[dict[str, float]]:
        def choices(name: str) -> tuple[float, ...]:
            dtype = self._samples[name].dtype.name
            if dtype not in TOLERANCES:
                return 0, 1
            return (0, -3e4 if dtype == "float16" else -1e30) if "mask" in name.lower() else (0,)

        names = list(dict.fromkeys(place.tensor for place in axis.inputs))
        return (dict(zip(names, fills, strict=True)) for fills in itertools.product(*map(choices, names)))

    def _lengths(self, axis: Axis) -> tuple[str, ...]:
        along = {place.tensor for place in axis.inputs}
        return tuple(
            name
            for name, array in self._samples.items()
            if name not in along and array.dtype.kind in "iu" and array.ndim <= 2 and "len" in name.lower()
        )

    def _at(self, axis: Axis, size: int) -> Named:
        others = [other for other in self._axes if other.name != axis.name]
        return resized(self._samples, shapes_at(self._shapes, [axis], {axis.name: size}), [*others, axis])

    def _run(self, inputs: Named, session: Part | None = None) -> Named:
        try:
            outputs = (session or self._session)(*(np.asarray(x, order="C") for x in inputs.values()))
        except CallError:  # Its message may quote the user's samples.
            raise Differs(f"ONNX Runtime refuses samples of the shapes {_shapes_of(inputs)}") from None
        return dict(zip(self._outputs, map(as_array, outputs), strict=True))


def _shapes_of(named: Named) -> Shapes:
    return {name: array.shape for name, array in named.items()}


def _following(by_size: dict[int, Named]) -> tuple[Place, ...]:
    """Find the outputs' axes whose extent is a multiple of the size, plus a constant."""
    (first, outputs), (second, others) = itertools.islice(by_size.items(), 2)
    places = []
    for name, y in outputs.items():
        for index, (before, after) in enumerate(zip(y.shape, others[name].shape, strict=False)):
            factor = (after - before) // (second - first)
            place = Place(name, index, factor, before - factor * first)
            extents = (
                each[name].shape[index : index + 1] == (place.extent(n),) for n, each in by_size.items()
            )
            places += [place] if factor > 0 and all(extents) else []
    return tuple(places)


def _is_same(found: Named, expected: Named) -> bool:
    return all(_is_close(found[name], expected[name]) for name in expected)


def _is_close(found: Array, expected: Array) -> bool:
    found, expected = comparable(found), comparable(expected)
    if not (check := compare("", found, expected)).agrees or not check.error:
        return check.agrees
    return bool(scaled_errors(found, expected).max() <= STRICTER * TOLERANCES[expected.dtype.name])
