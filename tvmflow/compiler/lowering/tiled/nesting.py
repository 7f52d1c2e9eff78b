"""Joins kernels that work on the same rows, so that a row goes through all of them while it is in the cache.

A normalisation that is written out, as reductions and arithmetic, becomes one kernel. So does attention,
and so does a light 1x1 convolution of a large image with the depthwise convolution or pool that follows it.
"""

import heapq
from collections import defaultdict

from tvmflow.compiler.lowering.tiled.fusion import Fusion
from tvmflow.compiler.lowering.tiled.nodes import NARROW, Anchor, Constant, Graph, Map, Node

MOST_NESTED = 6
LEAST_ATTENDED = 16
"""Of the queries, the keys and the values' columns. Fewer leave register tiles half empty."""
LARGE_IMAGE = 2**18
"""So many values don't stay in a core's cache. It is the same for every target, and so are the tasks."""
MOST_LIGHT_STEPS = 32
"""With more steps in each sum, the trip to memory is a small part of a convolution's time."""

Nests = dict[Node, tuple[Node, ...]]
"""For a kernel's result, the tensors that its earlier stages write and no other kernel reads, in order."""


def nest(graph: Graph, fusion: Fusion) -> Nests:
    kernels = _Kernels(graph, fusion)
    nests: Nests = {}
    taken: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in fusion.inlined or node in taken:
            continue
        if members := kernels.attention(node) or kernels.chain(node) or kernels.normalisation(node):
            nests[node] = members
            taken.update(members)
    return nests


def is_light(anchor: Anchor) -> bool:
    """Say whether this is a convolution whose time goes largely into writing its result."""
    if anchor.attributes.get("groups") != 1 or anchor.precision != "float32" or anchor.size < LARGE_IMAGE:
        return False
    weights = anchor.inputs[1]
    return isinstance(weights, Constant) and weights.size <= MOST_LIGHT_STEPS * anchor.shape[1]


def _has_packed_words(anchor: Anchor) -> bool:
    return anchor.precision != "float32" and isinstance(anchor.inputs[1], Constant)


class _Kernels:
    """The graph of the tensors that are stored."""

    def __init__(self, graph: Graph, fusion: Fusion) -> None:
        self._anchor_of, self._inlined = fusion.anchor_of, fusion.inlined
        self._position = {node: number for number, node in enumerate(graph.nodes)}
        self._sources: dict[Node, set[Node]] = {}
        self._readers: dict[Node, set[Node | None]] = defaultdict(set)
        """None stands for the model's caller."""
        self._uses: dict[Node, int] = defaultdict(int)
        for node in graph.nodes:
            self._sources[node] = set()
            for source in node.inputs:
                self._sources[node] |= self._sources[source] if source in fusion.inlined else {source}
                self._uses[source] += 1
            for source in () if node in fusion.inlined else self._sources[node]:
                self._readers[source].add(node)
        for node in graph.outputs:
            self._readers[node].add(None)

    def attention(self, result: Node) -> tuple[Node, ...]:
        """Return the scores and their softmax, if these are multiplied with values to give `result`."""
        mixing = self._anchor_of.get(result)
        if mixing is None or mixing.operator != "matmul" or _has_packed_words(mixing):
            return ()
        if not (probabilities := self._behind(mixing.inputs[0], "softmax", computes=False)):
            return ()
        softmax, rank = self._anchor_of[probabilities], len(probabilities.shape)
        if not (scores := self._behind(softmax.inputs[0], "matmul", computes=True)):
            return ()
        fits = (
            softmax.attributes["axis"] % rank == rank - 1
            and self._anchor_of[scores].precision == mixing.precision
            and mixing.inputs[0].shape[:-1] == mixing.shape[:-1]
            and min(*scores.shape[-2:], mixing.shape[-1]) >= LEAST_ATTENDED
        )
        return (scores, probabilities) if fits else ()

    def chain(self, result: Node) -> tuple[Node, ...]:
        """Return a light 1x1 convolution's result, if only this pool or depthwise convolution reads it."""
        reader = self._anchor_of.get(result)
        if reader is None or "strides" not in reader.attributes or reader.precision != "float32":
            return ()
        data, *weights = reader.inputs
        is_depthwise = all(
            isinstance(each, Constant) and each.shape[:2] == (data.shape[1], 1) for each in weights
        )
        is_own = self._uses[data] == 1 and None not in self._readers[data]
        first = self._anchor_of.get(data)
        if not (is_depthwise and is_own and len(data.shape) == 4 and first and is_light(first)):
            return ()
        return (data,) if set(first.inputs[1].shape[2:]) == {1} else ()

    def _behind(self, node: Node, operator: str, *, computes: bool) -> Node | None:
        """Find the result of such an anchor that only `node` reads, and only row for row."""

        def is_wanted(stored: Node) -> bool:
            anchor = self._anchor_of.get(stored)
            return anchor is not None and anchor.operator == operator and not _has_packed_words(anchor)

        while self._uses[node] == 1 and None not in self._readers[node]:
            if node not in self._inlined:
                return node if is_wanted(node) else None
            assert isinstance(node, Map)
            only_batch_changes = node.operator == "reshape" and node.inputs[0].shape[-2:] == node.shape[-2:]
            paths = [
                source
                for source in (node.inputs if only_batch_changes else node.aligned)
                if any(map(is_wanted, self._sources[source] if source in self._inlined else [source]))
            ]
            if (
                len(paths) != 1
                or node.branches
                or (node.computes and not computes and node.operator != NARROW)
            ):
                break
            (node,) = paths
        return None

    def normalisation(self, result: Node) -> tuple[Node, ...]:
        """Return the statistics that only `result` needs, and the tensors that they are taken of."""
        if not isinstance(result, Map) or result in self._anchor_of:
            return ()
        group: dict[Node, None] = {result: None}
        statistics: dict[Node, None] = {}
        waiting: list[tuple[int, Node]] = []
        newest: Node | None = result
        while len(group) <= MOST_NESTED:
            for source in self._sources[newest] if newest else ():
                if source in self._position and (entry := (-self._position[source], source)) not in waiting:
                    heapq.heappush(waiting, entry)
            if not waiting:
                break
            # The latest first, so that all of a tensor's readers have been decided.
            _, node = heapq.heappop(waiting)
            is_statistic = self._is_statistic(node, result, next(iter(statistics), node))
            is_plain = isinstance(node, Map) and node not in self._anchor_of and node.shape == result.shape
            is_measured = is_plain and not self._readers[node].isdisjoint(statistics)
            newest = node if (is_statistic or is_measured) and self._readers[node] <= group.keys() else None
            if newest:
                group[node] = None
                statistics |= {node: None} if is_statistic else {}
        return tuple(reversed(group))[:-1]

    def _is_statistic(self, node: Node, result: Node, like: Node) -> bool:
        anchor = self._anchor_of.get(node)
        return (
            anchor is not None
            and bool(anchor.attributes.get("keepdims"))
            and anchor.inputs[0].shape == result.shape
            and node.shape == like.shape
        )
