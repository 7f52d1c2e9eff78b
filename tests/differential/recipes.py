"""How to draw a node of each operator. A recipe may draw an invalid one, which is then thrown away."""

import math

import numpy as np
from onnx import TensorProto, helper

from tests.differential.growing import TYPES, Graph, Invalid, declared

RECIPES = {}
LAST = ("NonZero", "Compress", "Unique")
"""Their results' sizes depend on the data, so no node may follow."""


def recipe(operators):
    def register(function):
        RECIPES.update(dict.fromkeys(operators.split(), function))
        return function

    return register


def random_case(seed, operators=None):
    """A graph of one to four drawn operators, and of the nodes that make each fit the one before."""
    g = Graph(seed)
    wanted = g.number(1, 4)
    for _ in range(400):
        operator = g.pick(operators or sorted(RECIPES))
        before = list(g.nodes), list(g.results)
        for _ in range(3):
            try:
                RECIPES[operator](g, operator)
            except Invalid:
                g.nodes, g.results = map(list, before)
                continue
            wanted = 0 if operator in LAST else wanted - 1
            break
        if not wanted:
            break
    return g.case()


def some(g, **choices):
    """Attributes, each of which is left at its default half of the time."""
    return {name: g.pick(values) for name, values in choices.items() if g.chance()}


def indices(g, shape, extent, dtype=None):
    return g.either(g.random.integers(-extent, extent, shape).astype(dtype or g.pick(["int64", "int32"])))


@recipe(
    "Abs Neg Sign Reciprocal Sqrt Floor Ceil Round IsNaN Not BitwiseNot Exp Log Erf Sin Cos Tan Sinh Cosh "
    "Tanh Asin Acos Atan Asinh Acosh Atanh Relu Sigmoid HardSwish Softsign Softplus Mish Identity Dropout "
    "NonZero com.microsoft.Gelu com.microsoft.FastGelu com.microsoft.QuickGelu"
)
def plain(g, operator):
    g.add(operator, g.operand(operator))


ATTRIBUTES = {
    **{name: {"alpha": [0.3, 1.5]} for name in ("LeakyRelu", "Elu", "Celu", "Selu", "ThresholdedRelu")},
    "HardSigmoid": {"alpha": [1 / 6, -0.5], "beta": [0.0, 0.6]},
    "Shrink": {"bias": [1.0], "lambd": [1.5]},
    "Gelu": {"approximate": ["tanh"]},
    "IsInf": {"detect_negative": [0], "detect_positive": [0]},
    "Unique": {"sorted": [0]},
}


@recipe(" ".join(ATTRIBUTES))
def with_attributes(g, operator):
    g.add(operator, g.operand(operator), **some(g, **ATTRIBUTES[operator]))


@recipe(
    "Add Sub Mul Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor PRelu "
    "BitwiseAnd BitwiseOr BitwiseXor"
)
def binary(g, operator):
    x = g.operand(operator)
    g.add(operator, *[x, g.beside(x)][:: g.pick([1, 1, -1])])
    if g.results[-1].dtype == bool and g.chance(0.3):
        g.add("Not", g.results[-1])


@recipe("Div Mod")
def division(g, operator):
    x = g.operand(operator)
    y = g.beside(x)
    if x.dtype.kind != "f":
        values = np.asarray(getattr(y, "array", y))
        y = g.either(np.where((values == 0) | (values == -1), 3, values).astype(x.dtype))
    fmod = {"fmod": int(x.dtype.kind == "f" or g.chance())} if operator == "Mod" else {}
    g.add(operator, x, y, **fmod)


@recipe("Pow")
def power(g, operator):
    x = g.operand(operator)
    dtype = g.pick([x.dtype, x.dtype, "int64", "float32"])
    g.add(operator, x, g.either(np.array(g.pick([0, 1, 2, 2, 3, 5, 0.5, -1]), "float64").astype(dtype)))


@recipe("BitShift")
def shift(g, operator):
    x = g.operand(operator)
    amounts = g.random.integers(0, 8 * x.itemsize, x.shape).astype(x.dtype)
    g.add(operator, x, g.either(amounts), direction=g.pick(["LEFT", "RIGHT"]))


@recipe("Max Min Sum Mean")
def variadic(g, operator):
    x = g.operand(operator)
    g.add(operator, *[x, *(g.beside(x) for _ in range(g.number(1, 2)))][:: g.pick([1, -1])])


@recipe("Clip")
def clip(g, operator):
    x = g.operand(operator)
    g.add(operator, x, *(g.either(g.draw((), x.dtype)) if g.chance(0.75) else None for _ in range(2)))


@recipe("Where")
def where(g, _):
    x = g.operand("Identity")
    g.add("Where", g.beside(x, np.dtype(bool)), x, g.beside(x))


@recipe("Cast CastLike")
def cast(g, operator):
    x = g.operand(operator)
    if operator == "CastLike":
        g.add(operator, x, g.draw((), g.pick(TYPES)))
    elif g.chance(0.8):
        g.cast(x, g.pick(TYPES))
    else:
        narrow = g.node("Cast", x, to=TensorProto.BFLOAT16)
        g.add_nodes(narrow, g.node("Cast", narrow.output[0], to=TensorProto.FLOAT))


@recipe(
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum "
    "ReduceLogSumExp"
)
def reduction(g, operator):
    x = g.operand(operator)
    axes = [axis - x.ndim * g.chance() for axis in range(x.ndim) if g.chance()]
    if g.opset >= (13 if operator == "ReduceSum" else 18):
        g.add(operator, x, axes or None, **some(g, keepdims=[0]))
    else:
        g.add(operator, x, **some(g, keepdims=[0]), **({"axes": axes} if axes else {}))


ALONG_AN_AXIS = {
    **{name: {"keepdims": [0], "select_last_index": [1]} for name in ("ArgMax", "ArgMin")},
    **{name: {} for name in ("Softmax", "LogSoftmax", "Hardmax", "Flatten")},
    "LpNormalization": {"p": [1]},
}
RANKED = (1, 2, 2, 3, 4)


@recipe(" ".join(ALONG_AN_AXIS))
def along_an_axis(g, operator):
    x = g.operand(operator, RANKED)
    g.add(operator, x, axis=g.axis(x), **some(g, **ALONG_AN_AXIS[operator]))


@recipe("CumSum CumProd")
def running(g, operator):
    x = g.operand(operator, RANKED)
    g.add(operator, x, np.array(g.axis(x)), **some(g, exclusive=[1], reverse=[1]))


@recipe("TopK")
def top(g, operator):
    x = g.operand(operator, RANKED)
    axis = g.axis(x)
    g.add(operator, x, [g.number(1, x.shape[axis])], axis=axis, count=2, **some(g, largest=[0]))


@recipe("Reshape Squeeze Unsqueeze Transpose Expand Tile Trilu Compress")
def movement(g, operator):
    x = g.operand(operator, (2, 3, 4) if operator == "Trilu" else RANKED)
    order = g.random.permutation(x.ndim).tolist()
    operands, attributes = {
        "Reshape": ([[x.shape[axis] for axis in order[1:]] + [-1]], {}),
        "Squeeze": ([], {}),
        "Unsqueeze": ([[g.axis(x)]], {}),
        "Transpose": ([], {"perm": order}),
        "Expand": ([[2, *(n if n > 1 else g.number(1, 3) for n in x.shape)]], {}),
        "Tile": ([g.numbers(1, 3, x.ndim)], {}),
        "Trilu": ([g.either(np.array(g.number(-3, 3)))], some(g, upper=[0])),
        "Compress": ([g.either(g.draw(x.shape[-1:], bool))], {"axis": -1}),
    }[operator]
    g.add(operator, x, *operands, **attributes)


@recipe("Pad")
def pad(g, operator):
    x, mode = g.operand(operator, RANKED), g.pick(["constant", "constant", "edge", "reflect", "wrap"])
    amounts = [g.number(-(mode == "constant" and n > 2), min(n - 1, 2)) for n in 2 * x.shape]
    g.add(operator, x, amounts, g.either(g.draw((), x.dtype)) if g.chance() else None, mode=mode)


@recipe("Slice")
def cut(g, operator):
    x = g.operand(operator, RANKED)
    axis, step = g.axis(x), g.pick([1, 1, 2, 3, -1, -2])
    ends = sorted([g.number(0, x.shape[axis] - 1), g.pick([g.number(0, x.shape[axis]), 2**63 - 1])])
    start, end = ends if step > 0 else (ends[1], ends[0] - g.pick([0, 2**62]))
    g.add(operator, x, [start], [end], [axis], [step])


@recipe("Concat Split")
def parts(g, operator):
    x = g.operand(operator, RANKED)
    axis = g.axis(x)
    if operator == "Split":
        first = g.number(0, x.shape[axis])
        g.add(operator, x, [first, x.shape[axis] - first], axis=axis, count=2)
    else:
        shape = list(x.shape)
        shape[axis] = g.number(1, 9)
        g.add(operator, *[x, g.either(g.draw(shape, x.dtype)), x][g.number(0, 1) :], axis=axis)


@recipe("Shape Size ConstantOfShape Range EyeLike Constant")
def from_shapes(g, operator):
    x = g.operand("Add", (2,), types=["float32", "int64", "int32"])
    if operator == "ConstantOfShape":
        made = g.add(operator, list(x.shape))
    elif operator == "Range":
        made = g.add(operator, *(np.array(n, x.dtype) for n in (1, 2 * x.shape[1], 2)))
    elif operator == "Constant":
        made = g.add(
            operator, value=helper.make_tensor("", TensorProto.FLOAT, [], [g.pick([0.0, 1.0, -1.0])])
        )
    else:
        made = g.add(operator, x, **({"start": 1} if operator == "Shape" else {}))
    g.add(g.pick(["Add", "Mul"]), x, g.cast(made, x.dtype))


@recipe("Gather GatherElements ScatterElements")
def by_index(g, operator):
    x = g.operand(operator, RANKED)
    axis = g.axis(x)
    if operator == "ScatterElements":
        places = g.random.permuted(np.indices(x.shape)[axis], axis=axis).take([0], axis)
        updates = g.either(g.draw(places.shape, x.dtype))
        g.add(
            operator,
            x,
            g.either(places),
            updates,
            axis=axis,
            **some(g, reduction=["add", "mul", "max", "min"]),
        )
    else:
        shape = g.shape(g.number(0, 2)) if operator == "Gather" else x.shape
        g.add(operator, x, indices(g, shape, x.shape[axis]), axis=axis)


@recipe("GatherND ScatterND")
def by_tuple(g, operator):
    x = g.operand(operator, RANKED)
    depth = g.number(1, x.ndim)
    rows = g.random.permutation(math.prod(x.shape[:depth]))[: g.number(1, 5)]
    places = g.either(np.stack(np.unravel_index(rows, x.shape[:depth]), -1))
    if operator == "GatherND":
        g.add(operator, x, places)
    else:
        updates = g.either(g.draw((len(rows), *x.shape[depth:]), x.dtype))
        g.add(operator, x, places, updates, **some(g, reduction=["add", "mul", "max", "min"]))


@recipe("OneHot")
def one_hot(g, operator):
    x = g.operand(operator, (1, 2), types=["int64", "int32", "float32"])
    g.add(
        operator,
        x,
        np.array(g.number(1, 9), x.dtype),
        g.draw((2,), g.pick(["float32", "int64"])),
        axis=g.axis(x),
    )


@recipe("ReverseSequence")
def reverse(g, operator):
    x = g.operand(operator, (2, 3))
    g.add(operator, x, g.either(np.array(g.numbers(1, x.shape[0], x.shape[1]))))


@recipe("TensorScatter")
def cache(g, operator):
    x = g.operand(operator, (3, 4))
    update = g.input(g.draw((*x.shape[:-2], 1, x.shape[-1]), x.dtype))
    g.add(operator, x, update, g.either(np.array(g.numbers(0, x.shape[-2] - 1, len(x.array)))))


@recipe("DepthToSpace SpaceToDepth CenterCropPad")
def blocks(g, operator):
    x = g.operand(
        operator, shape=(g.number(1, 2), 4 * g.number(1, 5), 2 * g.number(1, 4), 2 * g.number(1, 5))
    )
    if operator == "CenterCropPad":
        g.add(operator, x, g.numbers(1, 9, 2), axes=[2, 3])
    else:
        g.add(operator, x, blocksize=2, **some(g, mode=["CRD"]))


@recipe("MatMul com.microsoft.FusedMatMul")
def product(g, operator):
    x = g.operand(operator, RANKED)
    shape = g.pick([(), g.shape(1), g.shape(1), g.shape(1)])
    batch = x.shape[:-2] if shape and g.chance() else ()
    g.add(operator, x, g.either(g.draw((*batch, x.shape[-1], *shape), x.dtype)))


@recipe("Gemm")
def gemm(g, operator):
    x, (columns,), turned = g.operand(operator, (2,)), g.shape(1), g.numbers(0, 1, 2)
    other = g.either(g.draw((x.shape[1 - turned[0]], columns)[:: 1 - 2 * turned[1]], x.dtype))
    bias = g.either(g.draw(g.pick([(), (columns,)]), x.dtype)) if g.chance() else None
    g.add(
        operator, x, other, bias, transA=turned[0], transB=turned[1], **some(g, alpha=[0.5], beta=[0.0, 2.0])
    )


@recipe("Einsum")
def einsum(g, operator):
    x = g.operand(operator, (3,))
    equation = g.pick(["abc,acd->abd", "abc,acd->db", "...c,...cd", "abc,acd->"])
    g.add(operator, x, g.either(g.draw((x.shape[0], x.shape[2], *g.shape(1)), x.dtype)), equation=equation)


def image(g, operator, rank=None, types=None):
    rank = rank or g.pick([1, 2, 2, 2, 3])
    size = g.numbers(3, (20, 13, 6)[rank - 1], rank)
    return g.operand(operator, shape=(g.pick([1, 1, 2]), g.pick([1, 2, 3, 4, 6, 16, 20]), *size), types=types)


def window(g, x):
    rank = x.ndim - 2
    kernel = g.numbers(1, 3, rank)
    attributes = {"kernel_shape": kernel} | some(g, strides=[g.numbers(1, 3, rank)])
    if g.chance(0.15):
        return attributes | {"auto_pad": g.pick(["SAME_UPPER", "SAME_LOWER", "VALID"]), "strides": [1] * rank}
    gaps = {"dilations": g.numbers(1, 2, rank)} if g.chance(0.25) else {}
    return attributes | gaps | some(g, pads=[[g.number(0, size - 1) for size in 2 * kernel]])


@recipe("Conv ConvTranspose")
def convolution(g, operator):
    if operator == "Conv" and g.chance(0.4):  # Such a one is computed by Winograd's algorithm.
        x = g.operand(operator, shape=(1, g.pick([24, 32, 48]), *g.numbers(11, 21, 2)), types=["float32"])
        weights = g.draw((g.pick([32, 40, 64]), x.shape[1], 3, 3), "float32") / 8
        g.add(operator, x, weights, pads=[1] * 4, strides=[g.pick([1, 1, 2])] * 2)
        return
    x = image(g, operator)
    channels, attributes = x.shape[1], window(g, x)
    groups = g.pick([n for n in (1, 1, 2, channels) if channels % n == 0])
    each = g.pick([1, 2, 5, 16])
    shape = (each * groups, channels // groups) if operator == "Conv" else (channels, each)
    weights = g.draw((*shape, *attributes["kernel_shape"]), x.dtype)
    bias = g.draw((each * groups,), x.dtype) if g.chance() else None
    g.add(operator, x, g.input(weights) if g.chance(0.2) else weights, bias, group=groups, **attributes)


@recipe("MaxPool AveragePool LpPool")
def pool(g, operator):
    x = image(g, operator)
    own = {"MaxPool": {"count": [2]}, "AveragePool": {"count_include_pad": [1]}, "LpPool": {"p": [1, 3]}}
    g.add(operator, x, **window(g, x), **some(g, ceil_mode=[1], **own[operator]))


@recipe("GlobalAveragePool GlobalMaxPool GlobalLpPool MeanVarianceNormalization LRN")
def whole_image(g, operator):
    x = image(g, operator, 2)
    g.add(operator, x, **({"size": g.pick([1, 3, 5]), "alpha": 0.1} if operator == "LRN" else {}))


@recipe("MaxUnpool")
def unpool(g, operator):
    x = image(g, operator, 2)
    places = g.random.permutation(4 * x.size)[: x.size].reshape(x.shape)
    g.add(operator, x, g.either(places), kernel_shape=[2, 2], strides=[2, 2])


@recipe("Col2Im")
def columns(g, operator):
    height, width = g.numbers(2, 6, 2)
    x = g.operand(operator, shape=(1, 4 * g.number(1, 3), (height - 1) * (width - 1)))
    g.add(operator, x, [height, width], [2, 2])


@recipe("BatchNormalization InstanceNormalization GroupNormalization")
def by_channel(g, operator):
    x = image(g, operator)
    weights = [g.draw(x.shape[1:2], x.dtype) for _ in range(3 if operator == "BatchNormalization" else 2)]
    variance = [abs(weights[0]) + 0.5] if weights[2:] else []
    groups = {"num_groups": g.pick([1, 2, x.shape[1]])} if operator == "GroupNormalization" else {}
    g.add(operator, x, *weights, *variance, **groups)


@recipe("LayerNormalization RMSNormalization")
def by_row(g, operator):
    x = g.operand(operator, RANKED)
    axis = g.pick([-1, g.axis(x)])
    weights = [g.either(g.draw(x.shape[axis:], x.dtype)) for _ in range(g.number(1, 2))]
    g.add(operator, x, *weights, axis=axis)


@recipe("com.microsoft.SkipLayerNormalization com.microsoft.BiasGelu")
def fused(g, operator):
    x = g.operand(operator, (3,))
    skip = [g.input(g.draw(x.shape, x.dtype))] if "Skip" in operator else []
    g.add(operator, x, *skip, g.draw(x.shape[-1:], x.dtype))


@recipe("Resize")
def resize(g, operator):
    x, mode = image(g, operator, 2), g.pick(["nearest", "linear", "linear", "cubic"])
    scales = np.array([1, 1, *(g.pick([0.5, 0.7, 1, 1.65, 2, 2, 3]) for _ in range(2))], "float32")
    sizes = [*x.shape[:2], *g.numbers(1, 24, 2)]
    if g.chance(0.2):  # With the channels last.
        scales, sizes = scales[[0, 2, 3, 1]], [x.shape[0], *sizes[2:], x.shape[3]]
    target = [scales] if g.chance() else [None, sizes]
    attributes = some(
        g,
        coordinate_transformation_mode=["asymmetric", "align_corners", "pytorch_half_pixel"],
        nearest_mode=["floor", "ceil", "round_prefer_ceil"],
    )
    g.add(operator, x, None, *target, mode=mode, **attributes)


@recipe("GridSample")
def grid_sample(g, operator):
    x = image(g, operator, 2)
    grid = g.either(g.draw((x.shape[0], *g.numbers(1, 6, 2), 2), x.dtype))
    modes = ["nearest", "cubic" if g.opset >= 20 else "bicubic"]
    g.add(operator, x, grid, **some(g, mode=modes, padding_mode=["border", "reflection"], align_corners=[1]))


@recipe("AffineGrid")
def affine_grid(g, operator):
    g.add(
        operator,
        g.operand(operator, shape=(2, 2, 3)),
        [2, 1, *g.numbers(2, 6, 2)],
        **some(g, align_corners=[1]),
    )


@recipe("RoiAlign")
def roi_align(g, operator):
    x, count = image(g, operator, 2), g.number(1, 4)
    corners = g.random.uniform(-1, 7, (count, 2))
    boxes = np.hstack([corners, corners + g.random.uniform(-2, 8, (count, 2)).clip(0)]).astype(x.dtype)
    attributes = some(g, sampling_ratio=[1, 2], spatial_scale=[0.5], output_height=[2], output_width=[3])
    mode = {"mode": "max"} if "sampling_ratio" in attributes and g.chance(0.3) else {}
    g.add(operator, x, g.either(boxes), g.either(np.zeros(count, "int64")), **attributes, **mode)


@recipe("DeformConv")
def deformable(g, operator):
    x = image(g, operator, 2)
    offsets = g.either(g.draw((x.shape[0], 8, x.shape[2] - 1, x.shape[3] - 1), x.dtype))
    g.add(operator, x, g.draw((3, x.shape[1], 2, 2), x.dtype), offsets)


@recipe("QuantizeLinear DequantizeLinear com.microsoft.QuantizeLinear com.microsoft.DequantizeLinear")
def quantise(g, operator):
    dtype = g.pick(["uint8", "int8"])
    x = g.operand(operator, (2, 3, 4), types=[dtype if "Dequantize" in operator else "float32"])
    shape = g.pick([(), x.shape[1:2]])
    g.add(operator, x, np.asarray(abs(g.draw(shape, "float32")) / 16 + 0.0125), g.draw(shape, dtype), axis=1)


@recipe("DynamicQuantizeLinear")
def dynamic_quantise(g, operator):
    g.add(operator, g.operand(operator), count=3)


@recipe("MatMulInteger QLinearMatMul ConvInteger QLinearConv")
def integer_product(g, operator):
    is_convolution = "Conv" in operator
    x = image(g, operator, 2, ["uint8"]) if is_convolution else g.operand(operator, (2, 3))
    shape = (g.number(1, 5), x.shape[1], 2, 2) if is_convolution else (x.shape[-1], *g.shape(1))
    weights = g.draw(shape, g.pick(["uint8", "int8"]))
    zeros, scale = [g.draw((), each.dtype) for each in (x, weights, x)], np.array(0.0173, "float32")
    if operator.startswith("QLinear"):
        g.add(operator, x, scale, zeros[0], weights, scale, zeros[1], scale, zeros[2])
    else:
        g.add(operator, x, weights, *zeros[:2])


def pair(g, dtype, shape=()):
    """A scale and a zero point."""
    return np.asarray(abs(g.draw(shape, "float32")) / 16 + 0.0125, "float32"), g.draw(shape, dtype)


@recipe("QDQ")
def between_pairs(g, _):
    """What a quantiser writes around a product, with its tensors' own signs and zero points."""
    dtype, weight_type, outputs = g.pick(["uint8", "int8"]), g.pick(["uint8", "int8"]), g.pick([1, 3, 8, 19])
    operator = g.pick(["Conv", "Conv", "MatMul", "Gemm"])
    if operator == "Conv":
        x, size = image(g, operator, 2, ["float32"]), g.number(1, 2)
        shape, axis, attributes = (
            (outputs, x.shape[1], size, size),
            0,
            some(g, pads=[[1, 0, 0, 1]], strides=[[2, 1]]),
        )
    else:
        x = g.operand(operator, (2,) if operator == "Gemm" else (2, 3), types=["float32"])
        attributes = some(g, transB=[1]) if operator == "Gemm" else {}
        shape, axis = ((outputs, x.shape[-1]), 0) if attributes else ((x.shape[-1], outputs), 1)
    given, parameters = pair(g, dtype), pair(g, weight_type, g.pick([(), (outputs,)]))
    x = g.add("DequantizeLinear", g.add("QuantizeLinear", x, *given), *given)
    weights = g.node("DequantizeLinear", g.draw(shape, weight_type), *parameters, axis=axis)
    bias = [g.draw((outputs,), "float32")] if operator != "MatMul" and g.chance() else []
    y = g.add_nodes(weights, g.node(operator, x, weights.output[0], *bias, **attributes))
    if g.chance():
        g.add("QuantizeLinear", y, *pair(g, dtype))


@recipe("com.microsoft.QLinearAdd com.microsoft.QLinearMul")
def quantised_arithmetic(g, operator):
    dtype = g.pick(["uint8", "int8"])
    x = g.operand(operator, (1, 2, 4), types=[dtype])
    g.add(operator, x, *pair(g, dtype), g.beside(x), *pair(g, dtype), *pair(g, dtype))


@recipe("com.microsoft.DynamicQuantizeMatMul com.microsoft.MatMulNBits")
def quantised_weights(g, operator):
    x, outputs = g.operand(operator, (2, 3)), g.pick([1, 3, 8, 19])
    depth, blocks = x.shape[-1], -(-x.shape[-1] // 16)
    if operator.endswith("Bits"):
        weights, scales = g.draw((outputs, blocks, 8), "uint8"), pair(g, "uint8", (outputs * blocks,))[0]
        sizes = {"K": depth, "N": outputs, "bits": 4, "block_size": 16}
        g.add(operator, x, weights, scales, **sizes, accuracy_level=g.pick([0, 4]))
    else:
        g.add(operator, x, g.draw((depth, outputs), "uint8"), *pair(g, "uint8", g.pick([(), (outputs,)])))


def own(names):
    return " ".join(f"com.microsoft.{name}" for name in names.split())


@recipe(own("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearConcat QLinearWhere"))
def quantised_function(g, operator):
    dtype = g.pick(["uint8", "int8"])
    x = g.operand(operator, (1, 2, 4), types=[dtype])
    given, result = (x, *pair(g, dtype)), pair(g, dtype)
    other = (g.either(g.draw(x.shape, dtype)), *pair(g, dtype))
    if operator.endswith("Concat"):
        g.add(operator, *result, *given, *other, axis=g.axis(x))
    elif operator.endswith("Where"):
        g.add(operator, g.beside(x, np.dtype(bool)), *given, *other, *result)
    elif operator.endswith("Softmax"):
        lowest = np.array(np.iinfo(dtype).min, dtype)
        g.add(operator, *given, np.float32(1 / 256), lowest, axis=g.axis(x), opset=g.pick([11, 13]))
    else:
        g.add(operator, *given, *result, **some(g, alpha=[0.3]) if operator.endswith("Relu") else {})


@recipe(own("QLinearAveragePool QLinearGlobalAveragePool NhwcMaxPool QLinearConv"))
def quantised_window(g, operator):
    dtype, is_last = g.pick(["uint8", "int8"]), g.number(0, 1)
    x = image(g, operator, 2, [dtype])
    size = g.numbers(1, min(2, x.shape[1]), 2)  # ONNX Runtime dies of an empty result.
    if operator.endswith("MaxPool"):
        g.add(operator, x, kernel_shape=size)
    elif operator.endswith("Conv"):
        weights = g.draw((g.pick([1, 5, 19]), x.shape[-1 if is_last else 1], *size), dtype)
        parameters = (*pair(g, dtype), weights, *pair(g, dtype), *pair(g, dtype))
        g.add(operator, x, *parameters, channels_last=is_last)
    else:
        window = {} if "Global" in operator else {"kernel_shape": size}
        g.add(operator, x, *pair(g, dtype), *pair(g, dtype), channels_last=is_last, **window)


@recipe(own("QGemm MatMulIntegerToFloat"))
def quantised_layer(g, operator):
    x, outputs = g.operand(operator, (2,), types=["uint8"]), g.pick([1, 3, 8, 19])
    weights, (scale, zero) = g.draw((x.shape[1], outputs), "uint8"), pair(g, "uint8")
    weight_scale, weight_zero = pair(g, "uint8", g.pick([(), (outputs,)]))
    if operator.endswith("Float"):
        g.add(operator, x, weights, scale, weight_scale, zero, weight_zero, g.draw((outputs,), "float32"))
    else:
        bias, result = g.draw((outputs,), "int8").astype("int32"), pair(g, "uint8")[: g.pick([0, 2])]
        g.add(operator, x, scale, zero, weights, weight_scale, weight_zero, bias, *result)


@recipe(own("QAttention"))
def quantised_attention(g, operator):
    x, (scale, zero) = g.operand(operator, shape=(1, g.number(1, 5), 4), types=["uint8"]), pair(g, "uint8")
    weights, bias = g.draw((4, 12), "uint8"), g.draw((12,), "float32")
    g.add(operator, x, weights, bias, scale, np.float32(0.002), None, zero, g.draw((), "uint8"), num_heads=2)


@recipe(own("QEmbedLayerNormalization"))
def quantised_embedding(g, operator):
    tokens = g.input(g.random.integers(0, 7, (1, g.number(1, 5)), "int32"))
    shapes = ((7, 4), (5, 4), None, (4,), (4,))
    tables = [(g.draw(shape, "uint8"), *pair(g, "uint8")) if shape else [None] * 3 for shape in shapes]
    values, scales, zeros = zip(*tables, strict=True)
    g.add(operator, tokens, None, *values, None, *scales, *zeros, count=2)


@recipe("RNN GRU LSTM")
def recurrent(g, operator):
    (steps, batch), width, hidden = g.numbers(1, 2, 2), g.number(1, 5), g.number(1, 5)
    x, gates = g.operand(operator, shape=(steps, batch, width)), {"RNN": 1, "GRU": 3, "LSTM": 4}[operator]
    weights = [g.draw((1, gates * hidden, n), x.dtype) for n in (width, hidden)]
    lengths = g.input(np.array(g.numbers(1, steps, batch), "int32")) if g.chance(0.3) else None
    g.add(operator, x, *weights, None, lengths, hidden_size=hidden, count=2, **some(g, direction=["reverse"]))


@recipe("DFT STFT")
def fourier(g, operator):
    x = g.operand(operator, shape=(g.number(1, 2), g.pick([8, 12, 16]), 1))
    g.add(operator, x, *([np.array(2), None, np.array(4)] if operator == "STFT" else []))


@recipe("Attention RotaryEmbedding")
def heads(g, operator):
    x = g.operand(operator, shape=(*g.numbers(1, 2, 2), g.number(1, 5), 2 * g.number(1, 4)))
    if operator == "Attention":
        g.add(operator, x, *(g.input(g.draw(x.shape, x.dtype)) for _ in range(2)), **some(g, is_causal=[1]))
    else:
        tables = [g.draw((6, x.shape[3] // 2), x.dtype) for _ in range(2)]
        places = g.input(g.random.integers(0, 6, (x.shape[0], x.shape[2])))
        g.add(operator, x, *tables, places, **some(g, interleaved=[1]))


@recipe("com.microsoft.Attention")
def fused_attention(g, operator):
    x = g.operand(operator, shape=(1, g.number(1, 5), 4))
    g.add(
        operator,
        x,
        g.draw((4, 12), x.dtype),
        g.draw((12,), x.dtype),
        num_heads=2,
        **some(g, unidirectional=[1]),
    )


@recipe(own("MultiHeadAttention GroupQueryAttention RotaryEmbedding"))
def attention_of_projections(g, operator):
    length = g.number(1, 4)
    x = g.operand(operator, shape=(1, length, 16))
    key, value = (g.input(g.draw(x.shape, x.dtype)) for _ in range(2))
    if "Rotary" in operator:
        tables = (g.draw((6, 4), x.dtype) for _ in range(2))
        g.add(
            operator, x, g.either(g.random.integers(0, 6, (1, length))), *tables, **some(g, interleaved=[1])
        )
    elif "Group" in operator:
        lengths = np.int32([length - 1]), np.array(length, "int32")
        g.add(operator, x, key, value, None, None, *lengths, count=3, num_heads=2, kv_num_heads=2)
    else:
        g.add(operator, x, key, value, num_heads=2, **some(g, unidirectional=[1]))


@recipe("SimplifiedLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization")
def simplified_normalisation(g, operator):
    x = g.operand(operator, (3,))
    skip = [g.input(g.draw(x.shape, x.dtype))] if "Skip" in operator else []
    g.add(operator, x, *skip, g.draw(x.shape[-1:], x.dtype), epsilon=1e-5)


@recipe(own("FusedConv FusedGemm"))
def fused_activation(g, operator):
    x = g.operand(operator, (4,) if "Conv" in operator else (2,))
    shape = (3, x.shape[1], 1, 1) if "Conv" in operator else (x.shape[1], 3)
    g.add(operator, x, g.draw(shape, x.dtype), activation=g.pick(["Relu", "Sigmoid", "Tanh"]))


def classical(names):
    return " ".join(f"ai.onnx.ml.{name}" for name in names.split())


@recipe(classical("Scaler Normalizer Binarizer Imputer ArrayFeatureExtractor FeatureVectorizer"))
def features(g, operator):
    x = g.operand(operator, (2,))
    row = g.draw(x.shape[1:], x.dtype).tolist()
    attributes = {
        "Scaler": {"offset": row, "scale": row[::-1]},
        "Normalizer": {"norm": g.pick(["MAX", "L1", "L2"])},
        "Binarizer": {"threshold": 0.5},
        "Imputer": {"imputed_value_floats": row, "replaced_value_float": g.pick([0.0, np.nan])},
        "FeatureVectorizer": {"inputdimensions": [g.number(1, 9)]},
    }
    chosen = [g.numbers(0, x.shape[1] - 1, 3)] if "Array" in operator else []
    g.add(operator, x, *chosen, **attributes.get(operator.rpartition(".")[2], {}))


@recipe(classical("LinearRegressor LinearClassifier"))
def linear_model(g, operator):
    x = g.operand(operator, (2,))
    weights = {"coefficients": g.draw(3 * x.shape[1], x.dtype).tolist(), "intercepts": [0.1, 0.7, -0.3]}
    own = {"targets": 3} if "Regressor" in operator else {"classlabels_ints": [4, 2, 9], "count": 2}
    g.add(operator, x, **weights, **own)


@recipe("com.microsoft.EmbedLayerNormalization")
def embedding(g, operator):
    tokens = g.input(g.random.integers(0, 7, (1, g.number(1, 5)), "int32"))
    tables = [g.draw(shape, "float32") for shape in ((7, 4), (5, 4), (4,), (4,))]
    g.add(operator, tokens, None, *tables[:2], None, *tables[2:], count=2)


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(g, operator):
    x = g.operand(operator, (2,))
    g.add(
        operator,
        x,
        g.input(g.random.integers(0, x.shape[1], len(x.array))),
        **some(g, reduction=["none", "sum"]),
    )


def body(inputs, nodes, outputs):
    """Inputs and outputs are pairs of a name and an array like its value."""
    return helper.make_graph(
        nodes, "body", *([declared(*pair) for pair in side] for side in (inputs, outputs))
    )


@recipe("If")
def branch(g, operator):
    """The division is in a branch that a zero divisor doesn't take."""
    x = g.operand("Div", types=["float32", "int32", "int64"])
    divisor = g.input(np.array(g.pick([0, 2, 3]), x.dtype))
    nodes = [g.node("Neg", x), g.node("Div", x, divisor)]
    spared, divided = (body([], [node], [(node.output[0], x.array)]) for node in nodes)
    g.add(operator, g.add("Equal", divisor, np.zeros((), x.dtype)), then_branch=spared, else_branch=divided)


@recipe("Loop Scan")
def loop(g, operator):
    x = g.operand("Add", shape=(g.number(1, 3), *g.shape(1)), types=["float32", "int32", "int64"])
    row, flag = x.array[0], np.array(True)
    state, item, step, going = (g.name() for _ in range(4))
    if operator == "Scan":
        node = g.node(g.pick(["Add", "Mul", "Max"]), state, item)
        inner = body([(state, row), (item, row)], [node], [(node.output[0], row)])
        g.add(operator, g.either(g.draw(row.shape, x.dtype)), x, body=inner, num_scan_inputs=1)
    else:
        nodes = [g.node("Identity", going), g.node(g.pick(["Add", "Mul", "Max"]), state, x)]
        inputs = [(step, np.array(0)), (going, flag), (state, x.array)]
        inner = body(inputs, nodes, [(nodes[0].output[0], flag), (nodes[1].output[0], x.array)])
        g.add(operator, np.array(g.number(1, 3)), g.either(g.draw((), bool)), x, body=inner)


@recipe("SequenceAt ConcatFromSequence SequenceConstruct SequenceInsert SequenceErase SplitToSequence")
def sequence(g, operator):
    x = g.operand("Identity", shape=(g.number(2, 4), *g.shape(1)))
    nodes = [g.node(operator, x) if operator == "SplitToSequence" else g.node("SequenceConstruct", x, x)]
    if operator in ("SequenceInsert", "SequenceErase"):
        nodes.append(g.node(operator, nodes[0].output[0], *([x] if operator == "SequenceInsert" else [])))
    if operator == "SequenceAt":
        g.add_nodes(*nodes, g.node(operator, nodes[-1].output[0], indices(g, (), 2, "int64")))
    else:
        g.add_nodes(
            *nodes, g.node("ConcatFromSequence", nodes[-1].output[0], axis=0, **some(g, new_axis=[1]))
        )


@recipe("Optional OptionalGetElement")
def optional(g, _):
    held = g.node("Optional", g.operand("Identity"))
    g.add_nodes(held, g.node("OptionalGetElement", held.output[0]))
