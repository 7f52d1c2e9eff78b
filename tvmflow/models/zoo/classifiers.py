"""ImageNet classifiers, with batch norm folded in as in an export."""

import onnx

from tvmflow.models.zoo.network import Features, Network

IMAGE = (1, 3, 224, 224)
CLASSES = 1000


def shufflenetv2(net: Network) -> onnx.ModelProto:
    """Width 1.0, at the opset of the exports that are still in use."""
    x = net.max_pool(net.relu(net.conv(net.input("image", IMAGE), 24, 3, stride=2)), 3, stride=2, pad=1)
    for channels, units, side in ((116, 4, 28), (232, 8, 14), (464, 4, 7)):
        half = channels // 2
        shortcut = net.relu(net.conv(net.conv(x, x.channels, 3, stride=2, groups=x.channels, mean=0), half))
        x = _shuffle(net, net.concat(shortcut, _shuffle_branch(net, x, half, stride=2)), side)
        for _ in range(units - 1):
            kept, worked = net.halves(x)
            x = _shuffle(net, net.concat(kept, _shuffle_branch(net, worked, half, stride=1)), side)
    net.dense(net.global_pool(net.relu(net.conv(x, 1024))), CLASSES)
    return net.finish("logits", (1, CLASSES), opset=9)


def _shuffle_branch(net: Network, x: Features, channels: int, stride: int) -> Features:
    x = net.conv(net.relu(net.conv(x, channels)), channels, 3, stride, groups=channels, mean=0)
    return net.relu(net.conv(x, channels))


def _shuffle(net: Network, x: Features, side: int) -> Features:
    """Interleave the two halves of the channels."""
    halves = net.reshape(x.name, 1, 2, x.channels // 2, side, side)
    name = net.reshape(net.node("Transpose", halves, perm=[0, 2, 1, 3, 4]), 1, x.channels, side, side)
    return Features(name, x.mean.reshape(2, -1).T.ravel(), x.variance.reshape(2, -1).T.ravel())


def resnet50(net: Network) -> onnx.ModelProto:
    """Version 1.5, which strides in the 3x3 convolutions."""
    x = net.max_pool(net.relu(net.conv(net.input("input", IMAGE), 64, 7, stride=2)), 3, stride=2, pad=1)
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            stride = 1 if block else first_stride
            branch = net.relu(net.conv(net.relu(net.conv(x, width)), width, 3, stride))
            branch = net.conv(branch, 4 * width, mean=0, deviation=0.5)
            x = net.relu(net.add(branch, x if block else net.conv(x, 4 * width, stride=stride)))
    net.dense(net.global_pool(x), CLASSES)
    return net.finish("logits", (1, CLASSES))


def mobilenetv2(net: Network) -> onnx.ModelProto:
    x = net.relu6(net.conv(net.input("input", IMAGE), 32, 3, stride=2))
    x = _inverted_residual(net, x, 16, stride=1, expansion=1)
    for channels, blocks, stride in (
        (24, 2, 2),
        (32, 3, 2),
        (64, 4, 2),
        (96, 3, 1),
        (160, 3, 2),
        (320, 1, 1),
    ):
        for block in range(blocks):
            x = _inverted_residual(net, x, channels, 1 if block else stride, expansion=6)
    net.dense(net.global_pool(net.relu6(net.conv(x, 1280))), CLASSES)
    return net.finish("logits", (1, CLASSES))


def _inverted_residual(net: Network, x: Features, channels: int, stride: int, expansion: int) -> Features:
    wide = net.relu6(net.conv(x, expansion * x.channels)) if expansion > 1 else x
    wide = net.relu6(net.conv(wide, wide.channels, 3, stride, groups=wide.channels))
    narrow = net.conv(wide, channels, mean=0)
    return net.add(x, narrow) if stride == 1 and channels == x.channels else narrow
