"""The fused operators that ONNX Runtime's optimisers leave in models, transformers above all."""

import numpy as np

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.registry import Rewritten, rule
from tvmflow.models.repair.tensor import Refusal, Tensor

NOTE = "Rewrote {nodes}, which are ONNX Runtime's own, as standard operators."
UNUSUAL = (
    "uses options that tvmflow can't rewrite. Tune the model as it was before ONNX Runtime optimised it."
)


def plus(x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else x + other


@rule("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu", note=NOTE)
def gelu(node: Node) -> Rewritten:
    approximate = "tanh" if node.operator.endswith("FastGelu") else "none"
    return plus(node.x, node.optional(1)).op("Gelu", approximate=approximate)


@rule("com.microsoft.QuickGelu", note=NOTE)
def quick_gelu(node: Node) -> Rewritten:
    return node.x * (node.x * float(node.get("alpha", 1.702))).op("Sigmoid")


@rule("com.microsoft.FusedMatMul", note=NOTE)
def fused_product(node: Node) -> Rewritten:
    if node["transBatchA"] or node["transBatchB"]:
        raise Refusal(UNUSUAL)
    a, b = node.tensors
    return ((a.transposed if node["transA"] else a) @ (b.transposed if node["transB"] else b)) * float(
        node.get("alpha", 1)
    )


@rule("com.microsoft.SkipLayerNormalization", note=NOTE)
def skip_layer_norm(node: Node) -> Rewritten:
    total = plus(node.x + node.tensor(1), node.optional(4))
    weights, epsilon = (node.tensor(2), node.optional(3)), node.get("epsilon", 1e-12)
    _, mean, inverse = node.builder.apply_all("LayerNormalization", 3, total, *weights, epsilon=epsilon)
    return [total.op("LayerNormalization", *weights, epsilon=epsilon), mean, inverse, total]


@rule("com.microsoft.EmbedLayerNormalization", note=NOTE)
def embed_layer_norm(node: Node) -> Rewritten:
    tokens, segments, mask = node.x, node.optional(1), node.optional(7)
    positions = node.optional(8) or tokens.like(np.arange(tokens.shape[1]))
    total = node.tensor(2).take(0, tokens) + node.tensor(3).take(0, positions)
    total = plus(total, segments and node.tensor(4).take(0, segments))
    normal = total.op(
        "LayerNormalization", node.tensor(5), node.tensor(6), epsilon=node.get("epsilon", 1e-12)
    )
    lengths = tokens.like(np.zeros(tokens.shape[0])) if mask is None else mask.reduce("Sum", [1], keep=False)
    return [normal, lengths, total]


@rule("SimplifiedLayerNormalization", note=NOTE)
def simplified_layer_norm(node: Node) -> Rewritten:
    return _by_root_mean_square(node.x, node.tensor(1), node.get("axis", -1), node.get("epsilon", 1e-5))


@rule("com.microsoft.SkipSimplifiedLayerNormalization", note=NOTE)
def skip_simplified_layer_norm(node: Node) -> Rewritten:
    total = plus(node.x + node.tensor(1), node.optional(3))
    normal, inverse = _by_root_mean_square(total, node.tensor(2), -1, node.get("epsilon", 1e-12))
    return [normal, inverse.like(np.zeros(inverse.shape)), inverse, total]


def _by_root_mean_square(x: Tensor, scale: Tensor, axis: int, epsilon: float) -> list[Tensor]:
    root = ((x * x).reduce("Mean", range(x.axis(axis), x.rank)) + epsilon).op("Sqrt")
    return [x.op("RMSNormalization", scale, axis=axis, epsilon=epsilon), root.op("Reciprocal")]


@rule("com.microsoft.FusedConv", note=NOTE)
def fused_convolution(node: Node) -> Rewritten:
    own = {name: value for name, value in node.attributes.items() if not name.startswith("activation")}
    result = plus(node.x.op("Conv", node.tensor(1), node.optional(2), **own), node.optional(3))
    return _activated(result, node["activation"], node["activation_params"] or [])


@rule("com.microsoft.FusedGemm", note=NOTE)
def fused_gemm(node: Node) -> Rewritten:
    own = {name: value for name, value in node.attributes.items() if not name.startswith("activation")}
    given = (node[f"activation_{name}"] for name in ("alpha", "beta", "gamma"))
    result = node.x.op("Gemm", node.tensor(1), node.optional(2), **own)
    return _activated(result, node["activation"], [value for value in given if value is not None])


def _activated(x: Tensor, activation: str | None, parameters: list[float]) -> Tensor:
    if activation == "Clip":
        return x.clip(*parameters)
    if activation == "ScaledTanh":
        return (x * parameters[1]).op("Tanh") * parameters[0]
    if activation == "ParametricSoftplus":
        return (x * parameters[1]).op("Softplus") * parameters[0]
    names = ("alpha", "gamma") if activation == "Selu" else ("alpha", "beta")
    return x.op(activation, **dict(zip(names, parameters, strict=False))) if activation else x
