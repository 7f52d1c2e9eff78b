"""The operators that get a kernel of tvmflow's own, and the ways to compute each."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvmflow.compiler.lowering.tiled import (
    chains,
    layouts,
    matmul,
    pointwise,
    reductions,
    small_weights,
    windows,
    winograd,
    words,
)
from tvmflow.compiler.lowering.tiled.attention import attention
from tvmflow.compiler.lowering.tiled.kernel import Context, Core, Kernel
from tvmflow.compiler.lowering.tiled.nodes import SMALL_WEIGHTS, Anchor, Constant, Node
from tvmflow.domain.instructions import FLOAT32, Instruction, instructions_for

Algorithm = Callable[[Kernel, Anchor], Core]

DIRECT = "direct"
WORTH_A_TRIAL = 1.25
"""An algorithm becomes a variant unless its estimated time is this many times the direct one's."""


@dataclass(frozen=True)
class _Operator:
    attributes: tuple[str, ...]
    """Those of its Relax attributes that its kernel depends on."""
    direct: Algorithm


_WINDOW = ("strides", "padding", "dilation")
_CONVOLUTION = _Operator(
    (*_WINDOW, "groups", "data_layout", "kernel_layout", "out_layout"), windows.convolution
)
_POOL = _Operator((*_WINDOW, "pool_size", "count_include_pad", "layout", "out_layout"), windows.pool)

ANCHORS = {
    **{f"conv{rank}d": _CONVOLUTION for rank in (1, 2, 3)},
    **{f"{kind}_pool{rank}d": _POOL for rank in (1, 2, 3) for kind in ("max", "avg")},
    **dict.fromkeys(("sum", "mean", "max", "min"), _Operator(("axis", "keepdims"), reductions.reduction)),
    "matmul": _Operator((), matmul.matmul),
    SMALL_WEIGHTS: _Operator((), small_weights.product),
    "softmax": _Operator(("axis",), reductions.softmax),
    "log_softmax": _Operator(("axis",), reductions.log_softmax),
    "layer_norm": _Operator(("axes", "epsilon", "center", "scale"), reductions.layer_norm),
}


def supports(anchor: Anchor) -> bool:
    """Say whether this use of the operator is one that its kernel covers."""
    tensors = (anchor, *anchor.inputs)
    dtypes = [node.dtype for node in tensors]
    is_of_bytes = dtypes == ["int32", "uint8", "int8"] and has_words(anchor)
    if (set(dtypes) != {"float32"} and not is_of_bytes) or any(node.size == 0 for node in tensors):
        return False
    spatial = "DHW"[5 - len(anchor.shape) :]
    for name, value in anchor.attributes.items():
        if name.endswith("layout") and value != ("OI" if name == "kernel_layout" else "NC") + spatial:
            return False
    least_rank = 2 if anchor.operator == "matmul" else 1
    return (
        all(len(node.shape) >= least_rank for node in anchor.inputs) and anchor.attributes.get("axis") != ()
    )


def has_words(anchor: Anchor) -> bool:
    """Say whether this is a product whose weights can be packed for any instruction."""
    is_dense = anchor.attributes.get("groups") == 1 or (
        anchor.operator == "matmul" and len(anchor.inputs[1].shape) == 2
    )
    return is_dense and isinstance(anchor.inputs[1], Constant)


def algorithms(anchor: Anchor, context: Context) -> dict[str, Algorithm]:
    """Return the anchor's variants by name, likeliest first. All leave their result in the same storage."""
    if anchor.precision != "float32":
        way = words.product if has_words(anchor) else _of_computed_operands
        is_small = anchor.precision == "int8" and words.has_small_pairs(anchor)
        return {
            each.name: functools.partial(way, each)
            for each in instructions_for(anchor.precision, context.features, has_small_pairs=is_small)
            if words.suits(each, anchor, context.unit)
        }
    if anchor.operator == SMALL_WEIGHTS:
        return small_weights.algorithms(anchor, context.unit.lanes)
    direct = pointwise.pointwise if pointwise.applies(anchor, context) else ANCHORS[anchor.operator].direct
    ways: list[tuple[float, str, Algorithm]] = [(1.0, DIRECT, direct)]
    for tile, cost in winograd.relative_costs(anchor, context).items():
        if cost < WORTH_A_TRIAL:
            ways.append((cost, f"winograd{tile}", functools.partial(winograd.winograd, tile)))
    if (cost := layouts.cost_of_other(anchor, context)) < WORTH_A_TRIAL:
        name = "along_width" if layouts.is_channels_last(anchor, context) else "along_channels"
        ways.append((cost, name, chains.in_other_layout))
    return {name: way for _, name, way in sorted(ways, key=lambda way: way[0])}


def attention_algorithms(
    earlier: Sequence[tuple[Node, Anchor]], mixing: Anchor, context: Context
) -> dict[str, Algorithm]:
    """A strip of queries is too thin for a matrix unit."""
    return {
        DIRECT if each is FLOAT32 else each.name: functools.partial(attention, earlier, each)
        for each in instructions_for(mixing.precision, context.features)
        if not each.uses_tiles
    }


def _of_computed_operands(instruction: Instruction, kernel: Kernel, anchor: Anchor) -> Core:
    return matmul.matmul(kernel, anchor, instruction=instruction)
