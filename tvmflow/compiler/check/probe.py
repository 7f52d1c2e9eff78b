"""A copy of an ONNX model that shows which of its results no two right implementations need share.

Six more inputs steer it. With `AS_IT_IS` it gives the model's own results, except where ONNX Runtime's are
arbitrary and a compiled model has chosen: a maximum over a NaN is NaN, for one, wherever that lies.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

OPSET = 9
"""The first with all the operators that a probe adds."""
NOISE = 10_007
"""How many random numbers a run gets. A prime, so that they don't repeat along any axis."""


class Setting(NamedTuple):
    shakes: bool = False
    """Move each computed value at random, by some rounding errors."""
    instead: float | None = None
    """A random share of this replaces each operand for which ONNX defines no result."""
    in_sums: bool = False
    """It also replaces each term that may overflow its sum, so that the order of the terms counts."""
    flips: bool = False
    """A NaN stands for a doubt, so each comparison with one gives the opposite."""
    spread: tuple[float, float] = (-1, 1)
    """Of the random shares."""

    def arrays(self, seed: int) -> list[NDArray[Any]]:
        numbers = (np.array(value, np.float32) for value in (self.shakes, self.instead or 0))
        noise = np.random.default_rng(seed).uniform(*self.spread, NOISE).astype(np.float32)
        return [
            *numbers,
            np.array(self.instead is not None),
            np.array(self.in_sums),
            np.array(self.flips),
            noise,
        ]


AS_IT_IS = Setting()
INPUTS = {
    **dict.fromkeys(("#shakes", "#instead"), TensorProto.FLOAT),
    **dict.fromkeys(("#if_undefined", "#if_huge", "#flips"), TensorProto.BOOL),
    "#noise": TensorProto.FLOAT,
}


class _Type(NamedTuple):
    shake: float
    huge: float
    """From here on, a sum of products may overflow."""


FLOATS: dict[int | None, _Type] = {
    TensorProto.FLOAT16: _Type(5e-4, 3e4),
    TensorProto.BFLOAT16: _Type(4e-3, 1e15),
    TensorProto.FLOAT: _Type(2e-6, 1e15),
    TensorProto.DOUBLE: _Type(4e-15, 1e150),
}
EXTREMES = {"MaxPool": 1, "GlobalMaxPool": 1, "ReduceMax": 1, "ReduceMin": -1}
CHOICES = frozenset({"ArgMax", "ArgMin", "Hardmax", "TopK", "Unique", "OneHot", "NonMaxSuppression"})
COMPARISONS = frozenset({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsInf"})
EXACT = frozenset(
    {
        *("Identity", "Constant", "ConstantOfShape", "Shape", "Size", "Dropout", "Cast", "CastLike"),
        *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Pad", "Trilu"),
        *("Concat", "Split", "Slice", "Gather", "GatherElements", "GatherND", "Compress", "NonZero"),
        *("DepthToSpace", "SpaceToDepth", "ReverseSequence", "CenterCropPad", "EyeLike", "MaxUnpool"),
        *("Relu", "ThresholdedRelu", "Clip", "Max", "Min", "Abs", "Neg", "Sign", "Floor", "Ceil", "Round"),
        *("IsNaN", "Where", "If", "Loop", "Scan", *COMPARISONS, *EXTREMES, *CHOICES),
    }
)
"""These round nothing."""
UNSUMMED = frozenset(
    {
        *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Reciprocal", "Sqrt", "Exp", "Log", "Erf", "Shrink"),
        *("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"),
        *("LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Gelu", "Mish", "Sigmoid", "Softplus", "Softsign"),
        *("HardSigmoid", "HardSwish", "Softmax", "LogSoftmax"),
    }
)
"""These round, but each infinity has one right result. Any other operator is taken to hold a sum."""
NO_NAN = {
    **dict.fromkeys(("QuantizeLinear", "DynamicQuantizeLinear", *CHOICES), 0),
    # Implementations differ in which of the values that have no weight they read.
    **dict.fromkeys(("GridSample", "RoiAlign", "DeformConv", "Resize", "Upsample", "DFT", "STFT"), 0),
}
"""From this operand on, ONNX doesn't say what a NaN gives."""
MASKING = {"Attention": 5, "MultiHeadAttention": 5, "GroupQueryAttention": 10}
"""ONNX Runtime's own attentions, with the operand that masks by an infinity. Some of its kernels read the
masked keys and some don't, so a NaN or an infinity in any other operand may or may not reach each result."""
DIVISORS = {"Reciprocal": 0, "Div": 1, "Pow": 0}
"""The sign of a zero counts here, and no maximum or sum settles it."""
IN_FLOAT32 = ("LayerNormalization", "RMSNormalization", "GroupNormalization")
"""By default these compute in float32, whatever their operands' type."""
TINY = 1e-34
"""Approximated functions give 0 for less."""


def write_probe(source: Path, prepared: Path, path: Path) -> None:
    model = onnx.load(source, load_external_data=False)
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), OPSET)
    if opset < OPSET:
        model = onnx.version_converter.convert_version(model, OPSET)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    model = onnx.shape_inference.infer_shapes(model)
    # ONNX can't infer the types that follow another runtime's operator. The repairs have.
    _Prober(_types(onnx.load(prepared, load_external_data=False).graph), opset).rewrite(model.graph)
    model.graph.input.extend(helper.make_tensor_value_info(name, kind, None) for name, kind in INPUTS.items())
    onnx.load_external_data_for_model(model, str(source.parent))
    onnx.save(model, path, save_as_external_data=model.ByteSize() > 2**30)


def _types(graph: onnx.GraphProto) -> dict[str, int]:
    values = (*graph.input, *graph.value_info, *graph.output)
    return {value.name: kind for value in values if (kind := value.type.tensor_type.elem_type)}


class _Prober:
    def __init__(self, types: dict[str, int], opset: int) -> None:
        self._types, self._opset = types, opset
        self._numbers = itertools.count()
        self._nodes: list[onnx.NodeProto] = []
        self._shared: dict[Hashable, str] = {}

    def rewrite(self, graph: onnx.GraphProto) -> None:
        outer, self._nodes, shared = self._nodes, [], dict(self._shared)
        self._types |= _types(graph)
        for weight in graph.initializer:
            self._types.pop(weight.name, None)
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.type == onnx.AttributeProto.GRAPH:
                    self.rewrite(attribute.g)
            self._node(node)
        rewritten, self._nodes, self._shared = onnx.GraphProto(node=self._nodes), outer, shared
        del graph.node[:]
        graph.node.extend(rewritten.node)

    def _node(self, node: onnx.NodeProto) -> None:
        operator, first = node.op_type, next(iter(node.input), "")
        spoiled = self._spoiled(node)
        for index, name in self._floats(node.input):
            node.input[index] = self._operand(node, index, name)
        self._nodes.append(node)
        if operator in COMPARISONS and (operands := [name for _, name in self._floats(node.input)]):
            result, node.output[0] = node.output[0], f"#{next(self._numbers)}"
            nans = (self._op("IsNaN", self._wide(name, self._types[name])) for name in operands)
            doubt = self._op("And", functools.reduce(functools.partial(self._op, "Or"), nans), "#flips")
            self._nodes.append(helper.make_node("Xor", [node.output[0], doubt], [result]))
        if operator == "Constant":  # Such as a Resize's scales, which must stay as they are.
            self._types.pop(node.output[0], None)
        for index, name in self._floats(node.output):
            if operator in EXTREMES or operator not in EXACT:
                node.output[index] = inner = f"#{next(self._numbers)}"
                kind = self._types[name]
                value = self._wide(inner, kind)
                if operator in EXTREMES:
                    value = self._settled_extreme(node, self._wide(first, kind), value, kind)
                else:
                    if operator == "MeanVarianceNormalization":
                        value = self._settled_deviation(node, self._wide(first, kind), value, kind)
                    if spoiled and not index:
                        value = self._op("Where", spoiled, self._instead(value, kind), value)
                    by = (
                        max(FLOATS[kind].shake, FLOATS[TensorProto.FLOAT].shake)
                        if operator in IN_FLOAT32
                        else None
                    )
                    value = self._shaken(self._flushed(value, operator, first, kind), kind, by)
                self._nodes.append(helper.make_node("Identity", [self._narrow(value, kind)], [name]))
        if operator == "MaxPool" and any(node.output[1:]) and self._types.get(first) in FLOATS:
            self._settle_places(node, self._wide(first, self._types[first]))

    def _spoiled(self, node: onnx.NodeProto) -> str | None:
        """Whether this run replaces an attention's result, because an operand isn't finite."""
        if node.domain != "com.microsoft" or node.op_type not in MASKING:
            return None
        spoiled = []
        for index, name in self._floats(node.input):
            if index != MASKING[node.op_type]:
                x = self._wide(name, self._types[name])
                spoiled.append(self._op("IsNaN", self._op("ReduceSum", self._op("Sub", x, x), keepdims=0)))
        if not spoiled:
            return None
        return self._op("And", functools.reduce(functools.partial(self._op, "Or"), spoiled), "#if_undefined")

    def _operand(self, node: onnx.NodeProto, index: int, name: str) -> str:
        operator, kind = node.op_type, self._types[name]
        if operator in ("Resize", "Upsample", "Range") and index:  # These give the result's shape.
            return name
        x, doubts = self._wide(name, kind), []
        if DIVISORS.get(operator) == index:
            flipped = self._shaken(x, kind, by=3)
            return self._narrow(self._op("Where", self._is_below(x, 1e-45, kind), flipped, x), kind)
        # In float64, ONNX Runtime takes the logarithm of a NaN to be a number.
        is_sloppy = kind == TensorProto.DOUBLE and operator in ("LogSoftmax", "SoftmaxCrossEntropyLoss")
        if operator in ("Cast", "CastLike") and (limits := self._integer_limits(node.output[0])):
            low, high = (self._number(limit, kind) for limit in limits)
            inside = self._op("And", self._op("Greater", x, low), self._op("Less", x, high))
            doubts.append(self._op("And", self._op("Not", inside), "#if_undefined"))
        if index >= NO_NAN.get(operator, len(node.input)) or is_sloppy:
            doubts.append(self._op("And", self._op("IsNaN", x), "#if_undefined"))
        if sums := is_sloppy or (operator not in EXACT and operator not in UNSUMMED):
            is_huge = self._op("Greater", self._op("Abs", x), self._number(FLOATS[kind].huge, kind))
            doubts.append(self._op("And", is_huge, "#if_huge"))
        if not doubts:
            return name
        instead = self._instead(x, kind)
        x = self._shaken(x, kind) if sums else x
        for doubt in doubts:
            x = self._op("Where", doubt, instead, x)
        # A NaN that stands for a doubt must show in the result.
        if operator in ("ArgMax", "ArgMin", "Hardmax"):
            winner = self._number(-np.inf if operator == "ArgMin" else np.inf, kind)
            x = self._op("Where", self._op("And", self._op("IsNaN", x), "#if_undefined"), winner, x)
        return self._narrow(x, kind)

    def _instead(self, x: str, kind: int) -> str:
        return self._noise(x, kind, lambda noise: self._op("Mul", noise, self._input("#instead", kind)))

    def _settled_extreme(self, node: onnx.NodeProto, x: str, result: str, kind: int) -> str:
        def anywhere(condition: str) -> str:
            marks = self._op("Cast", condition, to=_working(kind))
            reached = self._again(node, self._op("Mul", marks, self._number(EXTREMES[node.op_type], kind)))
            return self._op("Greater", self._op("Abs", reached), self._number(0, kind))

        if node.op_type.endswith("Pool"):  # Some of ONNX Runtime's start from the lowest finite value.
            bottom = self._number(-np.inf, kind)
            result = self._op("Where", anywhere(self._op("Greater", x, bottom)), result, bottom)
        return self._op("Where", anywhere(self._op("IsNaN", x)), self._number(np.nan, kind), result)

    def _settle_places(self, node: onnx.NodeProto, x: str) -> None:
        """A window with a NaN gives the place of its first."""
        result, node.output[1], places = node.output[1], f"#{next(self._numbers)}", f"#{next(self._numbers)}"
        marks = self._again(node, self._op("Cast", self._op("IsNaN", x), to=TensorProto.FLOAT))
        self._nodes[-1].output.append(places)
        has_nan = self._op("Cast", marks, to=TensorProto.BOOL)
        self._nodes.append(helper.make_node("Where", [has_nan, places, node.output[1]], [result]))

    def _settled_deviation(self, node: onnx.NodeProto, x: str, result: str, kind: int) -> str:
        """ONNX Runtime divides 0 by 0 for equal values. So a NaN stands only if unequal ones give it too."""
        size = self._op("Add", self._op("Abs", x), self._number(1, kind))
        unequal = self._again(node, self._op("Mul", size, self._noise(x, kind)))
        is_spurious = self._op("And", self._op("IsNaN", result), self._op("Not", self._op("IsNaN", unequal)))
        return self._op("Where", is_spurious, self._number(0, kind), result)

    def _again(self, node: onnx.NodeProto, x: str) -> str:
        result = self._op(node.op_type, x, *node.input[1:])
        self._nodes[-1].attribute.extend(node.attribute)
        return result

    def _shaken(self, x: str, kind: int, by: float | None = None) -> str:
        share = self._number(by or FLOATS[kind].shake, kind)
        size = self._once(("shake", share), lambda: self._op("Mul", self._input("#shakes", kind), share))
        factors = self._noise(
            x, kind, lambda noise: self._op("Add", self._op("Mul", noise, size), self._number(1, kind))
        )
        return self._op("Mul", x, factors)

    def _flushed(self, y: str, operator: str, x: str, kind: int) -> str:
        """A shaken run gives 0 where another implementation may."""
        if operator in ("DFT", "STFT"):  # ONNX Runtime's sine of a half turn isn't 0.
            largest = self._op("ReduceMax", self._op("Abs", self._wide(x, kind)), keepdims=0)
            is_small = self._op(
                "Less", self._op("Abs", y), self._op("Mul", largest, self._number(1e-5, kind))
            )
        elif operator in UNSUMMED and operator not in ("Add", "Sub", "Mul", "Div"):
            is_small = self._is_below(y, TINY, kind)
        else:
            return y
        kept = self._op("Sub", self._number(1, kind), self._input("#shakes", kind))
        return self._op("Where", is_small, self._op("Mul", y, kept), y)

    def _is_below(self, x: str, size: float, kind: int) -> str:
        return self._op("Less", self._op("Abs", x), self._number(size, kind))

    def _noise(self, x: str, kind: int, scale: Callable[[str], str] = str) -> str:
        """Random numbers in the shape of `x`. They go through `scale` before they are repeated.

        ONNX Runtime lacks the latest random operators, and the oldest Slice can't cut `#noise` to size.
        """
        seed = next(self._numbers) % NOISE
        if self._opset <= OPSET:
            return scale(
                self._op("RandomUniformLike", x, low=-1.0, high=1.0, seed=float(seed), dtype=_working(kind))
            )
        start, period, two = (self._constant(np.array([n])) for n in (seed, NOISE, 2))
        size, shape = (
            self._once((name, x), functools.partial(self._op, name, x)) for name in ("Size", "Shape")
        )
        repeats = self._once(("repeats", x), lambda: self._op("Add", self._op("Div", size, period), two))
        repeated = self._op("Tile", scale(self._input("#noise", kind)), repeats)
        cut = self._op("Slice", repeated, start, self._op("Add", start, size))
        return self._op("Reshape", cut, shape, **({"allowzero": 1} if self._opset >= 14 else {}))

    def _floats(self, names: Any) -> Iterator[tuple[int, str]]:
        return ((index, name) for index, name in enumerate(list(names)) if self._types.get(name) in FLOATS)

    def _integer_limits(self, name: str) -> tuple[float, float] | None:
        dtype = helper.tensor_dtype_to_np_dtype(self._types.get(name, TensorProto.FLOAT))
        return (np.iinfo(dtype).min - 1.0, np.iinfo(dtype).max + 1.0) if dtype.kind in "iu" else None

    def _wide(self, name: str, kind: int) -> str:
        return name if kind == _working(kind) else self._op("Cast", name, to=TensorProto.FLOAT)

    def _narrow(self, name: str, kind: int) -> str:
        return name if kind == _working(kind) else self._op("Cast", name, to=kind)

    def _input(self, name: str, kind: int) -> str:
        return self._once((name, _working(kind)), lambda: self._op("Cast", name, to=_working(kind)))

    def _number(self, value: float, kind: int) -> str:
        return self._constant(np.array(value, helper.tensor_dtype_to_np_dtype(_working(kind))))

    def _constant(self, array: NDArray[Any]) -> str:
        key = (array.dtype.name, array.tobytes())
        return self._once(key, lambda: self._op("Constant", value=numpy_helper.from_array(array)))

    def _once(self, key: Hashable, make: Callable[[], str]) -> str:
        """A probe has many times the nodes of its model, and each costs time to write and to open."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def _op(self, operator: str, *operands: str, **attributes: Any) -> str:
        name = f"#{next(self._numbers)}"
        self._nodes.append(helper.make_node(operator, operands, [name], **attributes))
        return name


def _working(kind: int) -> int:
    """ONNX Runtime has few kernels for 16-bit floats."""
    return kind if kind == TensorProto.DOUBLE else TensorProto.FLOAT
