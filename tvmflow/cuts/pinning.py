"""A copy of a model whose random operators give the same numbers in every call, so that it can be checked."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tvmflow.cuts.steps import all_nodes

RANDOM = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
)
OPSET = 11
"""The first with Range."""
GOLDEN = 0.618034
"""The fractions of its multiples spread evenly."""


def is_random(node: onnx.NodeProto) -> bool:
    return node.op_type in RANDOM or (node.op_type == "Dropout" and any(node.input[2:]))


def draws(model: onnx.ModelProto) -> bool:
    bodies = (model.graph, *model.functions)
    return any(is_random(node) for body in bodies for node in all_nodes(body.node))


def pinned(model: onnx.ModelProto, *, varies: bool = True) -> onnx.ModelProto:
    """Unless it `varies`, each operator gives one number everywhere, so that padding moves none."""
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), OPSET)
    copy = onnx.ModelProto()
    copy.CopyFrom(model if opset >= OPSET else onnx.version_converter.convert_version(model, OPSET))
    for body in (copy.graph, *copy.functions):
        _pin(body, opset, varies)
    return copy


def _pin(body: onnx.GraphProto | onnx.FunctionProto, opset: int, varies: bool) -> None:
    for attribute in (each for node in body.node for each in node.attribute if each.HasField("g")):
        _pin(attribute.g, opset, varies)
    if any(map(is_random, body.node)):
        nodes = onnx.GraphProto(
            node=[each for node in body.node for each in _in_place_of(node, opset, varies)]
        )
        del body.node[:]
        body.node.extend(nodes.node)


def _in_place_of(node: onnx.NodeProto, opset: int, varies: bool) -> Iterator[onnx.NodeProto]:
    if not is_random(node):
        yield node
        return
    if node.op_type == "Dropout":
        yield helper.make_node("Dropout", node.input[:1], node.output, node.name)
        return
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    nodes, x = list[onnx.NodeProto](), next(iter(node.input), None)

    def add(operator: str, *operands: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else constant(each) for each in operands]
        nodes.append(helper.make_node(operator, names, [f"{node.output[0]}#pin{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def constant(value: Any) -> str:
        array = np.asarray(value, np.float32 if isinstance(value, float) else np.int64)
        return add("Constant", value=numpy_helper.from_array(array))

    if node.op_type == "Multinomial":
        values = add("Tile", add("ArgMax", x, axis=1), [1, given.get("sample_size", 1)])
    else:
        shape = add("Shape", x) if x else constant(given["shape"])
        places = add("Cast", add("Range", 0, add("ReduceProd", shape, keepdims=0), 1), to=TensorProto.FLOAT)
        start = 0.6 + zlib.crc32(node.output[0].encode()) % 300 / 1000
        steps = add("Add", add("Mul", places, GOLDEN if varies else 0.0), start)
        shares = add("Reshape", add("Sub", steps, add("Floor", steps)), shape)
        low, high = given.get("low", 0.0), given.get("high", 1.0)
        if "Normal" in node.op_type:
            low, high = (given.get("mean", 0.0) + sign * 1.7 * given.get("scale", 1.0) for sign in (-1, 1))
        values = add("Add", add("Mul", shares, float(high - low)), float(low))
        if node.op_type == "Bernoulli":
            values = add("Less", values, add("Cast", x, to=TensorProto.FLOAT))
    default = TensorProto.INT32 if node.op_type == "Multinomial" else TensorProto.FLOAT
    if x and opset >= 15 and "dtype" not in given and default == TensorProto.FLOAT:
        add("CastLike", values, x)
    else:
        add("Cast", values, to=given.get("dtype", default))
    nodes[-1].output[0], nodes[-1].name = node.output[0], node.name
    yield from nodes
