"""Along which axis a tensor is cheapest to read, through whatever is inlined into it."""

import math

import tvm
from tvm import tirx

from tvmflow.native.expressions import index, loads_in, substitute, variables_in
from tvmflow.native.graph.tiled.kernel import Context, Kernel
from tvmflow.native.graph.tiled.nodes import Map, Node


def contiguous_axis(node: Node, context: Context) -> int:
    """Return the axis whose neighbours lie side by side in the largest stored tensor behind a node."""
    last = len(node.shape) - 1
    if node in context.storages:
        return context.storages[node].order[-1]
    if not isinstance(node, Map):
        return last
    axes = [tirx.Var(f"axis{number}", "int64") for number in range(last + 1)]
    loads = loads_in(Kernel(context).evaluate(node, axes))
    loads = [load for load in loads if load.source.op.name == "data" and load.indices]
    if not loads:
        return last
    largest = max(loads, key=lambda load: math.prod(map(int, load.source.shape)))
    innermost = tvm.sym.Analyzer().simplify(largest.indices[-1])

    def at(step: int | None) -> tirx.Expr:
        position = {axis: index(int(number == step)) for number, axis in enumerate(axes)}
        return tvm.sym.Analyzer().simplify(substitute(innermost, position))

    used = variables_in(innermost)
    moving = [number for number, axis in enumerate(axes) if axis in used and node.shape[number] > 1]
    origin = at(None)
    steps = {number: tvm.sym.Analyzer().simplify(at(number) - origin) for number in moving}
    known = {n: abs(step.value) for n, step in steps.items() if isinstance(step, tirx.IntImm) and step.value}
    return min(known, key=lambda number: (known[number], -node.shape[number]), default=last)
