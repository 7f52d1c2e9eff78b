"""The operators that ONNX Runtime's quantiser and optimisers write, in terms of the standard ones."""

import math

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.contrib import UNUSUAL, plus
from tvmflow.models.repair.rules.contrib_attention import attended
from tvmflow.models.repair.rules.integer_products import along, scaled
from tvmflow.models.repair.rules.quantised import NOTE, quantised
from tvmflow.models.repair.rules.registry import Rewritten, rule
from tvmflow.models.repair.tensor import Refusal, Tensor, concat

_OWN = "com.microsoft."


def _real(node: Node, at: int) -> Tensor:
    """Dequantise an operand that its scale and its zero point follow."""
    return node.tensor(at).op("DequantizeLinear", node.tensor(at + 1), node.optional(at + 2))


def _stored(result: Tensor, node: Node, at: int, like: Tensor | None = None) -> Tensor:
    """`at` is the place of the result's scale."""
    return result.op("QuantizeLinear", node.tensor(at), node.optional(at + 1) or (like or node.x).like(0))


def _channels_first(x: Tensor, is_last: bool) -> Tensor:
    return x.transpose(0, x.rank - 1, *range(1, x.rank - 1)) if is_last else x


def _channels_as_given(x: Tensor, is_last: bool) -> Tensor:
    return x.transpose(0, *range(2, x.rank), 1) if is_last else x


def _standard(node: Node) -> dict[str, object]:
    return {name: value for name, value in node.attributes.items() if name not in ("channels_last", "opset")}


@rule(_OWN + "QLinearAdd", _OWN + "QLinearMul", note=NOTE)
def arithmetic(node: Node) -> Rewritten:
    return _stored(_real(node, 0).op(node.operator.removeprefix(_OWN + "QLinear"), _real(node, 3)), node, 6)


@rule(*(f"{_OWN}QLinear{name}" for name in ("Sigmoid", "LeakyRelu", "AveragePool")), note=NOTE)
@rule(_OWN + "QLinearGlobalAveragePool", note=NOTE)
def of_one_tensor(node: Node) -> Rewritten:
    x, operator = _channels_first(_real(node, 0), node["channels_last"]), node.operator.split("QLinear")[1]
    return _stored(_channels_as_given(x.op(operator, **_standard(node)), node["channels_last"]), node, 3)


@rule(_OWN + "QLinearSoftmax", note=NOTE)
def softmax(node: Node) -> Rewritten:
    x, axis = _real(node, 0), node.x.axis(node.get("axis", -1))
    rows = x if node.get("opset", 13) >= 13 else x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
    return _stored(rows.op("Softmax", axis=axis).reshape(*x.shape), node, 3)


@rule(_OWN + "QLinearConcat", note=NOTE)
def joined(node: Node) -> Rewritten:
    parts = [_stored(_real(node, at), node, 0, node.tensor(2)) for at in range(2, len(node.inputs), 3)]
    return concat(parts, node["axis"])


@rule(_OWN + "QLinearWhere", note=NOTE)
def chosen(node: Node) -> Rewritten:
    return _stored(_real(node, 1).where(node.x, _real(node, 4)), node, 7, node.tensor(1))


@rule(_OWN + "QLinearConv", _OWN + "NhwcMaxPool", note=NOTE)
def with_channels_last(node: Node) -> Rewritten:
    is_pool = node.operator.endswith("Pool")
    is_last, others = is_pool or node["channels_last"], map(node.optional, range(1, len(node.inputs)))
    result = _channels_first(node.x, is_last).op(
        "MaxPool" if is_pool else "QLinearConv", *others, **_standard(node)
    )
    return _channels_as_given(result, is_last)


@rule(_OWN + "QGemm", note=NOTE)
def gemm(node: Node) -> Rewritten:
    a, a_scale, a_zero, b, b_scale, b_zero = map(node.tensor, range(6))
    a, b = a.transposed if node["transA"] else a, b.transposed if node["transB"] else b
    total = plus(a.op("MatMulInteger", b, a_zero, b_zero), node.optional(6))
    factor = a_scale.reshape() * along(b_scale, total, -1) * float(node.get("alpha", 1))
    if (scale := node.optional(7)) is None:
        return scaled(total, factor, -1)
    return quantised(scaled(total, factor / scale.reshape(), -1), None, node.tensor(8).reshape())


@rule(_OWN + "MatMulIntegerToFloat", note=NOTE)
def product_to_float(node: Node) -> Rewritten:
    a, b, a_scale, b_scale = map(node.tensor, range(4))
    total = a.op("MatMulInteger", b, node.optional(4), node.optional(5))
    return plus(scaled(total, along(a_scale, a, -2) * along(b_scale, b, -1), -1), node.optional(6))


@rule(_OWN + "DynamicQuantizeMatMul", note=NOTE)
def product_by_range(node: Node) -> Rewritten:
    a, scale, zero = node.builder.apply_all("DynamicQuantizeLinear", 3, node.x)
    b, b_scale, b_zero, bias = map(node.optional, range(1, 5))
    return a.op(_OWN + "MatMulIntegerToFloat", b, scale, b_scale, zero, b_zero, bias)


@rule(_OWN + "QAttention", note=NOTE)
def attention(node: Node) -> Rewritten:
    if node.optional(8):
        raise Refusal(UNUSUAL)
    weights, bias, scale, weight_scale, mask, zero, weight_zero = map(node.optional, range(1, 8))
    packed = node.x.op(_OWN + "MatMulIntegerToFloat", weights, scale, weight_scale, zero, weight_zero, bias)
    return attended(node, packed, mask, None)


@rule(_OWN + "QEmbedLayerNormalization", note=NOTE)
def embed_layer_norm(node: Node) -> Rewritten:
    tables = (
        table and table.op("DequantizeLinear", node.tensor(at + 6), node.tensor(at + 11))
        for at, table in enumerate(map(node.optional, range(2, 7)), start=2)
    )
    operands = (node.x, node.optional(1), *tables, node.optional(7))
    return node.builder.apply_all(_OWN + "EmbedLayerNormalization", 2, *operands, **node.attributes)
