"""Convolutions and pools: a padded copy of the input, and a reduction over a window of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import te, tirx

from tvmflow.compiler.expressions import Index
from tvmflow.compiler.lowering.tiled.contiguity import contiguous_axis
from tvmflow.compiler.lowering.tiled.groups import Grouping
from tvmflow.compiler.lowering.tiled.kernel import GREATEST, GREATEST_NUMBER, Core, Formula, Kernel
from tvmflow.compiler.lowering.tiled.layouts import CHANNEL, storage_of
from tvmflow.compiler.lowering.tiled.nodes import Anchor, Constant, Node
from tvmflow.compiler.lowering.tiled.requantised import has_no_nan
from tvmflow.compiler.lowering.tiled.storage import Storage, View, with_spare_rows


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each spatial axis."""

    size: Sequence[int]
    strides: Sequence[int]
    dilation: Sequence[int]
    before: Sequence[int]
    """The padding ahead of the data."""

    @classmethod
    def of(cls, anchor: Anchor) -> "Window":
        attributes = anchor.attributes
        size = attributes.get("pool_size") or anchor.inputs[1].shape[2:]
        return cls(size, attributes["strides"], attributes["dilation"], attributes["padding"][: len(size)])

    def extents(self, output: Sequence[int]) -> list[int]:
        """Return how much of the padded input these output extents read."""
        axes = zip(output, self.size, self.strides, self.dilation, strict=True)
        return [(extent - 1) * stride + (size - 1) * gap + 1 for extent, size, stride, gap in axes]

    def place(self, output: Sequence[Index], taps: Sequence[Index]) -> list[Index]:
        axes = zip(output, taps, self.strides, self.dilation, strict=True)
        return [position * stride + tap * gap for position, tap, stride, gap in axes]


def convolution(kernel: Kernel, anchor: Anchor, given: Storage | None = None) -> Core:
    data, weights = anchor.inputs
    window = Window.of(anchor)
    storage = given or storage_of(anchor, kernel.context)
    if storage.order[-2] == CHANNEL and 1 < anchor.attributes["groups"] < anchor.shape[CHANNEL]:
        return _group_by_group(kernel, anchor, storage)
    shape = with_spare_rows(storage.shape)
    batch, channels, *spatial = storage.logical(shape)
    grouping = Grouping.of(anchor, kernel.unit.lanes_for(channels) if storage.order[-1] == CHANNEL else 1)
    extents = [batch, grouping.inputs_read_by(channels), *window.extents(spatial)]
    order = storage.order
    if (
        order[-1] == CHANNEL
        and not grouping.is_depthwise
        and contiguous_axis(data, kernel.context) != CHANNEL
    ):
        # Single values are broadcast from the copy, so it can keep the input's order and stay cheap.
        order = tuple(range(len(order)))
    if grouping.is_worth_spreading(math.prod(window.size)):
        source = _spread_input(
            kernel, data, window, grouping, [batch, *extents[2:], grouping.inputs, channels]
        )
    else:
        staged = padded_input(
            kernel, data, window, Storage(order, tuple(extents[axis] for axis in order)), 0.0
        )

        def source(at: Sequence[tirx.Expr]) -> tirx.Expr:
            image, channel, inner, *pixel = at
            return grouping.read(channel, lambda first: staged([image, first + inner, *pixel]))

    filters = packed_filters(kernel, weights, channels, grouping.lanes)
    taps = [kernel.reduce_axis(extent, "tap") for extent in window.size]
    inner = kernel.reduce_axis(grouping.inputs, "channel")

    def element(place: Sequence[tirx.Expr]) -> tirx.Expr:
        image, channel, *pixel = storage.logical(place)
        tap_values = [tap.var for tap in taps]
        value = source([image, channel, inner.var, *window.place(pixel, tap_values)])
        axes = [inner, *taps] if grouping.is_worth_spreading(math.prod(window.size)) else [*taps, inner]
        return te.sum(value * filters([channel, inner.var, *tap_values]), axis=axes)

    return _summed(kernel, anchor, storage, storage.as_it_is(), element)


def _group_by_group(kernel: Kernel, anchor: Anchor, storage: Storage) -> Core:
    """Vectors run along the width. A tile's rows are channels of one group, so they share each load."""
    data, weights = anchor.inputs
    window, grouping = Window.of(anchor), Grouping.of(anchor, 1)
    view = storage.in_groups(grouping.groups)
    batch, channels, *spatial = storage.logical(storage.shape)
    extents = storage.arrange([batch, data.shape[CHANNEL], *window.extents(spatial)])
    source = padded_input(kernel, data, window, Storage(storage.order, tuple(extents)), 0.0)
    filters = packed_filters(
        kernel, weights, channels - grouping.outputs + with_spare_rows(view.shape)[-2], 1
    )
    taps = [kernel.reduce_axis(extent, "tap") for extent in window.size]
    inner = kernel.reduce_axis(grouping.inputs, "channel")

    def element(place: Sequence[tirx.Expr]) -> tirx.Expr:
        image, channel, *pixel = storage.logical(view.place(place))
        tap_values = [tap.var for tap in taps]
        value = source([image, place[-3] * grouping.inputs + inner.var, *window.place(pixel, tap_values)])
        return te.sum(value * filters([channel, inner.var, *tap_values]), axis=[*taps, inner])

    return _summed(kernel, anchor, storage, view, element)


def _summed(kernel: Kernel, anchor: Anchor, storage: Storage, view: View, element: Formula) -> Core:
    core = kernel.inner_stage("core", with_spare_rows(view.shape), element)
    flop = 2 * anchor.size * anchor.inputs[1].size // anchor.shape[CHANNEL]
    filled = anchor.shape[storage.order[-1]] / max(storage.shape[-1], kernel.unit.lanes)
    return Core(storage, lambda place: core(*place), flop, filled, view)


def pool(kernel: Kernel, anchor: Anchor) -> Core:
    (data,) = anchor.inputs
    window, is_max = Window.of(anchor), anchor.operator.startswith("max")
    storage = storage_of(anchor, kernel.context)
    shape = with_spare_rows(storage.shape)
    batch, channels, *spatial = storage.logical(shape)
    staged = Storage(storage.order, tuple(storage.arrange([batch, channels, *window.extents(spatial)])))
    source = padded_input(kernel, data, window, staged, -math.inf if is_max else 0.0)
    taps = [kernel.reduce_axis(extent, "tap") for extent in window.size]
    greatest = GREATEST_NUMBER if has_no_nan(data) else GREATEST

    def element(place: Sequence[tirx.Expr]) -> tirx.Expr:
        image, channel, *pixel = storage.logical(place)
        value = source([image, channel, *window.place(pixel, [tap.var for tap in taps])])
        return (greatest if is_max else te.sum)(value, axis=taps)

    core = kernel.inner_stage("core", shape, element)
    flop = anchor.size * math.prod(window.size)
    if is_max:
        return Core(storage, lambda place: core(*place), flop)
    shares = _shares(anchor, window)
    return Core(storage, lambda place: core(*place) * kernel.read(shares, storage.logical(place)[2:]), flop)


def padded_input(kernel: Kernel, data: Node, window: Window, storage: Storage, fill: float) -> Formula:
    """Stage the input with its padding, and return a reader of the copy by logical position."""

    def element(place: Sequence[tirx.Expr]) -> tirx.Expr:
        image, channel, *pixel = storage.logical(place)
        return padded(
            data, window, pixel, fill, lambda position: kernel.read(data, [image, channel, *position])
        )

    staged = kernel.stage("input", storage.shape, element)
    return lambda position: staged(*storage.arrange(position))


def _spread_input(
    kernel: Kernel, data: Node, window: Window, grouping: Grouping, shape: Sequence[int]
) -> Formula:
    """Stage each of a group's inputs under each of its outputs, so that a vector of them is one load."""

    def element(place: Sequence[tirx.Expr]) -> tirx.Expr:
        image, *pixel, inner, channel = place

        def value(position: Sequence[tirx.Expr]) -> tirx.Expr:
            return grouping.read(channel, lambda first: kernel.read(data, [image, first + inner, *position]))

        return padded(data, window, pixel, 0.0, value)

    staged = kernel.stage("input", shape, element)
    return lambda at: staged(at[0], *at[3:], at[2], at[1])


def padded(data: Node, window: Window, pixel: Sequence[tirx.Expr], fill: float, value: Formula) -> tirx.Expr:
    position = [at - before for at, before in zip(pixel, window.before, strict=True)]
    inside = [tirx.all(at >= 0, at < extent) for at, extent in zip(position, data.shape[2:], strict=True)]
    return tirx.if_then_else(tirx.all(*inside), value(position), tirx.const(fill, data.dtype))


def packed_filters(kernel: Kernel, weights: Node, channels: int, lanes: int) -> Formula:
    """Return a reader, by (output, input, tap...), of weights that lie in the order of the inner loop."""
    _, inputs, *size = weights.shape
    packed = kernel.pack(
        weights,
        (channels // lanes, *size, inputs, lanes),
        lambda place: [place[0] * lanes + place[-1], place[-2], *place[1:-2]],
    )
    return lambda position: packed(position[0] // lanes, *position[2:], position[1], position[0] % lanes)


def _shares(anchor: Anchor, window: Window) -> Constant:
    """Return one over the number of elements that each output of an average pool counts."""
    spatial, padding = anchor.shape[2:], anchor.attributes["padding"]
    counts = np.ones(spatial)
    for axis, extent in enumerate(anchor.inputs[0].shape[2:]):
        starts = np.arange(spatial[axis]) * window.strides[axis] - window.before[axis]
        places = starts[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        low, high = 0, extent
        if anchor.attributes["count_include_pad"]:
            low, high = -padding[axis], extent + padding[len(spatial) + axis]
        inside = ((places >= low) & (places < high)).sum(axis=1)
        counts *= inside.reshape([-1 if other == axis else 1 for other in range(len(spatial))])
    return Constant(shape=spatial, dtype="float32", values=(1 / np.maximum(counts, 1)).astype("float32"))
