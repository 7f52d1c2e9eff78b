"""Attention as one kernel: a product, the softmax of each of its rows, and their product with the values."""

from collections.abc import Sequence
from dataclasses import replace

from tvmflow.compiler.lowering.tiled.kernel import Core, Kernel
from tvmflow.compiler.lowering.tiled.matmul import matmul
from tvmflow.compiler.lowering.tiled.nodes import Anchor, Node
from tvmflow.compiler.lowering.tiled.reductions import softmax
from tvmflow.compiler.lowering.tiled.storage import Storage, with_spare_rows
from tvmflow.compiler.schedules.attention import PROBABILITIES, SCORES
from tvmflow.domain.instructions import Instruction


def attention(
    earlier: Sequence[tuple[Node, Anchor]], instruction: Instruction, kernel: Kernel, mixing: Anchor
) -> Core:
    """`earlier` has the scores and the probabilities, each with its anchor.

    Every stage has the same spare rows, so that whole tiles of rows can go through all of them.
    """
    (scores, scoring), (probabilities, normalising) = earlier
    pair = 2 * kernel.unit.lanes  # An odd number of vectors would allow only narrow tiles.
    columns = -(-scores.shape[-1] // pair) * pair

    def staged(node: Node) -> Storage:
        return Storage.plain(with_spare_rows((*node.shape[:-1], columns)))

    product = matmul(kernel, scoring, Storage.plain((*scores.shape[:-1], columns)), instruction)
    product = replace(product, view=None)
    kernel.nest(scores, staged(scores), (scoring, product), SCORES)
    shares = softmax(kernel, normalising, staged(probabilities))
    kernel.nest(probabilities, staged(probabilities), (normalising, shares), PROBABILITIES)
    storage = Storage.ending_in(mixing.shape, [len(mixing.shape) - 1], kernel.unit)
    mixed = matmul(kernel, mixing, storage, instruction)
    return replace(mixed, flop=product.flop + shares.flop + mixed.flop)
