"""YOLO11n, from its published architecture, with batch norm folded in as in an export."""

from collections.abc import Callable

import numpy as np
import onnx

from tvmflow.models.zoo.network import Features, Network

SIZE = 640
CLASSES = 80
BINS = 16
"""Each side of a box is predicted as a distribution over this many distances."""
STRIDES = (8, 16, 32)
ANCHORS = sum((SIZE // stride) ** 2 for stride in STRIDES)

Block = Callable[[Network, Features], Features]


def yolov11n(net: Network) -> onnx.ModelProto:
    x = net.input("images", (1, 3, SIZE, SIZE))
    x = _conv(net, _conv(net, x, 16, 3, stride=2), 32, 3, stride=2)
    x = _cross_stage(net, x, 64, _bottleneck, hidden=16)
    p3 = _cross_stage(net, _conv(net, x, 64, 3, stride=2), 128, _bottleneck, hidden=32)
    p4 = _cross_stage(net, _conv(net, p3, 128, 3, stride=2), 128, _double_bottleneck, hidden=64)
    p5 = _cross_stage(net, _conv(net, p4, 256, 3, stride=2), 256, _double_bottleneck, hidden=128)
    p5 = _attention_stage(net, _pyramid_pool(net, p5))

    p4 = _cross_stage(net, net.concat(net.upsample(p5), p4), 128, _bottleneck, hidden=64)
    p3 = _cross_stage(net, net.concat(net.upsample(p4), p3), 64, _bottleneck, hidden=32)
    p4 = _cross_stage(net, net.concat(_conv(net, p3, 64, 3, stride=2), p4), 128, _bottleneck, hidden=64)
    p5 = _cross_stage(net, net.concat(_conv(net, p4, 128, 3, stride=2), p5), 256, _double_bottleneck, 128)

    distances = net.node("Concat", *(_box_head(net, level) for level in (p3, p4, p5)), axis=-1)
    scores = net.node("Concat", *(_class_head(net, level) for level in (p3, p4, p5)), axis=-1)
    net.node("Concat", _decode_boxes(net, distances), net.node("Sigmoid", scores), axis=1)
    return net.finish("output0", (1, 4 + CLASSES, ANCHORS))


def _conv(
    net: Network, x: Features, channels: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> Features:
    return net.silu(net.conv(x, channels, kernel, stride, groups))


def _bottleneck(net: Network, x: Features, squeeze: int = 2) -> Features:
    return net.add(x, _conv(net, _conv(net, x, x.channels // squeeze, 3), x.channels, 3))


def _double_bottleneck(net: Network, x: Features) -> Features:
    """C3k."""
    deep = _conv(net, x, x.channels // 2)
    for _ in range(2):
        deep = _bottleneck(net, deep, squeeze=1)
    return _conv(net, net.concat(deep, _conv(net, x, x.channels // 2)), x.channels)


def _cross_stage(net: Network, x: Features, channels: int, block: Block, hidden: int) -> Features:
    """C3k2."""
    kept, worked = net.halves(_conv(net, x, 2 * hidden))
    return _conv(net, net.concat(kept, worked, block(net, worked)), channels)


def _pyramid_pool(net: Network, x: Features) -> Features:
    """SPPF."""
    levels = [_conv(net, x, x.channels // 2)]
    for _ in range(3):
        levels.append(net.max_pool(levels[-1], 5, stride=1, pad=2))
    return _conv(net, net.concat(*levels), x.channels)


def _attention_stage(net: Network, x: Features) -> Features:
    """C2PSA."""
    kept, worked = net.halves(_conv(net, x, x.channels))
    worked = net.add(worked, _attention(net, worked))
    worked = net.add(worked, net.conv(_conv(net, worked, 2 * worked.channels), worked.channels, mean=0))
    return _conv(net, net.concat(kept, worked), x.channels)


def _attention(net: Network, x: Features) -> Features:
    side, value_size, key_size = SIZE // STRIDES[-1], 64, 32
    heads = x.channels // value_size
    packed = net.conv(x, heads * (2 * key_size + value_size), mean=0).name
    packed = net.reshape(packed, 1, heads, 2 * key_size + value_size, side * side)
    query, key, value = net.nodes("Split", 3, packed, net.ints(key_size, key_size, value_size), axis=2)

    query = net.node("Transpose", net.node("Mul", query, net.floats(key_size**-0.5)), perm=[0, 1, 3, 2])
    weights = net.node("Softmax", net.node("MatMul", query, key), axis=-1)
    attended = net.node("MatMul", value, net.node("Transpose", weights, perm=[0, 1, 3, 2]))

    def as_map(name: str, variance: float) -> Features:
        name = net.reshape(name, 1, x.channels, side, side)
        return Features(name, np.zeros(x.channels), np.full(x.channels, variance))

    position = net.conv(as_map(value, 1.0), x.channels, 3, groups=x.channels, mean=0)
    return net.conv(net.add(as_map(attended, 0.3), position), x.channels, mean=0)


def _box_head(net: Network, x: Features) -> str:
    x = _conv(net, _conv(net, x, 4 * BINS, 3), 4 * BINS, 3)
    return net.reshape(net.conv(x, 4 * BINS, mean=0).name, 1, 4 * BINS, -1)


def _class_head(net: Network, x: Features) -> str:
    for _ in range(2):
        x = _conv(net, _conv(net, x, x.channels, 3, groups=x.channels), CLASSES)
    return net.reshape(net.conv(x, CLASSES, mean=0).name, 1, CLASSES, -1)


def _decode_boxes(net: Network, distributions: str) -> str:
    """From distributions over distances to each anchor's box: centre, width and height, in pixels."""
    bins = net.node("Transpose", net.reshape(distributions, 1, 4, BINS, ANCHORS), perm=[0, 2, 1, 3])
    steps = net.floats(np.arange(BINS).reshape(1, BINS, 1, 1))
    expected = net.node("Conv", net.node("Softmax", bins, axis=1), steps, kernel_shape=[1, 1])
    distances = net.reshape(expected, 1, 4, ANCHORS)
    before, after = (net.node("Slice", distances, net.ints(i), net.ints(i + 2), net.ints(1)) for i in (0, 2))

    grids = [np.indices((SIZE // stride,) * 2)[::-1].reshape(2, -1) + 0.5 for stride in STRIDES]
    anchors = net.floats(np.concatenate(grids, axis=1)[None])
    strides = net.floats(np.repeat(STRIDES, [grid.shape[1] for grid in grids])[None])

    top_left, bottom_right = net.node("Sub", anchors, before), net.node("Add", anchors, after)
    centre = net.node("Div", net.node("Add", top_left, bottom_right), net.floats(2))
    size = net.node("Sub", bottom_right, top_left)
    return net.node("Mul", net.node("Concat", centre, size, axis=1), strides)
