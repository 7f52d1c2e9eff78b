"""Operators that sample an image at places that are known only at run time."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.registry import LACKING, Rewritten, rule
from tvmflow.models.repair.rules.window import declared_window
from tvmflow.models.repair.tensor import Refusal, Tensor


class Tap(NamedTuple):
    """A whole-numbered place that a sample draws on, along one axis."""

    place: Tensor
    weight: Tensor
    inside: Tensor | None = None
    """Where this is false it gives 0. A weight of 0 wouldn't do: the pixel may be infinite."""


Taps = list[Tap]

CUBIC_SLOPE = -0.75


def _linear_taps(place: Tensor) -> Taps:
    low = place.op("Floor")
    return [Tap(low, low + 1 - place), Tap(low + 1, place - low)]


def _cubic_taps(place: Tensor) -> Taps:
    low, a = place.op("Floor"), CUBIC_SLOPE
    taps = []
    for offset in (-1, 0, 1, 2):
        d = (place - low - offset).op("Abs")
        weight = (d * (a + 2) - (a + 3)) * d * d + 1 if offset in (0, 1) else (((d - 5) * d + 8) * d - 4) * a
        taps.append(Tap(low + offset, weight))
    return taps


def _zero_outside(taps: Taps, extent: int) -> Taps:
    return [tap._replace(inside=(tap.place > -1) & (tap.place < extent)) for tap in taps]


def _terms(images: Tensor, which: Tensor, taps: list[Taps]) -> list[Tensor]:
    """Each weighted pixel of the samples, with the channels last. `which` picks each sample's image."""
    pixels = images.transpose(0, *range(2, images.rank), 1).reshape(-1, images.shape[1])
    terms = []
    for corner in itertools.product(*taps):
        row = which
        for tap, extent in zip(corner, images.shape[2:], strict=True):
            row = row * extent + tap.place.clip(0, extent - 1).cast(np.int64)
        weight = functools.reduce(Tensor.__mul__, (tap.weight for tap in corner))
        term = pixels.take(0, row) * weight.unsqueeze(-1)
        if inside := [tap.inside for tap in corner if tap.inside is not None]:
            term = term.where(functools.reduce(Tensor.__and__, inside).unsqueeze(-1), 0)
        terms.append(term)
    return terms


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


def _reflected(place: Tensor, low: float, high: float) -> Tensor:
    if high <= low:
        return place * 0
    period = 2 * (high - low)
    offset = place - low
    return (offset - (offset / period + 0.5).op("Floor") * period).op("Abs") + low


@rule("GridSample")
def grid_sample(node: Node) -> Rewritten:
    images, grid = node.x, node.tensor(1)
    if images.is_integer:
        return images.cast(grid.dtype).op("GridSample", grid, **node.attributes).cast(images.dtype)
    taps = [
        _grid_taps(node, grid.at(-1, grid.shape[-1] - 1 - axis).cast(images.dtype), extent)
        for axis, extent in enumerate(images.shape[2:])
    ]
    which = node.builder.constant(np.arange(images.shape[0]), np.int64).along(0, grid.rank - 1)
    return _total(_terms(images, which, taps)).transpose(0, images.rank - 1, *range(1, images.rank - 1))


def _grid_taps(node: Node, relative: Tensor, extent: int) -> Taps:
    if node["align_corners"]:
        place, edges = (relative + 1) / 2 * (extent - 1), (0.0, extent - 1.0)
    else:
        place, edges = ((relative + 1) * extent - 1) / 2, (-0.5, extent - 0.5)
    if node["padding_mode"] != "reflection":  # Further out nothing changes, and a place has no fraction.
        place = place.clip(-4, extent + 3)
    if node["padding_mode"] == "border":  # ONNX Runtime brings a NaN to the border too.
        place = place.where(place.equals(place), -4)
    if node["mode"] == "nearest":
        taps = [Tap(place.op("Round"), place.like(1).expand(place.shape))]
    else:
        taps = _cubic_taps(place) if node["mode"] == "cubic" else _linear_taps(place)
    if node["padding_mode"] == "reflection":
        return [Tap(_reflected(tap.place, *edges).op("Round"), tap.weight) for tap in taps]
    return _zero_outside(taps, extent) if node["padding_mode"] == "zeros" else taps


@rule("RoiAlign")
def roi_align(node: Node) -> Rewritten:
    images, boxes, which = node.tensors
    samples, shifted = node["sampling_ratio"], node["coordinate_transformation_mode"] == "half_pixel"
    if not samples:
        if node["mode"] != "avg":
            raise Refusal(
                "takes the maximum of a varying number of samples. Export it with a sampling_ratio."
            )
        if node["spatial_scale"] == 1:
            return None
        # TVM shifts by half a pixel before it scales.
        attributes = {**node.attributes, "spatial_scale": 1.0}
        return images.op("RoiAlign", boxes * node["spatial_scale"], which, **attributes)

    corners = boxes * node["spatial_scale"] - 0.5 * shifted
    taps = []
    for axis, bins in enumerate((node["output_height"], node["output_width"])):
        start, end = corners.at(1, 1 - axis), corners.at(1, 3 - axis)
        length = end - start if shifted else (end - start).op("Max", start.like(1))
        shares = start.like((np.arange(bins * samples) + 0.5) / (bins * samples)).along(1 + axis, 3)
        place, extent = start.along(0, 3) + length.along(0, 3) * shares, images.shape[2 + axis]
        inside = ((place < -1) | (place > extent)).op("Not")
        taps.append([tap._replace(inside=inside) for tap in _linear_taps(place.clip(0, extent - 1))])
    terms = _terms(images, which.along(0, 3), taps)
    values = _total(terms) if node["mode"] == "avg" else terms[0].op("Max", *terms[1:])
    binned = values.reshape(boxes.shape[0], node["output_height"], samples, node["output_width"], samples, -1)
    return binned.reduce("Mean" if node["mode"] == "avg" else "Max", (2, 4), keep=False).transpose(0, 3, 1, 2)


@rule("DeformConv", note=LACKING)
def deformable_convolution(node: Node) -> Rewritten:
    x, weight, offsets, bias, mask = (
        node.x,
        node.tensor(1),
        node.tensor(2),
        node.optional(3),
        node.optional(4),
    )
    window = declared_window(node, x.shape[2:], weight.shape[2:])
    rank, steps, count = x.rank - 2, window.steps.tolist(), math.prod(weight.shape[2:])
    planes = x.shape[0] * node["offset_group"]
    offsets = offsets.reshape(planes, count, rank, -1)
    kernel_places, step_places = (np.indices(n).reshape(rank, -1) for n in (weight.shape[2:], steps))
    taps = []
    for axis, extent in enumerate(x.shape[2:]):
        regular = window.places(axis)[step_places[axis], kernel_places[axis][:, None]]
        taps.append(_zero_outside(_linear_taps(offsets.at(2, axis) + regular), extent))
    which = node.builder.constant(np.arange(planes), np.int64).along(0, 3)
    columns = _total(_terms(x.reshape(planes, -1, *x.shape[2:]), which, taps))
    if mask is not None:
        columns = columns * mask.reshape(planes, count, -1, 1)
    columns = columns.transpose(0, 3, 1, 2).reshape(x.shape[0], -1, *steps)
    return columns.op("Conv", weight.reshape(weight.shape[0], -1, *[1] * rank), bias, group=node["group"])
