"""Which layout each convolution and pool takes. Some leave the graph's own, where that would waste time."""

import math

from tvmflow.compiler.lowering.tiled.contiguity import contiguous_axis
from tvmflow.compiler.lowering.tiled.kernel import Context
from tvmflow.compiler.lowering.tiled.nodes import Anchor, Constant
from tvmflow.compiler.lowering.tiled.storage import Storage

CHANNEL = 1
NARROWEST = 6
LEAST_FILLED = 0.7
"""Of the lanes of the vectors along an image's width."""
TURNING = 2
"""Turning one value takes as long as so many multiply-adds of vectors."""


def storage_of(anchor: Anchor, context: Context) -> Storage:
    return _storage(anchor, context, context.layout == "channels_first" or _prefers_width(anchor, context))


def other_storage(anchor: Anchor, context: Context) -> Storage:
    return _storage(anchor, context, is_channels_last(anchor, context))


def cost_of_other(anchor: Anchor, context: Context) -> float:
    """Estimate a convolution's time in its other layout, as a share of that in its own."""
    if not anchor.operator.startswith("conv") or context.layout == "channels_first":
        return math.inf
    (data, weights), unit, was_last = anchor.inputs, context.unit, is_channels_last(anchor, context)
    if not isinstance(weights, Constant) or (was_last and _groups(anchor) > 1):
        return math.inf
    if was_last and (anchor.shape[-1] < NARROWEST or anchor.attributes["strides"][-1] > 1):
        return math.inf
    steps, lies = weights.size // anchor.shape[CHANNEL], contiguous_axis(data, context)

    def cost(storage: Storage) -> float:
        vectors = math.prod(storage.shape[:-1]) * math.ceil(storage.shape[-1] / unit.lanes)
        return steps * vectors + TURNING * data.size * (lies != storage.order[-1] and lies == CHANNEL)

    own, other = cost(storage_of(anchor, context)), cost(other_storage(anchor, context))
    # With its lanes as full, a layer has nothing to gain from the trip.
    return (other + TURNING * anchor.size) / own if other < own else math.inf


def _storage(anchor: Anchor, context: Context, along_width: bool) -> Storage:
    """The last axis fills vectors, and the one before it the rows of a register tile."""
    last, width = [CHANNEL], len(anchor.shape) - 1
    if along_width:
        # Rows share what they load: the same inputs for other filters, or else the lines of one channel.
        last = [width] if _outputs_a_group(anchor) == 1 and _groups(anchor) > 1 else [CHANNEL, width]
    return Storage.ending_in(anchor.shape, last, context.unit)


def is_channels_last(anchor: Anchor, context: Context) -> bool:
    return storage_of(anchor, context).order[-1] == CHANNEL


def _prefers_width(anchor: Anchor, context: Context) -> bool:
    (data, *weights), unit, width = anchor.inputs, context.unit, anchor.shape[-1]
    if width < NARROWEST or width < LEAST_FILLED * unit.padded(width):
        return False
    is_grouped, outputs = _groups(anchor) > 1, _outputs_a_group(anchor)
    if is_grouped and outputs > 1 and outputs % unit.lanes and math.prod(weights[0].shape[2:]) == 1:
        return True  # Vectors of channels would straddle groups, and no window repays sorting that out.
    has_wide_groups = outputs % unit.lanes == 0 and outputs > unit.lanes
    # Turning the input would take as long as the little arithmetic on it.
    is_light = (is_grouped and not has_wide_groups) or 2 * outputs <= unit.lanes
    return is_light and contiguous_axis(data, context) == len(data.shape) - 1


def _groups(anchor: Anchor) -> int:
    """A pool has one for each channel."""
    return int(anchor.attributes.get("groups", anchor.shape[CHANNEL]))


def _outputs_a_group(anchor: Anchor) -> int:
    return anchor.shape[CHANNEL] // _groups(anchor)
