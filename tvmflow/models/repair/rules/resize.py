"""Resize, one axis at a time, as gathers whose places and weights are worked out here.

TVM's own derives its scale from the output's size, and so is wrong whenever size times scale isn't whole.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from tvmflow.models.arrays import Array
from tvmflow.models.limits import check_tensor_size
from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.registry import Rewritten, rule
from tvmflow.models.repair.tensor import Refusal, Tensor

REPEATING = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
LINEAR_AXES: dict[int, list[tuple[int, ...]]] = {
    2: [(0, 1)],
    3: [(0, 1, 2)],
    4: [(2, 3), (1, 2)],
    5: [(2, 3, 4)],
}
"""By rank: those that ONNX Runtime can interpolate along."""
FIXED_POINT = 1024
"""ONNX Runtime keeps places in such fractions of a pixel, for bytes with their channels last."""


@dataclass(frozen=True)
class _Axis:
    index: int
    size: int
    resized: int
    scale: float
    crop: tuple[float, float]


@rule("Resize")
def resize(node: Node) -> Rewritten:
    x, axes = node.x, _resized_axes(node)
    shape = list(x.shape)
    for axis in axes:
        shape[axis.index] = axis.resized
    check_tensor_size("Resize", shape)
    if not all(shape):
        return x.like(np.zeros(shape))
    node.builder.check_room(32 * max(shape))  # The places and weights along one axis.
    if node["mode"] == "nearest" and axes and _only_repeats(node, axes):
        scales = np.divide(shape, x.shape, dtype=np.float32)
        given = node.optional(2)
        is_scaled_so = given is not None and np.array_equal(given.values, scales) and not node["axes"]
        is_plain = all(node[name] == value for name, value in REPEATING.items())
        if is_scaled_so and is_plain and node.optional(1) is None and node.optional(3) is None:
            return None
        return x.op("Resize", None, scales, **REPEATING)

    is_linear = node["mode"] == "linear" and not node["antialias"]
    whole = _linear_in_integers(node, axes) if is_linear and x.is_integer and axes else None
    if node["mode"] != "nearest" and x.is_integer:
        x = whole or x.cast(np.float32)
    outside = np.zeros([1] * x.rank, bool)
    for axis in sorted(axes, key=lambda axis: axis.scale):  # Shrinking first leaves less to do.
        if node["mode"] == "nearest":
            x = x.take(axis.index, _nearest(node, axis))
        elif whole is None:
            x = _interpolated(x, node, axis)
        if node["coordinate_transformation_mode"] == "tf_crop_and_resize":
            places = _places(node, axis).reshape(-1, *[1] * (x.rank - axis.index - 1))
            outside = outside | (places < 0) | (places > axis.size - 1)
    if outside.any():
        x = x.replace(outside, node["extrapolation_value"])
    if x.dtype != node.x.dtype:
        limits = np.iinfo(node.x.dtype)
        x = x.op("Round").clip(limits.min, limits.max).cast(node.x.dtype)
    return x


def _resized_axes(node: Node) -> list[_Axis]:
    x = node.x
    indices = [x.axis(axis) for axis in node["axes"] or range(x.rank)]
    extents = np.array([x.shape[index] for index in indices], np.float32)
    if sizes := node.ints(3):
        scales = np.array(sizes, np.float32) / extents
        if (policy := node["keep_aspect_ratio_policy"]) != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
            sizes = np.floor(scales * extents + 0.5).astype(int).tolist()
    else:
        scales = node.constant(2)
        sizes = np.floor(scales * extents).astype(int).tolist()
    crops = [(0.0, 1.0)] * len(indices)
    if node["coordinate_transformation_mode"] == "tf_crop_and_resize":
        crops = list(zip(*node.constant(1).reshape(2, -1).tolist(), strict=True))
    return [
        _Axis(index, x.shape[index], size, float(scale), crop)
        for index, size, scale, crop in zip(indices, sizes, scales, crops, strict=True)
        if scale != 1 or crop != (0, 1)
    ]


def _only_repeats(node: Node, axes: list[_Axis]) -> bool:
    """Whether it is the usual upsampling of an image, which TVM gets right and needs no tables for."""
    return (node.x.rank == 4 and node["coordinate_transformation_mode"] != "tf_crop_and_resize") and all(
        axis.index >= 2
        and (factor := axis.resized // axis.size).bit_count() == 1
        and np.array_equal(_nearest(node, axis), np.arange(axis.size).repeat(factor))
        for axis in axes
    )


def _places(node: Node, axis: _Axis) -> Array:
    """Where each output lies in the input. In float32, so that ties fall as they do in ONNX Runtime."""
    steps, scale = np.arange(axis.resized, dtype=np.float32), np.float32(axis.scale)
    last, intervals = np.float32(axis.size - 1), np.float32(max(axis.resized - 1, 1))
    start, end = map(np.float32, axis.crop)
    centred = (steps + 0.5) / scale - 0.5
    by_mode = {
        "asymmetric": steps / scale,
        "half_pixel": centred,
        "pytorch_half_pixel": centred * (axis.resized > 1),
        "half_pixel_symmetric": centred + (axis.size - axis.resized / scale) / 2,
        "tf_half_pixel_for_nn": (steps + 0.5) / scale,
        "align_corners": steps * last / intervals,
        "tf_crop_and_resize": start * last + steps * (end - start) * last / intervals
        if axis.resized > 1
        else steps + (start + end) * last / 2,
    }
    if (mode := node["coordinate_transformation_mode"]) not in by_mode:
        raise Refusal(f"has the unknown coordinate mode {mode!r}. Export the model again.")
    return np.asarray(by_mode[mode])


def _nearest(node: Node, axis: _Axis) -> Array:
    places = _places(node, axis).astype(np.float64)
    by_mode = {
        "floor": np.floor(places),
        "ceil": np.ceil(places),
        "round_prefer_floor": np.ceil(places - 0.5),
        "round_prefer_ceil": np.floor(places + 0.5),
        "simple": np.ceil(places) if axis.scale < 1 else np.floor(places),
    }
    return np.asarray(by_mode[node["nearest_mode"]].clip(0, axis.size - 1), np.int64)


def _interpolated(x: Tensor, node: Node, axis: _Axis) -> Tensor:
    places = _places(node, axis).astype(np.float64)[:, None]
    sharpness = min(axis.scale, 1) if node["antialias"] else 1
    radius = int(np.ceil({"linear": 1, "cubic": 2}[node["mode"]] / sharpness))
    taps = np.floor(places).astype(np.int64) + np.arange(1 - radius, radius + 1)
    distances = np.abs(taps - places) * sharpness
    if node["mode"] == "linear":
        weights = np.maximum(1 - distances, 0)
    else:
        weights = _cubic(distances, node["cubic_coeff_a"])
    if node["exclude_outside"]:
        weights = weights * ((taps >= 0) & (taps < axis.size))
    totals = weights.sum(axis=1, keepdims=True)
    weights = weights / np.where(totals, totals, 1)

    terms = []
    for tap, column in zip(taps.T, weights.T, strict=True):
        weight = x.like(column).along(axis.index, x.rank)
        if column.any():
            term = x.take(axis.index, tap.clip(0, axis.size - 1)) * weight
            terms.append(term if column.all() else term.where(weight.values != 0, 0))  # It may be infinite.
    return sum(terms[1:], terms[0])


def _linear_in_integers(node: Node, axes: list[_Axis]) -> Tensor | None:
    """ONNX Runtime rounds towards zero. That makes every rounding before it count, so they are its own."""
    x, changed = node.x, {axis.index: axis for axis in axes}
    choices = LINEAR_AXES.get(x.rank, [])
    if not (spatial := next((each for each in choices if changed.keys() <= set(each)), None)):
        return None
    in_fixed_point = spatial == (1, 2) and x.dtype.itemsize == 1
    sides = []
    for index in spatial:
        axis = changed.get(index) or _Axis(index, x.shape[index], x.shape[index], 1, (0, 1))
        places = (_places(node, axis) if index in changed else np.arange(axis.size)).astype(np.float32)
        places = places.clip(0, axis.size - 1).reshape(-1, *[1] * (x.rank - index - 1))
        low, high = np.floor(places), np.minimum(np.floor(places) + 1, axis.size - 1)
        if in_fixed_point:
            places = (np.floor(places * FIXED_POINT) / FIXED_POINT).astype(np.float32)
        shares = (
            np.where(low == high, 0.5, np.abs(places - other)).astype(np.float32) for other in (high, low)
        )
        sides.append([(index, *pair) for pair in zip((low, high), shares, strict=True)])
    terms: list[Tensor] = []
    for corner in itertools.product(*sides):
        term = x
        for index, tap, _ in corner:
            term = term.take(index, tap.ravel().astype(np.int64))
        weight = functools.reduce(np.multiply, (share for *_, share in reversed(corner)))
        # By way of float64, which keeps the product out of a fused multiply-add.
        term = term.cast(np.float32).cast(np.float64) * weight.astype(np.float64)
        terms.append(term if in_fixed_point else term.cast(np.float32))
    return sum(terms[1:], terms[0]).cast(x.dtype)


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))
