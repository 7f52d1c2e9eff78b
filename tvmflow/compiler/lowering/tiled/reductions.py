"""Sums, means, softmax and the like, arranged so that each stage runs on whole vectors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import te, tirx

from tvmflow.compiler.lowering.legalise.scalars import lesser_of, log_of_one_plus
from tvmflow.compiler.lowering.tiled.contiguity import contiguous_axis
from tvmflow.compiler.lowering.tiled.fast_math import exp_of_negative
from tvmflow.compiler.lowering.tiled.kernel import GREATEST, GREATEST_NUMBER, Core, Formula, Kernel, reducer
from tvmflow.compiler.lowering.tiled.nodes import Anchor, Node
from tvmflow.compiler.lowering.tiled.storage import Storage
from tvmflow.compiler.schedules.stages import SUMS_AT_ONCE, largest_divisor

LONG_ROW = 32
"""In vectors. The CPU overlaps the sums of shorter rows by itself."""
LARGE_IMAGE = 1024
LARGE_ROW, MOST_PARTS = 2**15, 16


@dataclass(frozen=True)
class _Fold:
    combine: Callable[..., tirx.Expr]
    identity: float


_SUM = _Fold(te.sum, 0.0)
_MAX = _Fold(GREATEST, -math.inf)
_MIN = _Fold(reducer(lesser_of, math.inf), math.inf)
_PEAK = _Fold(GREATEST_NUMBER, -math.inf)
"""It may lose a NaN, which softmax finds again in its sum."""


class _Rows:
    """A tensor arranged as kept axes, then reduced ones, then its contiguous axis, whichever that is."""

    def __init__(self, kernel: Kernel, data: Node, axes: Sequence[int], given: Storage | None = None) -> None:
        self.kernel = kernel
        self.axes = sorted(axis % len(data.shape) for axis in axes)
        last = given.order[-1] if given else contiguous_axis(data, kernel.context)
        others = [axis for axis in self.axes if axis != last]
        self.storage = given or Storage.ending_in(data.shape, [*others, last], kernel.unit)
        self.reduced = [axis in self.axes for axis in self.storage.order]
        self.count = math.prod(data.shape[axis] for axis in self.axes)
        self._last_extent = data.shape[last]
        staged = self.stage("input", lambda place: kernel.read(data, self.storage.logical(place)))
        self.input: Formula = staged

    def stage(self, name: str, formula: Formula) -> Formula:
        tensor = self.kernel.stage(name, self.storage.shape, formula)
        return lambda place: tensor(*place)

    def by_row(self, name: str, formula: Formula) -> Formula:
        """Stage a formula of folded values, which is the same all along the reduced axes."""
        kept = [axis for axis, reduced in enumerate(self.reduced) if not reduced]

        def element(own: Sequence[tirx.Expr]) -> tirx.Expr:
            return formula(
                [own[kept.index(axis)] if axis in kept else None for axis in range(len(self.reduced))]
            )

        tensor = self.kernel.stage(name, [self.storage.shape[axis] for axis in kept], element)
        return lambda place: tensor(*(place[axis] for axis in kept))

    def fold(
        self, name: str, fold: _Fold, formula: Formula, then: Callable[[tirx.Expr], tirx.Expr] | None = None
    ) -> Formula:
        """Reduce a formula, and return a reader of the result by position in the whole tensor."""
        kernel = self.kernel
        kept = [n for n, reduced in zip(self.storage.shape, self.reduced, strict=True) if not reduced]
        along = self._along_vectors if self.reduced[-1] else self._across_vectors
        total = along(name, fold, formula, kept)
        result = kernel.stage(f"{name}_factor", kept, lambda own: then(total(*own))) if then else total
        return lambda place: result(
            *(p for p, reduced in zip(place, self.reduced, strict=True) if not reduced)
        )

    def _along_vectors(self, name: str, fold: _Fold, formula: Formula, kept: list[int]) -> te.Tensor:
        """Each lane has a result of its own until the end. A long row keeps several vectors of them."""
        kernel, (*outer, length) = self.kernel, self.storage.shape[len(kept) :]
        lanes = kernel.unit.lanes_for(length)
        is_long = math.prod(outer) * length >= LONG_ROW * lanes
        width = lanes * (largest_divisor(length // lanes, SUMS_AT_ONCE) if is_long else 1)
        extents = [*outer, length // width]
        # Threads share the parts of a lone, large row.
        cut = next((axis for axis, extent in enumerate(extents) if extent > 1), 0)
        is_lone = math.prod(kept) == 1 and self.count >= LARGE_ROW
        parts = largest_divisor(extents[cut], MOST_PARTS) if is_lone else 1
        extents[cut] //= parts
        axes, shared = [kernel.reduce_axis(extent, "over") for extent in extents], [parts] * (parts > 1)

        def partial(own: Sequence[tirx.Expr]) -> tirx.Expr:
            at = [axis.var for axis in axes]
            if shared:
                at[cut] += own[-2] * extents[cut]
            place = [*own[: len(kept)], *at[:-1], at[-1] * width + own[-1]]
            value = formula(place)
            if length != self._last_extent:
                value = tirx.Select(
                    place[-1] < self._last_extent, value, tirx.const(fold.identity, "float32")
                )
            return fold.combine(value, axis=axes)

        by_lane = wide = kernel.stage(f"{name}_by_lane", [*kept, *shared, width], partial)
        if width > lanes or shared:
            *part, vector = over = [kernel.reduce_axis(n, "vector") for n in (*shared, width // lanes)]
            by_lane = kernel.stage(
                f"{name}_in_one_vector",
                [*kept, lanes],
                lambda own: fold.combine(
                    wide(*own[:-1], *(each.var for each in part), vector.var * lanes + own[-1]), axis=over
                ),
            )
        lane = kernel.reduce_axis(lanes, "lane")
        return kernel.stage(name, kept, lambda own: fold.combine(by_lane(*own, lane.var), axis=lane))

    def _across_vectors(self, name: str, fold: _Fold, formula: Formula, kept: list[int]) -> te.Tensor:
        """A large image is first reduced line by line, which threads can share, and which rounds less."""
        kernel, (*outer, columns) = self.kernel, kept
        first, *rest = self.storage.shape[len(outer) : -1]
        line, *axes = (kernel.reduce_axis(extent, "over") for extent in (first, *rest))
        inner = [axis.var for axis in axes]
        if self.count < LARGE_IMAGE or first in (1, self.count):
            return kernel.stage(
                name,
                kept,
                lambda own: fold.combine(formula([*own[:-1], line.var, *inner, own[-1]]), axis=[line, *axes]),
            )
        by_line = kernel.stage(
            f"{name}_by_line",
            [*outer, first, columns],
            lambda own: fold.combine(formula([*own[:-1], *inner, own[-1]]), axis=axes),
        )
        return kernel.stage(
            name, kept, lambda own: fold.combine(by_line(*own[:-1], line.var, own[-1]), axis=line)
        )


def softmax(kernel: Kernel, anchor: Anchor, given: Storage | None = None) -> Core:
    rows = _Rows(kernel, anchor.inputs[0], [anchor.attributes["axis"]], given)
    largest = rows.fold("largest", _PEAK, rows.input)
    weight = rows.stage("weight", lambda place: exp_of_negative(rows.input(place) - largest(place)))
    share = rows.fold("total", _SUM, weight, lambda total: 1 / total)
    return Core(rows.storage, lambda place: weight(place) * share(place), 5 * anchor.size)


def log_softmax(kernel: Kernel, anchor: Anchor) -> Core:
    """The peak's 1 stays out of the sum, or a confident prediction would round to 0."""
    rows = _Rows(kernel, anchor.inputs[0], [anchor.attributes["axis"]])
    largest = rows.fold("largest", _PEAK, rows.input)
    zero, one = (tirx.const(value, "float32") for value in (0, 1))

    def shifted(place: Sequence[tirx.Expr]) -> tirx.Expr:
        return rows.input(place) - largest(place)

    def if_peak(place: Sequence[tirx.Expr], then: tirx.Expr, otherwise: tirx.Expr) -> tirx.Expr:
        return tirx.Select(tirx.EQ(shifted(place), zero), then, otherwise)

    weight = rows.stage("weight", lambda place: if_peak(place, zero, exp_of_negative(shifted(place))))
    rest = rows.fold("rest", _SUM, weight)
    peaks = rows.fold("peaks", _SUM, lambda place: if_peak(place, one, zero))
    logarithm = rows.by_row("logarithm", lambda place: log_of_one_plus(rest(place) + (peaks(place) - one)))
    return Core(rows.storage, lambda place: shifted(place) - logarithm(place), 6 * anchor.size)


def layer_norm(kernel: Kernel, anchor: Anchor) -> Core:
    data, gamma, beta = anchor.inputs
    attributes = anchor.attributes
    rows = _Rows(kernel, data, attributes["axes"])
    mean = rows.fold("mean", _SUM, rows.input, lambda total: total / rows.count)

    def centred(place: Sequence[tirx.Expr]) -> tirx.Expr:
        return rows.input(place) - mean(place)

    scale = rows.fold(
        "variance",
        _SUM,
        lambda place: centred(place) * centred(place),
        lambda total: 1 / tirx.sqrt(total / rows.count + attributes["epsilon"]),
    )

    def element(place: Sequence[tirx.Expr]) -> tirx.Expr:
        position = [rows.storage.logical(place)[axis] for axis in attributes["axes"]]
        value = centred(place) * scale(place)
        if attributes["scale"]:
            value *= kernel.read(gamma, position)
        return value + kernel.read(beta, position) if attributes["center"] else value

    return Core(rows.storage, element, 8 * anchor.size)


def reduction(kernel: Kernel, anchor: Anchor) -> Core:
    (data,) = anchor.inputs
    axes = anchor.attributes["axis"]
    rows = _Rows(kernel, data, range(len(data.shape)) if axes is None else axes)
    total = rows.fold("core", {"max": _MAX, "min": _MIN}.get(anchor.operator, _SUM), rows.input)
    sources = [a for a in range(len(data.shape)) if anchor.attributes["keepdims"] or a not in rows.axes]
    if rows.reduced[-1]:
        storage = Storage.plain(anchor.shape)
    else:
        storage = Storage.ending_in(anchor.shape, [sources.index(rows.storage.order[-1])], kernel.unit)

    def element(place: Sequence[tirx.Expr]) -> tirx.Expr:
        position = dict(zip(sources, storage.logical(place), strict=True))
        value = total([position.get(axis) for axis in rows.storage.order])
        return value * (1 / rows.count) if anchor.operator == "mean" else value

    return Core(storage, element, data.size)
