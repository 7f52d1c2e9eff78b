"""A random ONNX graph that grows a node at a time. ONNX Runtime runs each, and so says what is valid."""

import math
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

TYPES = (
    *["float32"] * 9,
    *["int32", "int64"] * 2,
    *("float16", "float64", "int8", "uint8", "int16", "uint16", "uint32", "uint64", "bool"),
)
EXTENTS = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33)
OPSETS = (11, 13, 18, 18, 21, 21, 23, 24, 26, 26)
MOST_ELEMENTS = 30_000

onnxruntime.set_default_logger_severity(4)


class Invalid(Exception):
    """ONNX Runtime doesn't take the node that was drawn."""


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    array: np.ndarray

    def __getattr__(self, name):
        return getattr(self.array, name)


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    values: dict[str, np.ndarray]
    """Of its inputs, and of what each node makes of them."""

    @property
    def samples(self):
        return {value.name: self.values[value.name] for value in self.model.graph.input}


def declared(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def model_of(nodes, values, constants, outputs, opset):
    """Whatever the nodes read and don't make is a constant, or else an input."""
    made = {name for node in nodes for name in node.output}
    read = dict.fromkeys(name for node in nodes for name in names_read(node) if name not in made)
    graph = helper.make_graph(
        nodes,
        "graph",
        [declared(name, values[name]) for name in read if name in values and name not in constants],
        [
            declared(name, values[name]) if name in values else onnx.ValueInfoProto(name=name)
            for name in outputs
        ],
        [numpy_helper.from_array(constants[name], name) for name in read if name in constants],
    )
    opsets = [helper.make_opsetid(*each) for each in (("", opset), ("com.microsoft", 1), ("ai.onnx.ml", 3))]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def names_read(node):
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from names_read(inner)


class Graph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.pick(OPSETS)
        self.nodes, self.values, self.constants, self.results = [], {}, {}, []
        self._names = 0

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, share=0.5):
        return bool(self.random.random() < share)

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def numbers(self, low, high, count):
        return [self.number(low, high) for _ in range(count)]

    def name(self):
        self._names += 1
        return f"v{self._names}"

    def shape(self, rank):
        shape = [self.pick(EXTENTS) for _ in range(rank)]
        while math.prod(shape) > 3000:
            shape[int(np.argmax(shape))] //= 2
        return tuple(shape)

    def axis(self, x):
        return self.number(-x.ndim, x.ndim - 1)

    def draw(self, shape, dtype):
        """Floats with ties and zeros among them, and integers that are small or fill their type."""
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype.kind == "f":
            values = self.random.uniform(0.1 if self.chance(0.2) else -2, 2, shape)
            return np.asarray(np.round(2 * values) / 2 if self.chance(0.25) else values, dtype)
        limits = np.iinfo(dtype)
        low, high = (limits.min, limits.max) if self.chance(0.35) else (max(limits.min, -9), 9)
        return np.asarray(self.random.integers(low, high, shape, dtype, endpoint=True))

    def input(self, array):
        name = self.name()
        self.values[name] = np.asarray(array)
        return Value(name, self.values[name])

    def either(self, array):
        """These values, as an input or as a constant."""
        return self.input(array) if self.chance() else np.asarray(array)

    def operand(self, operator, ranks=(0, 1, 2, 2, 3, 3, 4, 4, 5), shape=None, types=None):
        """An earlier result that is made to fit the operator, or else a new input."""
        types = [name for name in TYPES if name in (types or _types_of(operator, self.opset))]
        if not types:
            raise Invalid
        if self.results and self.chance(0.9):
            x = self.results[-1] if self.chance(0.8) else self.pick(self.results)
            if x.size and x.dtype.name not in types:
                x = self.cast(x, self.pick(types))
            if x.size and shape is not None:
                places = np.arange(math.prod(shape)).reshape(shape) % x.size
                return x if x.shape == tuple(shape) else self.add("Gather", self.reshape(x, [-1]), places)
            if x.size and x.ndim not in ranks:
                kept = x.shape[::-1][: max(self.pick(ranks), 1) - 1][::-1]
                x = self.reshape(x, [-1, *[1] * (min(ranks) - len(kept) - 1), *kept])
            if x.size and x.ndim in ranks:
                return x
        return self.input(
            self.draw(self.shape(self.pick(ranks)) if shape is None else shape, self.pick(types))
        )

    def beside(self, x, dtype=None):
        """Something that broadcasts with x: itself, another result, an input or a constant."""
        alike = [y for y in (x, *self.results) if (y.shape, y.dtype) == (x.shape, dtype or x.dtype)]
        if alike and self.chance(0.25):
            return self.pick(alike)
        shape = [n if self.chance(0.8) else 1 for n in x.shape][self.pick([0, 0, 1, x.ndim]) :]
        return self.either(self.draw(shape, dtype or x.dtype))

    def cast(self, x, dtype):
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x, shape):
        return self.add("Reshape", x, shape)

    def node(self, operator, *operands, count=1, **attributes):
        """An operand is a value, a name, an array, a list of integers or None."""
        domain, _, operator = operator.rpartition(".")
        names = []
        for operand in operands:
            if operand is None or isinstance(operand, str | Value):
                names.append(operand.name if isinstance(operand, Value) else operand or "")
            else:
                names.append(self.name())
                self.constants[names[-1]] = np.asarray(operand, np.int64 if type(operand) is list else None)
        outputs = [self.name() for _ in range(count)]
        return helper.make_node(
            operator, names, outputs, f"{operator}{self._names}", None, domain, **attributes
        )

    def add(self, operator, *operands, **attributes):
        return self.add_nodes(self.node(operator, *operands, **attributes))

    def add_nodes(self, *nodes):
        """Only the last node's results need to be tensors that numpy has."""
        model = model_of(nodes, self.values, self.constants, nodes[-1].output, self.opset)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), options)
            arrays = session.run(None, {value.name: self.values[value.name] for value in model.graph.input})
        except Exception as error:
            raise Invalid(str(error)) from None
        if any(array.size > MOST_ELEMENTS for array in arrays):
            raise Invalid("too large")
        self.nodes += nodes
        self.values |= zip(nodes[-1].output, arrays, strict=True)
        results = list(map(Value, nodes[-1].output, arrays))
        self.results += reversed(results)
        return results[0]

    def case(self):
        read = {name for node in self.nodes for name in names_read(node)}
        outputs = [value.name for value in self.results if value.name not in read or self.chance(0.15)]
        return Case(model_of(self.nodes, self.values, self.constants, outputs, self.opset), self.values)


def _types_of(operator, opset):
    if "." in operator or operator == "SimplifiedLayerNormalization":
        return ["float32"]
    if not onnx.defs.has(operator, opset):
        raise Invalid
    names = (
        text.removeprefix("tensor(")[:-1] for text in onnx.defs.get_schema(operator, opset).inputs[0].types
    )
    return [{"float": "float32", "double": "float64"}.get(name, name) for name in names]
