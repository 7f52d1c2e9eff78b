"""The largest models that tvmflow takes. Past these, a run would only end in a lack of memory or time."""

import math
from collections.abc import Sequence
from pathlib import Path

from tvmflow.errors import InputError

MAX_NODES = 200_000
MAX_TENSOR_ELEMENTS = 2**31 - 1
MAX_INPUT_ELEMENTS = 2**30
MAX_DATA_BYTES = 2**32
MAX_CONSTANT_BYTES = 2**31
CONSTANT_BYTES_A_WEIGHT = 64
"""Widening or dequantising a weight takes several steps, and each makes a copy."""


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(
            f"The model has more than {MAX_NODES:,} nodes, counting unrolled loops and recurrent layers. "
            "Tune it in parts, or with shorter sequences."
        )


def check_tensor_size(name: str, shape: Sequence[int]) -> None:
    if (elements := math.prod(shape)) > MAX_TENSOR_ELEMENTS:
        raise InputError(
            f"The tensor {name!r} would have {elements:,} elements ({shape_text(shape)}); the limit is "
            f"{MAX_TENSOR_ELEMENTS:,}. Use smaller inputs."
        )


def check_input_sizes(shapes: Sequence[Sequence[int]]) -> None:
    if (elements := sum(math.prod(shape) for shape in shapes)) > MAX_INPUT_ELEMENTS:
        raise InputError(
            f"The inputs would have {elements:,} elements; the limit is {MAX_INPUT_ELEMENTS:,}. "
            "Use smaller shapes."
        )


def check_data_size(path: Path, size: int) -> None:
    if size > MAX_DATA_BYTES:
        raise InputError(
            f"The arrays in the --data file {path} would unpack to {_gibibytes(size)}; the limit is "
            f"{_gibibytes(MAX_DATA_BYTES)}. Save only the inputs of one call."
        )


class ConstantBudget:
    """Counts the constants that are worked out ahead of time, each of which may be within the tensor limit.

    One that is dropped again still counts, so that the limit bounds time as well as memory.
    """

    def __init__(self, weights: int) -> None:
        """`weights` is the number of values that the model's file holds."""
        self._limit = MAX_CONSTANT_BYTES + CONSTANT_BYTES_A_WEIGHT * weights
        self._spent = 0

    def check(self, node: str, size: int) -> None:
        """Call before making a constant of so many bytes."""
        if self._spent + size > self._limit:
            where = f", at the node {node!r}" if node else ""
            raise InputError(
                "The constants that are worked out ahead of time pass this model's limit of "
                f"{_gibibytes(self._limit)}{where}. Use smaller shapes, or pass large constants as inputs."
            )

    def spend(self, node: str, size: int) -> None:
        self.check(node, size)
        self._spent += size


def _gibibytes(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB"


def shape_text(shape: Sequence[int | str]) -> str:
    return "x".join(map(str, shape)) or "a scalar"
