"""An exact evaluation: ONNX's reference evaluator in float64, mended where it loses digits even so."""

from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx.reference.op_run import OpRun

from tvmflow.compiler.check.references import Reference, borrowed, evaluator
from tvmflow.runtime.agreement import TOLERANCES

CONTRIB = "com.microsoft"
COORDINATES = {"GridSample": 1, "DeformConv": 2}
"""The operand of each. ONNX doesn't say what one that isn't finite samples, and the evaluator fails on it."""
FAR_OUTSIDE = 1e6


def exact_evaluator(path: Path) -> Reference:
    """It rounds only the outputs, and what a Cast asks for."""
    return evaluator(path, _in_float64, _operators)


def _operators(model: Any) -> list[Any]:
    """ONNX Runtime's own operators have no other definition. It runs them, so that the rest can be exact."""
    names = sorted({node.op_type for node in model.graph.node if node.domain == CONTRIB})
    return [
        GroupNormalization,
        MeanVarianceNormalization,
        *(borrowed(model, CONTRIB, name) for name in names if name != DynamicQuantizeMatMul.__name__),
        DynamicQuantizeMatMul,
    ]


class DynamicQuantizeMatMul(OpRun):
    """In ONNX Runtime, what a NaN does to the range depends on where it lies. Here it doesn't count."""

    op_domain = CONTRIB

    def _run(self, x: Any, weights: Any, scales: Any, zeros: Any = None, bias: Any = None) -> tuple[Any]:
        low, high = x[x < 0].min(initial=0), x[x > 0].max(initial=0)
        step = (high - low) / 255 or 1
        zero = np.nan_to_num(np.round(-low / step))
        levels = np.nan_to_num(np.round(x / step) + zero).clip(0, 255) - zero
        sums = levels @ (weights.astype(np.float64) - (0 if zeros is None else zeros))
        return (sums * (step * scales) + (0 if bias is None else bias),)


class GroupNormalization(OpRun):
    """ONNX's own definition takes the squared mean from the mean square, and in float32."""

    def _run(self, x: Any, scale: Any, bias: Any, **attributes: Any) -> tuple[NDArray[Any]]:
        groups = x.reshape(len(x), attributes["num_groups"], -1)
        centred = groups - groups.mean(-1, keepdims=True)
        normal = centred / np.sqrt(np.square(centred).mean(-1, keepdims=True) + attributes["epsilon"])
        return ((normal.reshape(len(x), len(scale), -1) * scale[:, None] + bias[:, None]).reshape(x.shape),)


class MeanVarianceNormalization(OpRun):
    """So does its definition of this one."""

    def _run(self, x: Any, **attributes: Any) -> tuple[NDArray[Any]]:
        axes = tuple(attributes["axes"])
        centred = x - x.mean(axes, keepdims=True)
        deviation = np.sqrt(np.square(centred).mean(axes, keepdims=True))
        return (centred / (deviation + (attributes.get("epsilon") or 1e-9)),)


def _in_float64(run: Callable[..., Any], operator: str) -> Callable[..., Any]:
    def widen(x: Any) -> Any:
        return x.astype(np.float64) if isinstance(x, np.ndarray) and x.dtype.name in TOLERANCES else x

    def widened(*operands: Any, **options: Any) -> Any:
        if operator.startswith("ReduceLogSum"):  # It takes neither integers nor scalars.
            x, *axes = operands
            (y,) = run(np.atleast_1d(x).astype(np.float64), *axes, **options)
            return [_saturated(y if x.ndim else y.reshape(()), widen(x).dtype)]
        if operator == "Trilu" and len(operands) > 1:  # numpy overflows on a diagonal that is far outside.
            reach = max(operands[0].shape)
            operands = (operands[0], np.clip(operands[1], -reach, reach))
        if at := COORDINATES.get(operator):
            finite = np.nan_to_num(
                widen(operands[at]), nan=-FAR_OUTSIDE, posinf=FAR_OUTSIDE, neginf=-FAR_OUTSIDE
            )
            operands = (*operands[:at], finite, *operands[at + 1 :])
        if operator == "ReduceMean" and operands[0].dtype.kind in "iu":
            return [_integer_mean(operands[0], lambda part: run(part, *operands[1:], **options)[0])]
        return run(*map(widen, operands), **options)

    return widened


def _saturated(y: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """As a float64, the largest 64-bit integer is just beyond its own type."""
    if dtype.kind not in "iu":
        return y.astype(dtype)
    most = np.array(np.iinfo(dtype).max, dtype)
    return np.where(y >= most, most, y.astype(dtype))


def _integer_mean(x: NDArray[Any], mean: Callable[[NDArray[Any]], NDArray[Any]]) -> NDArray[Any]:
    """The evaluator's own goes through floats. They do hold the sums of each half of the digits."""
    high, low = (
        mean(np.asarray(half, np.float64)) for half in (x.astype(object) // 2**32, x.astype(object) % 2**32)
    )
    count = x.size // high.size
    totals = (round(a * count) * 2**32 + round(b * count) for a, b in zip(high.flat, low.flat, strict=True))
    return np.array([int(Fraction(total, count)) for total in totals], x.dtype).reshape(high.shape)
