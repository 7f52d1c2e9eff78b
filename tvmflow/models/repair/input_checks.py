"""The indices and divisors that ONNX Runtime refuses. No kernel can raise, so the model flags them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.tensor import Misfit, Tensor, Value, concat


class Range(NamedTuple):
    operand: int
    low: int | tuple[int, ...]
    high: int | tuple[int, ...]
    """Both ends are allowed. A tuple has a bound for each place on the operand's last axis."""

    @classmethod
    def from_either_end(cls, extent: int) -> "Range":
        return cls(1, -extent, extent - 1)


def _ranges(node: Node, results: Sequence[Value]) -> Iterator[Range]:
    match node.operator:
        case "Gather" | "GatherElements" | "ScatterElements":
            yield Range.from_either_end(node.x.shape[node["axis"]])
        case "GatherND" | "ScatterND":
            extents = node.x.shape[node.get("batch_dims", 0) :][: node.tensor(1).shape[-1]]
            yield Range(1, tuple(-extent for extent in extents), tuple(extent - 1 for extent in extents))
        case "SequenceAt" if isinstance(items := node.inputs[0], tuple):
            yield Range.from_either_end(len(items))
        case "MaxUnpool" if isinstance(result := results[0], Tensor):
            yield Range(1, 0, result.size - 1)
        case "TopK":
            yield Range(1, 0, node.x.shape[node["axis"]])
        case "RoiAlign":
            yield Range(2, 0, node.x.shape[0] - 1)
        case "ReverseSequence":
            yield Range(1, 0, node.x.shape[node["time_axis"]])
        case "LSTM" | "GRU" | "RNN":
            yield Range(4, 0, node.x.shape[node.get("layout", 0)])
        case "RotaryEmbedding":
            yield Range(3, 0, node.tensor(1).shape[0] - 1)
        case "Attention":
            yield Range(6, 0, node.tensor(1).shape[-2])
        case "TensorScatter":
            room = node.x.shape[node["axis"]] - node.tensor(1).shape[node["axis"]]
            yield Range(2, 0, room if node["mode"] == "linear" else np.iinfo(np.int64).max)
        case "com.microsoft.RotaryEmbedding":
            later = node.x.shape[-2] - 1 if node.tensor(1).rank < 2 else 0
            yield Range(1, 0, node.tensor(2).shape[0] - 1 - later)
        case "com.microsoft.GroupQueryAttention":
            total, length = int(node.constant(6).item()), node.x.shape[1]
            yield Range(5, 0 if total == length else length - 1, total - 1)
        case "ai.onnx.ml.ArrayFeatureExtractor":
            yield Range(1, 0, node.x.shape[-1] - 1)
        case "com.microsoft.EmbedLayerNormalization":
            for operand, table in ((0, 2), (1, 4), (8, 3)):
                if (rows := node.optional(table)) is not None:
                    yield Range(operand, 0, rows.shape[0] - 1)


class InputChecks:
    """Only the model's own nodes are checked. What a rewrite makes is valid by design."""

    def __init__(self) -> None:
        self._conditions: list[Tensor] = []
        self._flags: dict[str, list[Tensor]] = {}
        self._checked: set[tuple[object, ...]] = set()

    @contextmanager
    def only_if(self, condition: Tensor) -> Iterator[None]:
        outer = self._conditions
        self._conditions = outer if condition.is_constant else [*outer, condition.reshape()]
        try:
            yield
        finally:
            self._conditions = outer

    def add(self, node: Node, results: Sequence[Value], subject: str) -> None:
        for operand, low, high in _ranges(node, results):
            if (indices := node.optional(operand)) is not None and self._is_new(indices, low, high):
                wide, allowed = indices.cast(np.int64), f"from {low} to {high}"
                self._flag(
                    (wide < low) | (wide > high),
                    f"{subject} got an index that is out of range: each must be {allowed}.",
                    f"has an index that isn't {allowed}. Use smaller inputs, or export it again.",
                )
        divides = node.operator in ("Div", "Mod") and node.x.is_integer and node.x.size
        if divides and self._is_new(divisors := node.tensor(1)):
            self._flag(
                divisors.equals(0),
                f"{subject} got a divisor of 0, and its operands are integers.",
                "divides integers by 0. Export the model again.",
            )

    def _is_new(self, operand: Tensor, *limits: object) -> bool:
        key = (operand, limits, *self._conditions)
        is_new = operand.size > 0 and key not in self._checked
        self._checked.add(key)
        return is_new

    def _flag(self, wrong: Tensor, message: str, refusal: str) -> None:
        if wrong.is_constant and not wrong.values.any():
            return
        if wrong.is_constant and not self._conditions:
            raise Misfit(refusal)
        for condition in self._conditions:
            wrong = wrong & condition
        self._flags.setdefault(message, []).append(wrong.reshape(wrong.size).cast(np.int32))

    def flags(self) -> dict[str, Tensor]:
        """Return each error's message, with a vector of one value that is 1 where it applies."""
        return {message: concat(parts, 0).reduce("Max", [0]) for message, parts in self._flags.items()}
