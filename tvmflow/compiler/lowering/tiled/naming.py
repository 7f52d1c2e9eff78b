"""Task keys: readable, and the same for the same operators and shapes in every run and layout."""

import hashlib
from collections.abc import Sequence

from tvmflow.compiler.lowering.tiled.nodes import Anchor, Node

MOST_OPERATORS = 4


def task_key(covered: Sequence[Node], result: Node) -> str:
    anchor = next((node for node in covered if isinstance(node, Anchor)), None)
    words = list(dict.fromkeys(node.operator.replace("_", "") for node in covered)) or ["copy"]
    shapes = [result.shape]
    if anchor:
        # Elementwise operators after the anchor would only make every key longer.
        before = covered[: covered.index(anchor)]
        words = [
            *dict.fromkeys(node.operator for node in before if node.operator == "concat"),
            *(_title(node) for node in covered if isinstance(node, Anchor)),
        ]
        shapes = [anchor.inputs[0].shape, result.shape]
    sizes = dict.fromkeys("x".join(map(str, shape)) or "scalar" for shape in shapes)
    identity = repr([result.shape, result.dtype, *map(_identity, covered)])
    return "-".join(
        ["_".join(words[-MOST_OPERATORS:]), *sizes, hashlib.sha256(identity.encode()).hexdigest()[:6]]
    )


def _title(anchor: Anchor) -> str:
    attributes, precision = anchor.attributes, f"_{anchor.precision}".removesuffix("_float32")
    if "strides" not in attributes:
        return anchor.operator + precision
    size = attributes.get("pool_size") or anchor.inputs[1].shape[2:]
    stride, groups = max(attributes["strides"]), attributes.get("groups", 1)
    window = "x".join(map(str, size)) + (f"s{stride}" if stride > 1 else "")
    return f"{anchor.operator}_{window}" + (f"g{groups}" if groups > 1 else "") + precision


def _identity(node: Node) -> object:
    details = node.attributes if isinstance(node, Anchor) else None
    return (
        node.operator,
        node.shape,
        node.dtype,
        [(source.shape, source.dtype) for source in node.inputs],
        details,
    )
