"""Converters that take the place of TVM's own, where those look shapes up at run time or waste kernels."""

from collections.abc import Callable
from typing import Any

from tvm import relax

from tvmflow.native.graph.constants import array_of

Converter = Callable[[Any, dict[str, Any]], relax.Expr]
"""From a node's operands, with None for those left out, and its attributes."""


def _gather(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    data, indices = inputs
    axis = attributes.get("axis", 0) % data.ty.ndim
    extent = int(data.ty.shape.values[axis])
    if (known := array_of(indices)) is not None:
        return relax.op.take(data, relax.const(known % extent, known.dtype.name), axis, mode="clip")
    dtype = str(indices.ty.dtype)
    from_start = relax.op.where(
        indices < relax.const(0, dtype), indices + relax.const(extent, dtype), indices
    )
    # The model flags a bad index, which meanwhile must not read outside the tensor.
    return relax.op.take(data, from_start, axis, mode="clip")


def _scatter_rows(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    """A prepared model has brought the indices into range."""
    reduction = attributes.get("reduction", b"none").decode()
    return relax.op.scatter_nd(*inputs, "update" if reduction == "none" else reduction)


def _clip(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    result = inputs[0]
    for bound, limit in ((inputs[1], relax.op.maximum), (inputs[2], relax.op.minimum)):
        if bound is not None:
            result = limit(result, bound)
    return result


def _of_two(operator: Callable[..., relax.Expr]) -> Converter:
    return lambda inputs, _: operator(*inputs)


CONVERTERS: dict[str, Converter] = {
    "Clip": _clip,
    "Gather": _gather,
    "Max": _of_two(relax.op.maximum),
    "Min": _of_two(relax.op.minimum),
    "ScatterND": _scatter_rows,
}
"""For prepared models only: they rely on the plain forms that the repairs leave."""
