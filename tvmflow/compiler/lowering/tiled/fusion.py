"""Decides which tensors are written to memory. The rest are computed inside the kernels that read them."""

import heapq
from collections import defaultdict
from dataclasses import dataclass

from tvmflow.compiler.lowering.tiled.nodes import DEQUANTISE, WIDEN, Anchor, Graph, Map, Node, Opaque

MAX_EPILOGUE = 16
MAX_FORMULA = 40
"""Of nodes in one inlined formula, counted as a tree. It keeps compile time linear in the graph."""


@dataclass(frozen=True)
class Fusion:
    anchor_of: dict[Node, Anchor]
    """For each tensor that ends an anchor's kernel."""
    inlined: set[Node]


def fuse(graph: Graph) -> Fusion:
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for source in dict.fromkeys(node.inputs):
            readers[source].append(node)
    position = {node: number for number, node in enumerate(graph.nodes)}
    outputs = set(graph.outputs)
    anchor_of: dict[Node, Anchor] = {}
    claimed: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node, Anchor):
            group = _epilogue(node, readers, position, outputs, claimed)
            claimed.update(group)
            anchor_of[group[-1]] = node
    inlined = claimed - anchor_of.keys()
    costs: dict[Node, _Cost] = {}
    for node in graph.nodes:
        if isinstance(node, Map) and node not in claimed and node not in outputs:
            cost = _cost(node, costs)
            # A tensor that several kernels read is stored while it is narrow.
            is_shared = any(_widens(reader) and len(readers[reader]) > 1 for reader in readers[node])
            if _worth_inlining(node, cost, readers[node]) and (cost.is_free or not is_shared):
                costs[node] = cost
    return Fusion(anchor_of, inlined | costs.keys())


def _widens(node: Node) -> bool:
    """That costs less than loading the wider values would."""
    return node.operator in (DEQUANTISE, WIDEN)


def _epilogue(
    anchor: Anchor,
    readers: dict[Node, list[Node]],
    position: dict[Node, int],
    outputs: set[Node],
    claimed: set[Node],
) -> list[Node]:
    """Return the anchor and the longest run of elementwise nodes after it that has a single result."""
    group: list[Node] = [anchor]
    size = {group[0]: 1}
    waiting: list[tuple[int, Node]] = []
    queued: set[Node] = set()
    length = 1
    while group[-1] not in outputs and len(group) <= MAX_EPILOGUE:
        for reader in set(readers[group[-1]]) - queued:
            queued.add(reader)
            heapq.heappush(waiting, (position[reader], reader))
        _, node = heapq.heappop(waiting)
        if not isinstance(node, Map) or node in claimed or not node.aligned >= size.keys() & node.inputs:
            break
        size[node] = 1 + sum(size.get(source, 0) for source in node.loads)
        if size[node] > 2 * MAX_FORMULA:
            break
        group.append(node)
        if not waiting and not _widens(node):
            length = len(group)
    return group[:length]


@dataclass(frozen=True)
class _Cost:
    size: int
    is_free: bool
    """Reading it costs no more than reading a stored tensor."""
    computes: bool


def _cost(node: Map, costs: dict[Node, _Cost]) -> _Cost:
    parts = [costs.get(source, _Cost(1, is_free=True, computes=False)) for source in node.loads]
    computes = node.computes and not _widens(node)
    return _Cost(
        size=1 + sum(part.size for part in parts),
        is_free=not (computes or node.branches) and all(part.is_free for part in parts),
        computes=computes or any(part.computes for part in parts),
    )


def _worth_inlining(node: Map, cost: _Cost, readers: list[Node]) -> bool:
    if cost.size > MAX_FORMULA or any(isinstance(reader, Opaque) for reader in readers):
        return False
    if cost.is_free:
        return True
    reader = readers[0]
    repeats = isinstance(reader, Map) and not reader.branches and reader.size > node.size
    return len(readers) == 1 and not (cost.computes and repeats)
