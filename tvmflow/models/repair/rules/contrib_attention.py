"""ONNX Runtime's own operators of attention, as its optimiser and its model builders write them."""

import numpy as np

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.contrib import NOTE, UNUSUAL, plus
from tvmflow.models.repair.rules.registry import Rewritten, rule
from tvmflow.models.repair.tensor import Refusal, Tensor, concat, stack

LOWEST = float(np.finfo(np.float32).min)


@rule("com.microsoft.Attention", note=NOTE)
def attention(node: Node) -> Rewritten:
    packed = plus(node.x @ node.tensor(1), node.optional(2))
    return attended(node, packed, node.optional(3), node.optional(5), node.optional(4))


def attended(
    node: Node, packed: Tensor, mask: Tensor | None, bias: Tensor | None, past: Tensor | None = None
) -> list[Tensor]:
    """`packed` has the queries, the keys and the values side by side. Return the result and the present."""
    if node["do_rotary"] or node["past_present_share_buffer"]:
        raise Refusal(UNUSUAL)
    sizes = node["qkv_hidden_sizes"] or [packed.shape[2] // 3] * 3
    parts = node.builder.apply_all("Split", 3, packed, sizes, axis=2)
    query, key, value = (_by_head(part, node["num_heads"]) for part in parts)
    if past is not None:
        key, value = (_after(past.at(0, index), own) for index, own in enumerate((key, value)))
    result = _mixed(_masked(node, plus(_scores(node, query, key), bias), mask), value)
    return [result, stack([key, value], 0)] if node.outputs > 1 else [result]


@rule("com.microsoft.MultiHeadAttention", note=NOTE)
def multi_head_attention(node: Node) -> Rewritten:
    operands, heads, bias = (node.x, node.optional(1), node.optional(2)), node["num_heads"], node.optional(3)
    if node.x.rank != 3 or None in operands or any(node.inputs[8:]) or node.outputs > 3:
        raise Refusal(UNUSUAL)
    start, parts = 0, list[Tensor]()
    for x in filter(None, operands):
        width = x.shape[2] if x.rank == 3 else heads * x.shape[3]
        if x.rank == 3:  # Keys and values that come by head have had their bias.
            x = _by_head(plus(x, bias and bias.slice(0, start, start + width)), heads)
        start, parts = start + width, [*parts, x]
    query, key, value = parts[0], _after(node.optional(6), parts[1]), _after(node.optional(7), parts[2])
    scores = _masked(node, plus(_scores(node, query, key), node.optional(5)), node.optional(4))
    return [_mixed(scores, value), key, value]


@rule("com.microsoft.GroupQueryAttention", note=NOTE)
def group_query_attention(node: Node) -> Rewritten:
    """The cache has room for all keys. `seqlens_k` says, for each row of the batch, where the last one is."""
    heads, shared, (batch, length, _) = node["num_heads"], node["kv_num_heads"], node.x.shape
    known = {
        "num_heads",
        "kv_num_heads",
        "scale",
        "softcap",
        "do_rotary",
        "rotary_interleaved",
        "local_window_size",
    }
    others = [
        value for name, value in node.attributes.items() if name not in known and value not in (-1, "NONE")
    ]
    if any(others) or any(node.inputs[9:]) or node.outputs > 3:
        raise Refusal(UNUSUAL)
    parts = [node.x, node.optional(1), node.optional(2)]
    if parts[1] is None:
        size = node.x.shape[2] // (heads + 2 * shared)
        parts = [
            *node.builder.apply_all("Split", 3, node.x, [n * size for n in (heads, shared, shared)], axis=2)
        ]
    query, key, value = (
        _by_head(x, n) for x, n in zip(filter(None, parts), (heads, shared, shared), strict=True)
    )
    past, ends = node.optional(3), node.tensor(5).cast(np.int64).reshape(batch, 1) + 1
    total = int(node.constant(6).item())  # It decides the shape of the present.
    starts = ends.like(np.zeros((batch, 1))) if total == length else ends - length
    places = starts + np.arange(length)
    if node["do_rotary"]:
        tables = (node.tensor(7), node.tensor(8))
        query, key = (_rotated(x, places, tables, bool(node["rotary_interleaved"])) for x in (query, key))
    room = max(total, past.shape[2] if past else 0)
    key, value = (_in_cache(node.optional(3 + n), x, starts, room) for n, x in enumerate((key, value)))

    def for_each_head(x: Tensor) -> Tensor:
        wide = x.unsqueeze(2).expand((batch, shared, heads // shared, *x.shape[2:]))
        return wide.reshape(batch, heads, *x.shape[2:])

    scores = _scores(node, query, for_each_head(key))
    if cap := node["softcap"]:
        scores = (scores / cap).op("Tanh") * cap
    distances = places.reshape(batch, 1, length, 1) - np.arange(room)
    seen = (distances > -1) & (ends.reshape(batch, 1, 1, 1) > np.arange(room))
    if (window := node.get("local_window_size", -1)) >= 0:
        seen = seen & (distances < window)
    return [_mixed(scores.where(seen, LOWEST), for_each_head(value)), key, value]


def _in_cache(past: Tensor | None, new: Tensor, starts: Tensor, room: int) -> Tensor:
    """Put the new keys or values after each row's earlier ones, and zeros after them."""
    (batch, heads, length, size), zero = new.shape, new.like(0)
    offsets = (starts.like(np.arange(room)) - starts).reshape(batch, 1, room, 1)
    if starts.is_constant and not starts.values.any():
        return new.pad([0, 0], [room - length, 0])
    if length > 1:
        places = offsets.clip(0, length - 1).expand((batch, heads, room, size))
        new = new.op("GatherElements", places, axis=2)
    earlier = past.pad([0, 0], [room - past.shape[2], 0]) if past and past.size else zero
    return earlier.where(offsets < 0, new.where(offsets < length, zero))


@rule("com.microsoft.RotaryEmbedding", note=NOTE)
def rotary_embedding(node: Node) -> Rewritten:
    x, places, tables = node.x, node.tensor(1), (node.tensor(2), node.tensor(3))
    if node["is_packed_batching"] or node.get("scale", 1) != 1:
        raise Refusal(UNUSUAL)
    heads = x if x.rank == 4 else _by_head(x, node["num_heads"] or x.shape[2] // (2 * tables[0].shape[1]))
    if places.rank < 2:
        places = places.reshape(1, 1) + np.arange(heads.shape[2])
    half = (node["rotary_embedding_dim"] or 2 * tables[0].shape[1]) // 2
    cosines, sines = (table.slice(1, 0, half) for table in tables)
    turned = _rotated(heads, places, (cosines, sines), bool(node["interleaved"]))
    return turned if x.rank == 4 else turned.transpose(0, 2, 1, 3).reshape(*x.shape)


def _rotated(x: Tensor, places: Tensor, tables: tuple[Tensor, Tensor], is_interleaved: bool) -> Tensor:
    """`x` comes by head. Its first columns are turned in pairs, by the angles of each row's place."""
    cosines, sines = (table.take(0, places).unsqueeze(1) for table in tables)
    half = cosines.shape[-1]
    front = x.slice(3, 0, 2 * half)
    if is_interleaved:
        first, second = (front.reshape(*x.shape[:3], half, 2).at(4, index) for index in range(2))
    else:
        first, second = front.parts(3, 2)
    pair = [first * cosines - second * sines, second * cosines + first * sines]
    turned = stack(pair, 4).reshape(*front.shape) if is_interleaved else concat(pair, 3)
    return turned if 2 * half == x.shape[3] else concat([turned, x.slice(3, 2 * half, x.shape[3])], 3)


def _by_head(x: Tensor, heads: int) -> Tensor:
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def _after(past: Tensor | None, new: Tensor) -> Tensor:
    return concat([past, new], 2) if past and past.size else new


def _scores(node: Node, query: Tensor, key: Tensor) -> Tensor:
    return (query @ key.transposed) * float(node["scale"] or query.shape[3] ** -0.5)


def _masked(node: Node, scores: Tensor, mask: Tensor | None) -> Tensor:
    batch, _, length, total = scores.shape
    if mask is not None:
        if mask.shape == (batch,):
            mask = (mask.unsqueeze(1) > np.arange(total)).cast(mask.dtype)
        if mask.shape not in ((batch, total), (batch, length, total)):
            raise Refusal(UNUSUAL)
        hidden = mask.reshape(batch, 1, -1, total) < 1
        scores = scores + hidden.cast(scores.dtype) * float(node.get("mask_filter_value", -10000))
    if node["unidirectional"] and length > 1:
        scores = scores.where(np.tri(length, total, total - length, dtype=bool), LOWEST)
    return scores


def _mixed(scores: Tensor, value: Tensor) -> Tensor:
    batch, heads, length, _ = scores.shape
    mixed = scores.op("Softmax", axis=-1) @ value
    return mixed.transpose(0, 2, 1, 3).reshape(batch, length, heads * value.shape[3])
