"""Branches and loops, as straight-line code."""

import itertools
from collections.abc import Sequence

import numpy as np

from tvmflow.models.limits import MAX_NODES, check_node_count
from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.registry import Rewritten, rule
from tvmflow.models.repair.tensor import Refusal, Tensor, Value, stack

UNROLLED = "Unrolled {nodes}, since TVM's importer lacks loops."
VARYING_SHAPE = (
    "has results whose shapes depend on the data, but kernels are compiled for fixed shapes. "
    "Export the model by tracing it, or tune the part inside."
)


def _either(condition: Tensor, chosen: Value, otherwise: Value) -> Value:
    if isinstance(chosen, Tensor) and isinstance(otherwise, Tensor) and chosen.shape == otherwise.shape:
        return chosen if chosen is otherwise else chosen.where(condition.reshape(), otherwise)
    if isinstance(chosen, tuple) and isinstance(otherwise, tuple) and len(chosen) == len(otherwise):
        return tuple(tensors([_either(condition, a, b) for a, b in zip(chosen, otherwise, strict=True)]))
    raise Refusal(VARYING_SHAPE)


def tensors(values: Sequence[Value]) -> list[Tensor]:
    found = [value for value in values if isinstance(value, Tensor)]
    if len(found) < len(values):
        raise Refusal("has a sequence where a tensor belongs. Export the model again.")
    return found


@rule("If", note="Flattened {nodes}: where the condition isn't constant, both branches are computed.")
def branch(node: Node) -> Rewritten:
    if node.x.is_constant:
        taken: list[Value] = node["then_branch" if node.x.values.all() else "else_branch"].run([])
        return taken
    with node.builder.only_if(node.x):
        chosen = node["then_branch"].run([])
    with node.builder.only_if(node.x.op("Not")):
        otherwise = node["else_branch"].run([])
    return [_either(node.x, *pair) for pair in zip(chosen, otherwise, strict=True)]


@rule("Loop", note=UNROLLED)
def loop(node: Node) -> Rewritten:
    """If the condition depends on the data, all steps up to the trip count run, and late ones are ignored."""
    trips = next(iter(node.ints(0)), None)
    true = node.builder.constant(True)
    going, carried = node.optional(1) or true, node.inputs[2:]
    if node.optional(1) is None and trips is not None:
        check_node_count(trips * node["body"].nodes)
    scanned: list[list[Tensor]] = []
    for step in itertools.count() if trips is None else range(trips):
        if going.is_constant and not going.values.all():
            break
        if not going.is_constant and (trips is None or trips * node["body"].nodes > MAX_NODES):
            raise Refusal("runs until the data ends it. Give it a fixed trip count, or tune its body alone.")
        if not going.is_constant and node.outputs > len(carried):
            raise Refusal(VARYING_SHAPE)
        with node.builder.only_if(going):
            goes_on, *results = node["body"].run([node.builder.constant(step, np.int64), true, *carried])
        scanned.append(tensors(results[len(carried) :]))
        if going.is_constant:
            carried, going = results[: len(carried)], true if node.optional(1) is None else goes_on
        else:
            carried = [_either(going, new, old) for new, old in zip(results, carried, strict=True)]
            going = going.reshape() & goes_on.reshape()
    if node.outputs > len(carried) and not scanned:
        raise Refusal("never runs, so its results have no shape. Use larger inputs.")
    return [*carried, *(stack(steps, 0) for steps in zip(*scanned, strict=True))]


@rule("Scan", note=UNROLLED)
def scan(node: Node) -> Rewritten:
    states = len(node.inputs) - node["num_scan_inputs"]
    carried, sequences = node.inputs[:states], node.tensors[states:]

    def setting(name: str, count: int) -> list[int]:
        return list(node[name] or [0] * count)

    axes, backwards = (setting(f"scan_input_{name}", len(sequences)) for name in ("axes", "directions"))
    length = sequences[0].shape[axes[0]]
    check_node_count(length * node["body"].nodes)
    scanned = []
    for step in range(length):
        places = zip(sequences, axes, backwards, strict=True)
        results = node["body"].run(
            [*carried, *(x.at(a, length - 1 - step if back else step) for x, a, back in places)]
        )
        carried = results[:states]
        scanned.append(tensors(results[states:]))
    axes, backwards = (
        setting(f"scan_output_{name}", node.outputs - states) for name in ("axes", "directions")
    )
    outputs = zip(zip(*scanned, strict=True), axes, backwards, strict=True)
    return [*carried, *(stack(steps[::-1] if back else steps, axis) for steps, axis, back in outputs)]
