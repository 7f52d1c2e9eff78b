"""Whether an output equals its reference, up to the rounding that its type and scale allow."""

import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

# As shares of the local scale. Reordered sums and Winograd cost a deep float32 net up to about 1e-4.
TOLERANCES = {"float64": 1e-6, "float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}
SHORTEST_SLICE = 16
"""Fewer values than this may all be near zero by chance, and so say nothing about their scale."""
MASK_MAGNITUDE = 1e30
"""Values beyond this stand for infinity, as in attention masks, and set no scale."""


class Comparison(NamedTuple):
    name: str
    agrees: bool
    error: float | None
    """The largest difference. None when shapes, types or NaNs differ."""
    problem: str | None = None


def compare(name: str, actual: ArrayLike, expected: ArrayLike, precision: str | None = None) -> Comparison:
    """Integers and booleans must be equal, and so must NaNs and infinities.

    `precision` is the coarsest type that the values passed through, if that isn't their own.
    """
    actual, expected = comparable(actual), comparable(expected)
    if actual.shape != expected.shape:
        return _failed(name, f"its shape is {actual.shape}, and the reference's is {expected.shape}")
    if actual.dtype != expected.dtype:
        return _failed(name, f"its type is {actual.dtype}, and the reference's is {expected.dtype}")
    if np.array_equal(actual, expected):
        return Comparison(name=name, agrees=True, error=0.0)
    actual, expected = np.atleast_1d(actual, expected)
    wrong = differing(actual, expected, precision)
    with np.errstate(all="ignore"):
        difference = np.abs(actual.astype(np.float64) - expected.astype(np.float64))
    error = float(difference.max(initial=0, where=wrong | np.isfinite(difference)))
    return _verdict(name, actual, expected, wrong, error if np.isfinite(error) else None)


def comparable(output: Any) -> NDArray[Any]:
    """Give numbers for what only ONNX Runtime returns: text, and sequences of tensors or of maps."""
    if not isinstance(output, list) and np.asarray(output).dtype != object:
        return np.asarray(output)
    items = output if isinstance(output, list) else list(np.ravel(output))
    if all(isinstance(item, str) for item in items):
        return np.array([zlib.crc32(item.encode()) for item in items], np.int64).reshape(np.shape(output))
    if all(isinstance(item, dict) for item in items):
        return np.array([[item[key] for key in sorted(item)] for item in items], np.float32)
    return np.concatenate([comparable(item).ravel() for item in items])


def differing(
    actual: NDArray[Any], expected: NDArray[Any], precision: str | None = None
) -> NDArray[np.bool_]:
    """Mark the values that `compare` refuses. One mark stands for all where the shapes or types differ."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.asarray(True)
    if expected.dtype.name not in TOLERANCES or not expected.size:
        return np.asarray(actual != expected)
    tolerance = max(TOLERANCES[expected.dtype.name], TOLERANCES.get(precision or "", 0.0))
    shape, working_type = expected.shape, np.float64 if expected.dtype == np.float64 else np.float32
    actual = np.atleast_1d(actual).astype(working_type, copy=False)
    expected = np.atleast_1d(expected).astype(working_type, copy=False)
    finite = np.isfinite(actual) & np.isfinite(expected)
    unequal = ~finite & (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    if not finite.all():
        actual, expected = np.where(finite, actual, 0), np.where(finite, expected, 0)
    magnitude = np.abs(expected)
    with np.errstate(over="ignore"):
        far = np.abs(actual - expected) > tolerance * np.maximum(magnitude, _local_scale(magnitude))
    return np.asarray(unequal | far).reshape(shape)


def scaled_errors(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[Any]:
    """Return each difference as a share of the scale that `compare` gives its value. Integers have none."""
    finite = np.isfinite(actual) & np.isfinite(expected)
    actual, expected = (
        np.atleast_1d(np.where(finite, each, each.dtype.type(0))) for each in (actual, expected)
    )
    return np.asarray(np.abs(actual.astype(np.float64) - expected.astype(np.float64)) / scales_of(expected))


def scales_of(expected: NDArray[Any]) -> NDArray[np.float64]:
    if expected.dtype.name not in TOLERANCES or not expected.size:
        return np.ones(expected.shape)
    magnitude = np.abs(np.nan_to_num(np.atleast_1d(expected).astype(np.float64), posinf=0, neginf=0))
    return np.asarray(np.maximum(magnitude, _local_scale(magnitude)))


def error_sizes(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[Any]:
    """Return the largest and the typical error, as shares of the scale."""
    errors = scaled_errors(actual, expected)
    return np.array([errors.max(), np.sqrt(np.square(errors).mean())])


def is_within_noise(actual: NDArray[Any], expected: NDArray[Any], noise: NDArray[Any]) -> bool:
    return bool(np.all(error_sizes(actual, expected) <= noise_limits(noise, actual.size)))


def noise_limits(noise: NDArray[Any], values: int) -> NDArray[Any]:
    """`noise` is the `error_sizes` of another rounding. The typical error of many values varies little."""
    return np.asarray(np.array([3, 1.5 + 3 / np.sqrt(values)]) * noise)


def _local_scale(magnitude: NDArray[Any]) -> NDArray[Any]:
    """Give each value the scale of the quietest slice that it lies in: its channel, row or column.

    Rounding errors follow the size of a value's neighbours rather than its own, which cancellation may
    have made tiny. One scale for the whole output would let large parts hide faults in small ones.
    """
    largest = float(magnitude.max())
    if largest > MASK_MAGNITUDE:
        magnitude = np.where(magnitude > MASK_MAGNITUDE, 0, magnitude)
        largest = float(magnitude.max())
    if largest == 0:
        # Nothing gives a scale, so allow what cancellation leaves of values near one.
        return np.asarray(1e-3, magnitude.dtype)
    squares = np.square(magnitude / largest)
    overall = np.sqrt(squares.mean(keepdims=True))
    scale = product = overall
    zeros = magnitude == 0
    # Exponentials and error functions are approximated to an absolute error, however small their result.
    floor = 1e-2 * min(1.0, 1 / largest)
    for axis, extent in enumerate(magnitude.shape):
        if extent == 1 or magnitude.size < SHORTEST_SLICE * extent:
            continue
        others = tuple(other for other in range(magnitude.ndim) if other != axis)
        slices = np.sqrt(squares.mean(axis=others, keepdims=True))
        # Where a ReLU has cut most of a slice away, what is left hides the scale of the sums behind it.
        cut = zeros.mean(axis=others, keepdims=True, dtype=np.float32) > 0.5
        if cut.any():
            slices = np.where(cut, np.maximum(slices, np.median(slices[slices > 0]) / 2), slices)
        scale = slices if scale.size == 1 else np.minimum(scale, slices)
        product = product * (slices / overall)
    # A slice that crosses large and small parts understates the large ones. The product doesn't.
    return np.asarray(np.clip(np.maximum(scale, product), floor, 1) * largest, magnitude.dtype)


def _verdict(
    name: str, actual: NDArray[Any], expected: NDArray[Any], wrong: NDArray[np.bool_], error: float | None
) -> Comparison:
    count = int(np.count_nonzero(wrong))
    if not count:
        return Comparison(name=name, agrees=True, error=error)
    first = tuple(int(index) for index in np.unravel_index(np.argmax(wrong), np.shape(wrong)))
    problem = (
        f"{count:,} of {expected.size:,} values differ; the first, at {list(first)}, "
        f"is {actual[first]!s} and should be {expected[first]!s}"
    )
    return Comparison(name=name, agrees=False, error=error, problem=problem)


def _failed(name: str, problem: str) -> Comparison:
    return Comparison(name=name, agrees=False, error=None, problem=problem)
