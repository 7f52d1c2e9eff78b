"""Sequences and optionals inside a graph. With fixed shapes, what they hold is known ahead of time."""

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.control import tensors
from tvmflow.models.repair.rules.registry import Rewritten, rule
from tvmflow.models.repair.tensor import Refusal, Tensor, Value, concat, stack


def _items(node: Node) -> list[Tensor]:
    if not isinstance(items := node.inputs[0], tuple):
        raise Refusal("has a tensor where a sequence belongs. Export the model again.")
    return list(items)


def _sequence(items: list[Tensor]) -> list[Value]:
    return [tuple(items)]


@rule("SequenceEmpty", "SequenceConstruct", note=None)
def construct(node: Node) -> Rewritten:
    return _sequence(node.tensors)


@rule("SequenceAt", note=None)
def item(node: Node) -> Rewritten:
    items, position = _items(node), node.tensor(1)
    if not position.is_constant and len({each.shape for each in items}) == 1:
        return stack(items, 0).take(0, position.reshape())
    return items[node.ints(1)[0]]


@rule("SequenceInsert", note=None)
def insert(node: Node) -> Rewritten:
    items = _items(node)
    items.insert((node.ints(2) or [len(items)])[0], node.tensor(1))
    return _sequence(items)


@rule("SequenceErase", note=None)
def erase(node: Node) -> Rewritten:
    items = _items(node)
    del items[(node.ints(1) or [-1])[0]]
    return _sequence(items)


@rule("SequenceLength", note=None)
def length(node: Node) -> Rewritten:
    return node.builder.constant(len(_items(node)), "int64")


@rule("SequenceMap", note=None)
def each_item(node: Node) -> Rewritten:
    results = [
        tensors(node["body"].run([v[index] if isinstance(v, tuple) else v for v in node.inputs]))
        for index in range(len(_items(node)))
    ]
    mapped: list[Value] = [tuple(result[index] for result in results) for index in range(node.outputs)]
    return mapped


@rule("ConcatFromSequence", note=None)
def join(node: Node) -> Rewritten:
    return (stack if node["new_axis"] else concat)(_items(node), node["axis"])


@rule("SplitToSequence", note=None)
def split(node: Node) -> Rewritten:
    x, axis, given = node.x, node.x.axis(node["axis"]), node.optional(1)
    extent, sizes = x.shape[axis], node.ints(1) or [1]
    if given is None and not node["keepdims"]:
        return _sequence([x.at(axis, index) for index in range(extent)])
    if given is None or given.rank == 0:
        sizes = [min(sizes[0], extent - start) for start in range(0, extent, sizes[0])]
    return _sequence(node.builder.apply_all("Split", len(sizes), x, sizes, axis=axis))


@rule("Optional", "OptionalGetElement", note=None)
def content(node: Node) -> Rewritten:
    nothing: list[Value] = [None]
    return node.inputs[:1] or nothing


@rule("OptionalHasElement", note=None)
def has_content(node: Node) -> Rewritten:
    return node.builder.constant(any(value is not None for value in node.inputs))
