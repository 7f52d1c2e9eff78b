"""Small networks and lone kernels."""

import onnx

from tvmflow.models.zoo.network import Features, Network


def segnet(net: Network) -> onnx.ModelProto:
    """Four convolutions that put each pixel in one of two classes."""
    x = net.relu(net.batch_norm(net.conv(net.input("input0", (1, 3, 48, 48)), 4, 3)))
    x = net.relu(net.batch_norm(net.conv(net.conv(x, 4, 3, mean=0), 4, 3)))
    net.node("Softmax", net.conv(x, 2, mean=0).name, axis=1)
    return net.finish("output0", (1, 2, 48, 48))


def segnet3d(net: Network) -> onnx.ModelProto:
    """A deeper segnet for volumes, with eight convolutions at full resolution."""
    x = net.input("input0", (1, 1, 96, 96, 96))
    for channels in (4, 4, 8, 8, 8, 4, 4):
        x = _volume_layer(net, x, channels)
    net.node("Softmax", net.conv(x, 2, rank=3, mean=0).name, axis=1)
    return net.finish("output0", (1, 2, 96, 96, 96))


def _volume_layer(net: Network, x: Features, channels: int) -> Features:
    return net.relu(net.batch_norm(net.conv(x, channels, 3, rank=3)))


def matmul_add(net: Network) -> onnx.ModelProto:
    """A @ B + C. All three are inputs, so it has no weights."""
    shape = (1024, 1024)
    a, b, c = (net.input(name, shape).name for name in "ABC")
    net.node("Add", net.node("MatMul", a, b), c)
    return net.finish("out", shape)


def conv_pool(net: Network) -> onnx.ModelProto:
    """A 3x3 convolution of a 10x10 input, then a 2x2 max pool of stride 1."""
    net.max_pool(net.conv(net.input("input", (1, 1, 10, 10)), 1, 3, padded=False, mean=0), 2, stride=1)
    return net.finish("output", (1, 1, 7, 7))
