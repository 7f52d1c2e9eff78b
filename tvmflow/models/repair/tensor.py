"""Tensors of known shape, whose methods add nodes to a graph. Rewrites are written with them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from tvmflow.models.arrays import Array

if TYPE_CHECKING:
    from tvmflow.models.repair.node import Node


class Refusal(Exception):
    """Why a node can't be compiled, and the way out: a sentence that follows the node's name."""


class Misfit(Refusal):
    """The node's operands don't fit it, so no runtime could run it."""


class Builder(ABC):
    @abstractmethod
    def apply_all(self, operator: str, count: int, *inputs: "Operand", **attributes: Any) -> list["Tensor"]:
        """Apply an operator with `count` results. It is folded or rewritten like any node of the model."""

    @abstractmethod
    def only_if(self, condition: "Tensor") -> AbstractContextManager[None]:
        """The nodes added meanwhile are computed anyway, but refuse no input unless the condition holds."""

    @abstractmethod
    def check_room(self, size: int) -> None:
        """Call before making a constant of so many bytes, if it may be far larger than its operands."""

    def apply(self, operator: str, *inputs: "Operand", **attributes: Any) -> "Tensor":
        return self.apply_all(operator, 1, *inputs, **attributes)[0]

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> "Tensor":
        array = np.asarray(values, dtype)
        return Tensor(self, array.shape, array.dtype, array)

    def stored(self, proto: onnx.TensorProto) -> "Tensor":
        return Tensor(self, tuple(proto.dims), helper.tensor_dtype_to_np_dtype(proto.data_type), proto)


@dataclass(eq=False, repr=False)
class Tensor:
    builder: Builder
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    data: Array | onnx.TensorProto | None = None
    """A constant's values. Weights stay as they were read until a rewrite looks at them."""
    producer: "Node | None" = None
    quantised: "Quantised | None" = None
    """What it was dequantised from."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def values(self) -> Array:
        assert self.data is not None
        return numpy_helper.to_array(self.data) if isinstance(self.data, onnx.TensorProto) else self.data

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise Misfit(f"names axis {axis} of a tensor with {self.rank} axes. Export the model again.")
        return axis % self.rank

    def like(self, other: "Tensor | ArrayLike") -> "Tensor":
        """Numbers become constants of this tensor's type."""
        return other if isinstance(other, Tensor) else self.builder.constant(other, self.dtype)

    def op(self, operator: str, *others: "Operand", **attributes: Any) -> "Tensor":
        return self.builder.apply(operator, self, *others, **attributes)

    def __add__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.op("Add", self.like(other))

    def __sub__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.op("Sub", self.like(other))

    def __mul__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.op("Mul", self.like(other))

    def __truediv__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.op("Div", self.like(other))

    def __matmul__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.op("MatMul", self.like(other))

    def __lt__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.op("Less", self.like(other))

    def __gt__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.op("Greater", self.like(other))

    def __and__(self, other: "Tensor") -> "Tensor":
        return self.op("And", other)

    def __or__(self, other: "Tensor") -> "Tensor":
        return self.op("Or", other)

    def __neg__(self) -> "Tensor":
        return self.op("Neg")

    def equals(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.op("Equal", self.like(other))

    def where(self, condition: "Tensor | Array", otherwise: "Tensor | ArrayLike") -> "Tensor":
        """These values where the condition holds."""
        return self.builder.apply("Where", condition, self, self.like(otherwise))

    def replace(self, condition: "Tensor | Array", instead: "Tensor | ArrayLike") -> "Tensor":
        return self.like(instead).where(condition, self)

    def clip(self, low: float, high: float) -> "Tensor":
        return self.op("Clip", self.like(low), self.like(high))

    def cast(self, dtype: DTypeLike) -> "Tensor":
        target = np.dtype(dtype)
        return self if target == self.dtype else self.op("Cast", to=helper.np_dtype_to_tensor_dtype(target))

    def reshape(self, *shape: int) -> "Tensor":
        return self if shape == self.shape else self.op("Reshape", shape, allowzero=int(0 in shape))

    def along(self, axis: int, rank: int) -> "Tensor":
        """Shape a vector to broadcast along one axis of a tensor of this rank."""
        return self.reshape(self.size, *[1] * (rank - axis - 1))

    def unsqueeze(self, axis: int) -> "Tensor":
        axis %= self.rank + 1
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def expand(self, shape: Sequence[int]) -> "Tensor":
        return self if tuple(shape) == self.shape else self.op("Expand", shape)

    def transpose(self, *order: int) -> "Tensor":
        return self if order == tuple(range(self.rank)) else self.op("Transpose", perm=list(order))

    @property
    def transposed(self) -> "Tensor":
        """With the last two axes swapped."""
        return self.transpose(*range(self.rank - 2), self.rank - 1, self.rank - 2) if self.rank > 1 else self

    def slice(self, axis: int, start: int, stop: int) -> "Tensor":
        return self if (start, stop) == (0, self.shape[axis]) else self.op("Slice", [start], [stop], [axis])

    def at(self, axis: int, index: int) -> "Tensor":
        """One slice, without its axis."""
        axis = self.axis(axis)
        return self.slice(axis, index, index + 1).reshape(*self.shape[:axis], *self.shape[axis + 1 :])

    def parts(self, axis: int, count: int) -> list["Tensor"]:
        size = self.shape[axis] // count
        return [self.slice(axis, index * size, (index + 1) * size) for index in range(count)]

    def take(self, axis: int, indices: "Tensor | Array") -> "Tensor":
        return self.op("Gather", indices, axis=axis)

    def pad(self, before: Sequence[int], after: Sequence[int], value: float = 0) -> "Tensor":
        """Pad the last axes. Negative amounts cut."""
        rest = [0] * (self.rank - len(before))
        return self.op("Pad", [*rest, *before, *rest, *after], self.like(value))

    def reduce(self, kind: str, axes: Iterable[int], keep: bool = True) -> "Tensor":
        chosen = list(axes)
        return self.op(f"Reduce{kind}", chosen, keepdims=int(keep)) if chosen else self


@dataclass(frozen=True)
class Quantised:
    """The scale and the zero point broadcast against the integers."""

    integers: Tensor
    scale: Tensor
    zero: Tensor

    def transposed(self, order: Sequence[int]) -> "Quantised":
        def turned(x: Tensor) -> Tensor:
            return x.reshape(*[1] * (len(order) - x.rank), *x.shape).transpose(*order) if x.rank else x

        return Quantised(*map(turned, (self.integers, self.scale, self.zero)))


Value = Tensor | tuple[Tensor, ...] | None
"""A tensor, a sequence of them, or an absent optional."""

Operand = Tensor | Array | Sequence[int] | None
"""Lists of integers are int64 constants."""


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0].op("Concat", *parts[1:], axis=axis)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([part.unsqueeze(axis) for part in parts], axis)
