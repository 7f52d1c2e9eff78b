"""The nodes that compute a product in lower precision. They are standard, so ONNX Runtime runs them too."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tvmflow.cuts.steps import all_nodes
from tvmflow.domain.build_plan import BuildPlan
from tvmflow.domain.model import ROUNDS_A_PRODUCT
from tvmflow.domain.precision import Lower, Range
from tvmflow.errors import InputError
from tvmflow.models.arrays import Array
from tvmflow.models.precision.calibration import factors_of
from tvmflow.models.precision.products import Product, products_of

_HALVES = {"float16": TensorProto.FLOAT16, "bfloat16": TensorProto.BFLOAT16}


def lowered(exact: onnx.ModelProto, plan: BuildPlan) -> onnx.ModelProto | None:
    """Return a copy with the plan's precisions, or None if that changes no product."""
    wanted = {
        product.node.output[0]: (product, precision)
        for product in products_of(exact.graph)
        if (precision := plan.precision_of(product.origin)) and product.takes(precision)
    }
    if not wanted:
        return None
    converter = _Converter(exact, plan.ranges)
    for node in exact.graph.node:
        if node.output[0] in wanted:
            converter.convert(*wanted[node.output[0]], node.output[0])
        else:
            converter.nodes.append(node)
    return converter.model()


def switchable(
    exact: onnx.ModelProto, options: Sequence[tuple[Sequence[str], Lower]], ranges: Mapping[str, Range]
) -> onnx.ModelProto:
    """Return a copy with one more input for each option. If true, it gives those nodes that precision."""
    converter, products = (
        _Converter(exact, ranges),
        {each.node.output[0]: each for each in products_of(exact.graph)},
    )

    def choose(product: Product, left: Sequence[int], result: str) -> None:
        if not left:
            converter.again(product, product.node.input, result)
            return
        branches = {
            "then_branch": converter.branch(lambda y: converter.convert(product, options[left[0]][1], y)),
            "else_branch": converter.branch(lambda y: choose(product, left[1:], y)),
        }
        converter.add(product, "If", f"#switch{left[0]}", result=result, **branches)

    for node in exact.graph.node:
        if product := products.get(node.output[0]):
            own = [
                n
                for n, (nodes, kind) in enumerate(options)
                if product.origin in nodes and product.takes(kind)
            ]
            choose(product, own, node.output[0])
        else:
            converter.nodes.append(node)
    model = converter.model()
    model.graph.input.extend(
        helper.make_tensor_value_info(f"#switch{n}", TensorProto.BOOL, []) for n in range(len(options))
    )
    return model


class _Converter:
    def __init__(self, exact: onnx.ModelProto, ranges: Mapping[str, Range]) -> None:
        self._exact, self._ranges = exact, ranges
        self._weights = {tensor.name: tensor for tensor in exact.graph.initializer}
        values = (*exact.graph.input, *exact.graph.value_info, *exact.graph.output)
        self._types = {value.name: value.type for value in values}
        self._names = (name for n in itertools.count() if (name := f"low{n}") and not self._has(name))
        # Reports trace a node that is named `name#1` back to the model's node `name`.
        self._numbers = itertools.count(len(exact.graph.node))
        self._shared: dict[Hashable, str] = {}
        self._values: list[onnx.ValueInfoProto] = []
        self.nodes: list[onnx.NodeProto] = []

    def _has(self, name: str) -> bool:
        return name in self._weights or name in self._types

    def model(self) -> onnx.ModelProto:
        exact, read = (
            self._exact,
            _names_read(self.nodes) | {value.name for value in self._exact.graph.output},
        )
        model = onnx.ModelProto(
            ir_version=exact.ir_version, opset_import=exact.opset_import, metadata_props=exact.metadata_props
        )
        graph = model.graph
        graph.name = exact.graph.name
        graph.node.extend(self.nodes)
        graph.input.extend(exact.graph.input)
        graph.output.extend(exact.graph.output)
        graph.value_info.extend([*exact.graph.value_info, *self._values])
        for name in (name for name in self._weights if name in read):
            graph.initializer.add().CopyFrom(self._weights[name])
        return model

    def branch(self, fill: Callable[[str], object]) -> onnx.GraphProto:
        outer, result = (self.nodes, self._shared, self._values), next(self._names)
        self.nodes, self._shared, self._values = [], {}, []
        fill(result)
        graph = helper.make_graph(
            self.nodes, result, [], [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)]
        )
        self.nodes, self._shared, self._values = outer
        return graph

    def convert(self, product: Product, precision: Lower, result: str) -> None:
        """A product of two 16-bit floats is exact in float32, so rounding the operands says it all."""
        if precision == "int8":
            self._in_integers(product, result)
        else:
            rounded = [self._rounded(product, name, precision) for name in product.node.input[:2]]
            self.again(product, [*rounded, *product.node.input[2:]], result)

    def again(self, product: Product, operands: Sequence[str], result: str) -> None:
        node = product.node
        self.nodes.append(helper.make_node(node.op_type, operands, [result], node.name))
        self.nodes[-1].attribute.extend(node.attribute)

    def add(
        self,
        product: Product,
        operator: str,
        *operands: str | Array,
        like: tuple[str, int] | None = None,
        result: str | None = None,
        **attributes: Any,
    ) -> str:
        """`like` has the tensor whose shape the result has, and the result's element type."""
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        if result is None:
            result = next(self._names)
        if like and not self._has(result):
            self._values.append(onnx.ValueInfoProto(name=result, type=self._types[like[0]]))
            self._values[-1].type.tensor_type.elem_type = like[1]
        name = f"{product.origin}#{next(self._numbers)}"
        self.nodes.append(helper.make_node(operator, names, [result], name, **attributes))
        return result

    def _constant(self, values: Array) -> str:
        name = next(self._names)
        self._weights[name] = numpy_helper.from_array(np.asarray(values), name)
        return name

    def _once(self, key: Hashable, make: Callable[[], str]) -> str:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def _rounded(self, product: Product, name: str, precision: Lower) -> str:
        """Other readers don't see the rounded copy."""

        def there_and_back() -> str:
            kind = _HALVES[precision]
            half = self.add(product, "Cast", name, like=(name, kind), to=kind, doc_string=ROUNDS_A_PRODUCT)
            return self.add(product, "Cast", half, like=(name, TensorProto.FLOAT), to=TensorProto.FLOAT)

        def weights() -> str:
            values = numpy_helper.to_array(self._weights[name])
            with np.errstate(over="ignore"):
                half = values.astype(helper.tensor_dtype_to_np_dtype(_HALVES[precision])).astype(np.float32)
            if (overflowed := np.isinf(half) & np.isfinite(values)).any():
                raise InputError(
                    f"The node {product.origin!r} has a weight of {values[overflowed][0]:g}, which "
                    f"{precision} can't hold. Tune this model without --precision {precision}."
                )
            return self._constant(half)

        return self._once((name, precision), weights if name in self._weights else there_and_back)

    def _in_integers(self, product: Product, result: str) -> None:
        """Inputs get one zero point, and each output's weights a scale of their own, around zero."""
        node, found, weights = product.node, self._ranges.get(product.key), product.weights
        if found is None or len(found.boosts) != weights.shape[1]:
            raise InputError(
                f"The build plan has no range for the node {product.origin!r}. Tune the model again."
            )
        x, y, is_convolution = node.input[0], node.output[0], node.op_type == "Conv"
        taps, step, factors = [1] * (weights.ndim - 2), (found.high - found.low) / 255, factors_of(found)
        zero, real, whole = np.array(round(-found.low / step), np.uint8), TensorProto.FLOAT, TensorProto.INT32

        def in_bytes() -> str:
            steps = self.add(
                product, "Mul", x, (factors / step).astype(np.float32).reshape(-1, *taps), like=(x, real)
            )
            return self.add(
                product, "QuantizeLinear", steps, np.ones((), np.float32), zero, like=(x, TensorProto.UINT8)
            )

        weights = weights / factors.astype(np.float32).reshape(-1, *taps)
        scales = _scales(weights, found.small_pairs)
        levels = (np.round(weights / np.where(scales, scales, 1)).clip(-127, 127) + 128).astype(np.uint8)
        operands = (
            self._once((x, found), in_bytes),
            levels if is_convolution else levels.T,
            zero,
            np.array(128, np.uint8),
        )
        if is_convolution:
            sums = self.add(product, "ConvInteger", *operands, like=(y, whole))
            self.nodes[-1].attribute.extend(node.attribute)
        else:
            sums = self.add(product, "MatMulInteger", *operands, like=(y, whole))
        alpha, beta = (np.array(product.attributes.get(name, 1), np.float32) for name in ("alpha", "beta"))
        bias = next(filter(None, node.input[2:]), None)
        total = self.add(product, "Cast", sums, like=(y, real), to=real)
        factor = (scales * step * alpha).astype(np.float32).reshape(-1, *taps)
        total = self.add(product, "Mul", total, factor, like=(y, real), result=None if bias else result)
        if bias in self._weights:
            values = numpy_helper.to_array(self._weights[bias]) * beta
            self.add(
                product, "Add", total, values.reshape(-1, *taps) if is_convolution else values, result=result
            )
        elif bias:
            shaped = self.add(product, "Reshape", bias, np.array([-1, *taps])) if is_convolution else bias
            self.add(product, "Add", total, self.add(product, "Mul", shaped, beta), result=result)


def _scales(weights: Array, small_pairs: bool) -> Array:
    """Rounding adds at most 1 to a pair's sum, which then is still within `GREATEST_PAIR`."""
    parts = [weights, weights[:, :-1:2] + weights[:, 1::2]] if small_pairs else [weights]
    others = tuple(range(1, weights.ndim))
    return np.asarray(np.max([np.abs(part).max(others, keepdims=True, initial=0) for part in parts], 0) / 127)


def _names_read(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    return {name for node in all_nodes(nodes) for name in node.input}
