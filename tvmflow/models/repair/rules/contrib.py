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


@rule("com.microsoft.Attention", note=NOTE)
def attention(node: Node) -> Rewritten:
    if node.optional(4):
        raise Refusal(UNUSUAL)
    return attended(node, plus(node.x @ node.tensor(1), node.optional(2)), node.optional(3), node.optional(5))


def attended(node: Node, packed: Tensor, mask: Tensor | None, bias: Tensor | None) -> Tensor:
    """`packed` has the queries, the keys and the values side by side."""
    (batch, length, _), heads = packed.shape, node["num_heads"]
    if node["do_rotary"] or node.outputs > 1:
        raise Refusal(UNUSUAL)
    sizes = node["qkv_hidden_sizes"] or [packed.shape[2] // 3] * 3
    parts = node.builder.apply_all("Split", 3, packed, sizes, axis=2)
    query, key, value = (part.reshape(batch, length, heads, -1).transpose(0, 2, 1, 3) for part in parts)
    scores = (query @ key.transposed) * float(node["scale"] or query.shape[3] ** -0.5)
    scores = plus(scores, bias)
    if mask is not None:
        if mask.shape == (batch,):
            mask = (mask.unsqueeze(1) > np.arange(length)).cast(mask.dtype)
        if mask.shape not in ((batch, length), (batch, length, length)):
            raise Refusal(UNUSUAL)
        hidden = mask.reshape(batch, 1, -1, length) < 1
        scores = scores + hidden.cast(scores.dtype) * float(node.get("mask_filter_value", -10000))
    if node["unidirectional"]:
        scores = scores.where(np.tri(length, dtype=bool), np.finfo(np.float32).min)
    return (scores.op("Softmax", axis=-1) @ value).transpose(0, 2, 1, 3).reshape(batch, length, -1)
