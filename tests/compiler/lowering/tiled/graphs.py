"""Seeded random ONNX graphs, made to hit odd sizes and every way of fusing."""

import math
import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

CHANNELS = (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 48)
EXTENTS = (1, 2, 5, 7, 8, 9, 11, 13, 16, 19, 20)
ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "Erf", "HardSwish", "Abs")


class RandomGraph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.values = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.shapes = [], [], [], {}

    def pick(self, *choices):
        return self.random.choice(choices)

    def input(self, *shape):
        name = f"input{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        self.shapes[name] = shape
        return name

    def image(self, rank):
        extents = EXTENTS if rank < 3 else EXTENTS[:6]
        return self.input(
            self.pick(1, 1, 2), self.pick(*CHANNELS), *(self.pick(*extents) for _ in range(rank))
        )

    def constant(self, values):
        name = f"constant{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def weight(self, *shape, fan_in=1):
        return self.constant((self.values.standard_normal(shape) / math.sqrt(fan_in)).astype("float32"))

    def node(self, operator, *inputs, **attributes):
        name = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        inferred = onnx.shape_inference.infer_shapes(self.model(), strict_mode=True).graph.value_info
        found = next(value for value in inferred if value.name == name)
        self.shapes[name] = tuple(dim.dim_value for dim in found.type.tensor_type.shape.dim)
        return name

    def model(self, *outputs):
        results = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, self.shapes[n]) for n in outputs]
        graph = helper.make_graph(self.nodes, "random", self.inputs, results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)

    def window(self, x, sizes, dilations=(1, 1, 2)):
        attributes = {"kernel_shape": [], "strides": [], "dilations": []}
        before, after = [], []
        for extent in self.shapes[x][2:]:
            size, dilation = self.pick(*sizes), self.pick(*dilations)
            pads = [self.random.randrange(size) for _ in range(2)]
            if (size - 1) * dilation + 1 > extent + sum(pads) or extent < dilation:
                size, dilation, pads = 1, 1, [0, 0]
            for values, value in zip(
                attributes.values(), (size, self.pick(1, 1, 2, 3), dilation), strict=True
            ):
                values.append(value)
            before.append(pads[0])
            after.append(pads[1])
        return attributes | {"pads": before + after}

    def convolution(self, x, outputs=None, groups=None, **window):
        channels = self.shapes[x][1]
        groups = groups or self.pick(1, 1, channels, math.gcd(channels, 4))
        outputs = outputs or (self.pick(*CHANNELS) if groups == 1 else groups * self.pick(1, 1, 2, 5))
        window = window or self.window(x, (1, 2, 3, 3, 5))
        shape = (outputs, channels // groups, *window["kernel_shape"])
        weights = self.weight(*shape, fan_in=math.prod(shape[1:]))
        if self.random.random() < 0.15:
            weights = self.input(*shape)
        return self.node("Conv", x, weights, self.weight(outputs), group=groups, **window)

    def pool(self, x):
        window = self.window(x, (2, 3), dilations=(1,))
        if self.pick(True, False):
            return self.node("MaxPool", x, **window)
        return self.node("AveragePool", x, count_include_pad=self.pick(0, 1), **window)

    def activation(self, x):
        y = self.node(self.pick(*ACTIVATIONS), x)
        return self.pick(lambda: y, lambda: self.node("Mul", x, y), lambda: self.node("Add", x, y))()

    def broadcast(self, x):
        shape = [self.pick(1, n) for n in self.shapes[x]][self.random.randrange(len(self.shapes[x])) :]
        return self.node(self.pick("Add", "Mul"), x, self.pick(self.weight, self.input)(*shape))

    def slice(self, x):
        axis = self.random.randrange(len(self.shapes[x]))
        extent = self.shapes[x][axis]
        start, step = self.random.randrange(extent), self.pick(1, 1, 2, -1)
        end = self.random.randint(start + 1, extent) if step > 0 else -extent - 1
        return self.node("Slice", x, *(self.constant([value]) for value in (start, end, axis, step)))

    def concat(self, x):
        parts = [x, self.activation(x), self.broadcast(x)][: self.pick(2, 3)]
        return self.node("Concat", *parts, axis=self.pick(1, 1, -1))

    def reshape(self, x, *shape):
        return self.node("Reshape", x, self.constant(shape))

    def shuffle(self, x):
        batch, channels, *rest = self.shapes[x]
        doubled = self.node("Concat", x, self.activation(x), axis=1)
        order = [0, 2, 1, *range(3, 3 + len(rest))]
        turned = self.node("Transpose", self.reshape(doubled, batch, 2, channels, *rest), perm=order)
        return self.reshape(turned, batch, 2 * channels, *rest)

    def transpose(self, x):
        rank = len(self.shapes[x])
        return self.node("Transpose", x, perm=self.random.sample(range(rank), rank))

    def softmax(self, x):
        return self.node("Softmax", x, axis=self.random.randrange(len(self.shapes[x])))

    def log_softmax(self, x):
        return self.node("LogSoftmax", x, axis=self.random.randrange(len(self.shapes[x])))

    def layer_norm(self, x):
        axis = self.pick(-1, -2)
        shape = self.shapes[x][axis:]
        return self.node(
            "LayerNormalization", x, self.weight(*shape), self.weight(*shape), axis=axis, epsilon=0.1
        )

    def reduce(self, x, keepdims=1):
        rank = len(self.shapes[x])
        axes = self.constant(self.random.sample(range(rank), self.random.randint(1, rank)))
        return self.node(
            self.pick("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"), x, axes, keepdims=keepdims
        )

    def matmul(self, x):
        *batch, rows, depth = self.shapes[x]
        other_batch = self.pick([], batch, [1] * len(batch))
        extent, make = self.pick(*CHANNELS, *EXTENTS), self.pick(self.weight, self.input)
        if self.pick(True, False):
            return self.node("MatMul", x, make(*other_batch, depth, extent))
        return self.node("MatMul", make(*other_batch, extent, rows), x)


def convolution(seed):
    graph = RandomGraph(seed)
    return graph.model(graph.activation(graph.convolution(graph.image(graph.pick(1, 2, 2, 3)))))


def pointwise(seed):
    """A 1x1 convolution between two others, on pixel counts that tiles and strips rarely divide."""
    graph = RandomGraph(seed)
    x = graph.image(graph.pick(1, 2, 2, 2, 3))
    ones = [1] * len(graph.shapes[x][2:])
    x = graph.convolution(x, graph.pick(*CHANNELS[1:]), 1, kernel_shape=ones)
    x = graph.pick(graph.activation, graph.concat, graph.shuffle)(x)
    strides, outputs = [graph.pick(1, 1, 2, 3) for _ in ones], (20, 84, 170)[seed % 3]
    y, shortcut = (graph.convolution(x, outputs, 1, kernel_shape=ones, strides=strides) for _ in range(2))
    return graph.model(graph.broadcast(graph.node("Add", y, shortcut)))


def winograd(seed):
    graph = RandomGraph(seed)
    x = graph.input(graph.pick(1, 2), graph.pick(32, 40), graph.pick(12, 15, 24), graph.pick(16, 22, 43))
    stride, pad = graph.pick(1, 1, 2), graph.pick(0, 1)
    window = {"kernel_shape": [3, 3], "strides": [stride] * 2, "pads": [pad] * 4}
    weights = graph.weight(graph.pick(48, 56, 64), graph.shapes[x][1], 3, 3, fan_in=300)
    return graph.model(graph.activation(graph.node("Conv", x, weights, **window)))


def chain(seed):
    graph = RandomGraph(seed)
    anchors = (graph.convolution, graph.pool, graph.softmax, graph.layer_norm, graph.reduce, graph.matmul)
    maps = (graph.activation, graph.broadcast, graph.slice, graph.concat, graph.shuffle, graph.transpose)
    x = first = graph.convolution(graph.image(graph.pick(1, 2, 2)))
    for steps in (maps, maps, anchors, maps):
        x = graph.pick(*steps)(x)
    last = graph.pick(lambda: x, lambda: graph.reduce(x, keepdims=0), lambda: graph.pick(*anchors)(x))()
    return graph.model(last, *graph.pick([], [], [first]))


def grouped(seed):
    """Groups that fill vectors, share them, and straddle them."""
    graph = RandomGraph(seed)
    groups, outputs = graph.pick(2, 3, 5, 8), (2, 3, 4, 8, 12, 16, 17, 24, 34)[seed % 9]
    x = graph.input(
        graph.pick(1, 2), groups * graph.pick(1, 4, 8, 10), *[graph.pick(5, 9)] * graph.pick(1, 2, 2)
    )
    x = graph.pick(x, graph.convolution(x, graph.shapes[x][1], 1))
    return graph.model(graph.activation(graph.convolution(x, groups * outputs, groups)))


def turned(seed):
    """A transposition, of sizes that its tiles rarely divide."""
    graph = RandomGraph(seed)
    x = graph.input(*(graph.pick(4, 5, 16, 19, 37) for _ in range(graph.pick(2, 3, 3))))
    rank = len(graph.shapes[x])
    x = graph.node("Transpose", x, perm=[rank - 1, *graph.random.sample(range(rank - 1), rank - 1)])
    return graph.model(graph.pick(lambda: x, lambda: graph.broadcast(x), lambda: graph.activation(x))())


def log_softmax(seed):
    graph = RandomGraph(seed)
    return graph.model(graph.log_softmax(graph.convolution(graph.image(graph.pick(1, 2)))))


def batched_product(seed):
    graph = RandomGraph(seed)
    x = graph.input(*(graph.pick(2, 3, 7) for _ in range(graph.pick(2, 3))), depth := graph.pick(*CHANNELS))
    x = graph.pick(lambda: x, lambda: graph.activation(x))()
    y = graph.node("MatMul", x, graph.pick(graph.weight, graph.input)(depth, graph.pick(*CHANNELS)))
    return graph.model(graph.broadcast(y))


def attention(seed):
    """Lengths that tiles rarely divide, and the forms of scale, mask and shared keys that exports have."""
    graph = RandomGraph(seed)
    batch = graph.pick((), (1,), (3,), (1, 2), (2, 3))
    queries, keys = graph.pick(16, 25, 48, 67), graph.pick(16, 21, 44, 264)
    depth, width = graph.pick(5, 16, 32), graph.pick(16, 20, 64)
    shared = graph.pick(batch, batch, (*batch[:-1], 1)[: len(batch)])
    order = [*range(len(shared)), len(shared) + 1, len(shared)]
    k = graph.pick(
        lambda: graph.node("Transpose", graph.input(*shared, keys, depth), perm=order),
        lambda: graph.pick(graph.input, graph.weight)(*shared, depth, keys),
    )()
    scores = graph.node("MatMul", graph.input(*batch, queries, depth), k)
    scores = graph.node("Mul", scores, graph.constant(np.float32(depth**-0.5)))
    causal = np.triu(np.full((queries, keys), -np.inf, "float32"), 1)
    masks = (lambda: graph.constant(causal), lambda: graph.input(keys), lambda: graph.input(queries, keys))
    views = [(-1,), (1, -1), batch] if seed % 3 == 2 else []

    def viewed(x):
        return graph.reshape(x, *views.pop(0), queries, keys) if views else x

    scores = viewed(scores)
    scores = graph.node("Add", scores, graph.pick(*masks)()) if seed % 4 else scores
    weights = graph.node("Softmax", viewed(scores))
    weights = graph.pick(lambda: weights, lambda: weights, lambda: graph.node("Relu", weights))()
    y = graph.node(
        "MatMul", viewed(weights), graph.pick(graph.input, graph.input, graph.weight)(*shared, keys, width)
    )
    return graph.model(graph.pick(lambda: y, lambda: graph.broadcast(y))())


def normalisation(seed):
    """Written out, over short and long rows, in the input's own order or after a convolution."""
    graph = RandomGraph(seed)
    x = graph.input(graph.pick(1, 2), graph.pick(3, 16, 35), graph.pick(1, 7, 33), graph.pick(5, 36, 264))
    x = graph.pick(lambda: x, lambda: graph.activation(x), lambda: graph.convolution(x))()
    axes = graph.constant(graph.pick([-1], [-1], [1], [2, 3], [1, 2, 3]))
    if seed % 2:
        x = graph.node("Sub", x, graph.node("ReduceMean", x, axes))
    square = graph.node(*graph.pick(("Mul", x, x), ("Pow", x, graph.constant(np.float32(2)))))
    spread = graph.node(graph.pick("ReduceMean", "ReduceSum", "ReduceMax"), square, axes)
    spread = graph.node("Sqrt", graph.node("Add", spread, graph.constant(np.float32(0.01))))
    return graph.model(graph.broadcast(graph.node("Div", x, spread)))


def light(seed):
    """Little arithmetic on a wide input, which is then not turned."""
    graph = RandomGraph(seed)
    channels = graph.pick(2, 6, 16)
    x = graph.input(
        graph.pick(1, 2), channels, *[graph.pick(3, 9)] * graph.pick(0, 1, 1), graph.pick(16, 29, 63)
    )
    steps = (
        graph.pool,
        lambda x: graph.convolution(x, channels, channels),
        lambda x: graph.convolution(x, 3 * channels, 2),
        lambda x: graph.convolution(x, 2, 1),
    )
    x = steps[seed % 4](x)
    return graph.model(graph.pick(lambda: x, lambda: graph.convolution(graph.activation(x)))())


def packed_heads(seed):
    """Queries, keys and values are slices of one tensor, and a row that is masked whole gives zeros."""
    graph = RandomGraph(seed)
    length, heads, size = graph.pick(16, 35, 64), graph.pick(1, 3), graph.pick(16, 24)
    x = graph.reshape(graph.input(1, length, 3 * heads * size), 1, length, 3 * heads, size)
    q, k, v = (
        graph.node("Slice", x, *(graph.constant([at]) for at in (part * heads, (part + 1) * heads, 2)))
        for part in range(3)
    )
    q, v = (graph.node("Transpose", each, perm=[0, 2, 1, 3]) for each in (q, v))
    scores = graph.node("MatMul", q, graph.node("Transpose", k, perm=[0, 2, 3, 1]))
    mask = np.triu(np.full((length, length), -np.inf, "float32"))
    weights = graph.node("Softmax", graph.node("Add", scores, graph.constant(mask)))
    weights = graph.node("Where", graph.node("IsNaN", weights), graph.constant(np.float32(0)), weights)
    return graph.model(graph.node("MatMul", weights, v))


def deep(seed):
    """Weights beyond the cache, and a reduction that can be cut. The input is read twice."""
    graph = RandomGraph(seed)
    depth = graph.pick(1024, 1100, 1031)
    if seed % 2:
        x = graph.input(1, depth, graph.pick(1, 5), graph.pick(7, 9))
        size = graph.pick(1, 1, 2)
        weights = graph.weight(depth if size == 1 else 104, depth, 1, size, fan_in=depth)
        y = graph.node("Conv", x, weights)
    else:
        x = graph.input(*graph.pick((), (2,)), graph.pick(1, 13, 50), depth)
        y = graph.node("MatMul", x, graph.weight(depth, graph.pick(depth, 104), fan_in=depth))
    return graph.model(graph.node("Add", x, y) if graph.shapes[x] == graph.shapes[y] else y)


def expanding(seed):
    """A 1x1 convolution of few channels, and the pool or depthwise convolution that alone reads it."""
    graph = RandomGraph(seed)
    x, outputs = graph.image(2), graph.pick(*CHANNELS[2:], 58)
    weights = graph.weight(outputs, graph.shapes[x][1], 1, 1, fan_in=graph.shapes[x][1])
    x = graph.activation(graph.node("Conv", x, weights, graph.weight(outputs)))
    if graph.pick(True, False, False):
        return graph.model(graph.pool(x))
    window = graph.window(x, (2, 3, 3, 5))
    taps = graph.weight(outputs, 1, *window["kernel_shape"])
    return graph.model(graph.activation(graph.node("Conv", x, taps, group=outputs, **window)))


def thin(seed):
    """A convolution that either layout could compute, between two that lie along the channels or alone."""
    graph = RandomGraph(seed)
    x = graph.input(
        graph.pick(1, 2), graph.pick(3, 12), *[graph.pick(3, 9)][: seed % 3], graph.pick(15, 16, 30)
    )
    rank = len(graph.shapes[x]) - 2

    def convolved(x, outputs, size, groups=1):
        weights = graph.weight(outputs, graph.shapes[x][1] // groups, *[size] * rank, fan_in=30)
        return graph.node(
            "Conv", x, weights, graph.weight(outputs), group=groups, pads=[size // 2] * 2 * rank
        )

    if seed % 4 == 3:
        return graph.model(graph.activation(convolved(x, 24, 3, 3)))
    return graph.model(graph.activation(convolved(convolved(x, 24, 1), graph.pick(1, 3, 5, 9), 3)))
