"""The nodes that a graph's outputs need, in an order in which they can run."""

from collections.abc import Iterable, Sequence

import onnx

from tvmflow.cuts.steps import names_read
from tvmflow.errors import InputError


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """Also return the names that are read. Nodes that were in order keep it."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    read = set(outputs)
    parents: dict[int, list[int]] = {}
    waiting = [producer[name] for name in read if name in producer]
    while waiting:
        if (index := waiting.pop()) not in parents:
            names = list(names_read(nodes[index]))
            read.update(names)
            inner = set(names) - set(
                nodes[index].input
            )  # A body may reuse the name of its own node's result.
            parents[index] = [
                producer[n] for n in names if n in producer and (n not in inner or producer[n] != index)
            ]
            waiting += parents[index]

    ordered: dict[int, None] = {}
    for root in sorted(parents):
        path = {root: iter(parents[root])}
        while path:
            index = next(reversed(path))
            parent = next((each for each in path[index] if each not in ordered), None)
            if parent is None:
                del path[index]
                ordered[index] = None
            elif parent in path:
                raise InputError(
                    f"The model's graph has a cycle through {nodes[parent].name!r}. Export it again."
                )
            else:
                path[parent] = iter(parents[parent])
    return [nodes[index] for index in ordered], read - {""}
