"""Shortcuts for values that were just dequantised."""

from collections.abc import Callable

import numpy as np
from tvm import tirx

from tvmflow.compiler.expressions import nodes_in
from tvmflow.compiler.lowering.legalise.scalars import ROUNDER, float32, hidden
from tvmflow.compiler.lowering.tiled.nodes import DEQUANTISE, QUANTISE, Constant, Node


def is_round_trip(node: Node) -> bool:
    return node.operator == DEQUANTISE and node.inputs[0].operator == QUANTISE


def without_bytes(node: Node, byte: tirx.Expr, number: Callable[[Node], tirx.Expr]) -> tirx.Expr:
    """Dequantise the formula `byte` from the float that it rounds. That is exact, and three steps less."""
    quantised, zero, scale = node.inputs
    totals = nodes_in(byte, tirx.Add, order="pre")
    rounded = next(
        total for total in totals if isinstance(total.b, tirx.FloatImm) and total.b.value == ROUNDER
    )
    first_zero = next(source for source in quantised.inputs if source.dtype == quantised.dtype)
    shift = number(zero).astype("float32") - number(first_zero).astype("float32")
    return (hidden(rounded) - hidden(shift + float32(ROUNDER))) * number(scale)


def has_no_nan(node: Node) -> bool:
    scale = node.inputs[-1] if node.operator == DEQUANTISE else None
    return isinstance(scale, Constant) and bool(np.isfinite(scale.values).all())
