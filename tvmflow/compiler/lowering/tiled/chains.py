"""Kernels in which a convolution hands its result to a second step: a light reader, or a change of layout."""

from collections.abc import Callable
from dataclasses import replace

from tvmflow.compiler.lowering.tiled.kernel import Core, Kernel
from tvmflow.compiler.lowering.tiled.layouts import other_storage, storage_of
from tvmflow.compiler.lowering.tiled.nodes import Anchor, Node
from tvmflow.compiler.lowering.tiled.storage import Storage
from tvmflow.compiler.lowering.tiled.windows import convolution
from tvmflow.compiler.schedules.chain import HANDOVER


def in_other_layout(kernel: Kernel, anchor: Anchor) -> Core:
    """The result lies as it always does, so the kernels that read it needn't know."""
    core = convolution(kernel, anchor, other_storage(anchor, kernel.context))
    return replace(core, turned_into=storage_of(anchor, kernel.context))


def in_plain_order(kernel: Kernel, anchor: Anchor) -> Core:
    """For a result that the model returns, which would otherwise be turned by a kernel of its own."""
    return replace(convolution(kernel, anchor), turned_into=Storage.plain(anchor.shape))


def after_convolution(
    reader: Callable[[Kernel, Anchor], Core], result: Node, first: Anchor, kernel: Kernel, anchor: Anchor
) -> Core:
    """`first` and its epilogue give `result`, which only `anchor` reads."""
    produced = convolution(kernel, first)
    kernel.nest(result, produced.storage, (first, produced), HANDOVER)
    core = reader(kernel, anchor)
    return replace(core, flop=produced.flop + core.flop)
