"""A builder for ONNX networks whose seeded weights behave like trained ones.

Plain random weights make a deep network's signal die out or blow up, and then its outputs check nothing.
So each feature map carries an estimate of its channels' means and variances, and each layer is scaled to
give a variance of 1, as training with batch norm would. No data is run: weights are the same on any machine.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tvmflow.models.arrays import Array

SEEDED_MARK = ("tvmflow.weights", "seeded")

# Keeps most values on an activation's linear side. Centred on its bend, a deep network is chaotic, and
# magnifies rounding errors until two correct runtimes disagree.
ACTIVE_MEAN = 1.0

_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(32)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


@dataclass(frozen=True)
class Features:
    """A tensor with channels on its second axis."""

    name: str
    mean: Array
    variance: Array

    @property
    def channels(self) -> int:
        return len(self.mean)

    def named(self, name: str) -> "Features":
        return replace(self, name=name)


class Network:
    def __init__(self, name: str, seed: int) -> None:
        self._graph = onnx.GraphProto(name=name)
        self._random = np.random.default_rng(seed)
        self._counts: Counter[str] = Counter()
        self._has_weights = False

    def input(self, name: str, shape: Sequence[int]) -> Features:
        self._graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return Features(name, np.zeros(shape[1]), np.full(shape[1], 1 / 3))

    def finish(self, name: str, shape: Sequence[int], opset: int = 17) -> onnx.ModelProto:
        """Make the last node's result the model's output."""
        self._graph.node[-1].output[0] = name
        self._graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        model = helper.make_model_gen_version(
            self._graph, opset_imports=[helper.make_opsetid("", opset)], producer_name="tvmflow"
        )
        if self._has_weights:
            helper.set_model_props(model, dict([SEEDED_MARK]))
        return model

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.nodes(operator, 1, *inputs, **attributes)[0]

    def nodes(self, operator: str, results: int, *inputs: str, **attributes: Any) -> list[str]:
        name = self._name(operator.lower())
        outputs = [f"{name}_out{index or ''}" for index in range(results)]
        self._graph.node.append(helper.make_node(operator, inputs, outputs, name, **attributes))
        return outputs

    def floats(self, values: Any) -> str:
        return self._constant(np.asarray(values, np.float32))

    def ints(self, *values: int) -> str:
        return self._constant(np.array(values, np.int64))

    def reshape(self, x: str, *shape: int) -> str:
        return self.node("Reshape", x, self.ints(*shape))

    def conv(
        self,
        x: Features,
        channels: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        *,
        rank: int = 2,
        padded: bool = True,
        mean: float = ACTIVE_MEAN,
        deviation: float = 1.0,
    ) -> Features:
        """A convolution with a bias, scaled so that its result has about this mean and deviation."""
        window = [kernel] * rank
        weight, bias, result = self._fit(x, channels, groups, window, mean, deviation)
        pads = [kernel // 2 if padded else 0] * 2 * rank
        attributes = {"kernel_shape": window, "strides": [stride] * rank, "pads": pads, "group": groups}
        return result.named(self.node("Conv", x.name, weight, bias, **attributes))

    def dense(self, x: Features, channels: int) -> Features:
        weight, bias, result = self._fit(x, channels, 1, [], mean=0.0, deviation=1.0)
        return result.named(self.node("Gemm", x.name, weight, bias, transB=1))

    def batch_norm(self, x: Features) -> Features:
        scale = self._random.uniform(0.8, 1.2, x.channels)
        shift = ACTIVE_MEAN + self._random.uniform(-0.2, 0.2, x.channels)
        statistics = (scale, shift, x.mean.round(3), x.variance.round(3))
        return Features(
            self.node("BatchNormalization", x.name, *map(self.floats, statistics)), shift, scale**2
        )

    def relu(self, x: Features) -> Features:
        return _through(x, lambda v: np.maximum(v, 0), self.node("Relu", x.name))

    def relu6(self, x: Features) -> Features:
        return _through(
            x, lambda v: np.clip(v, 0, 6), self.node("Clip", x.name, self.floats(0), self.floats(6))
        )

    def silu(self, x: Features) -> Features:
        return _through(
            x, lambda v: v / (1 + np.exp(-v)), self.node("Mul", x.name, self.node("Sigmoid", x.name))
        )

    def add(self, a: Features, b: Features) -> Features:
        return Features(self.node("Add", a.name, b.name), a.mean + b.mean, a.variance + b.variance)

    def concat(self, *parts: Features) -> Features:
        return Features(
            self.node("Concat", *(part.name for part in parts), axis=1),
            np.concatenate([part.mean for part in parts]),
            np.concatenate([part.variance for part in parts]),
        )

    def halves(self, x: Features) -> list[Features]:
        names = self.nodes("Split", 2, x.name, axis=1)
        return list(map(Features, names, np.split(x.mean, 2), np.split(x.variance, 2)))

    def max_pool(self, x: Features, kernel: int, stride: int, pad: int = 0, rank: int = 2) -> Features:
        name = self.node(
            "MaxPool", x.name, kernel_shape=[kernel] * rank, strides=[stride] * rank, pads=[pad] * 2 * rank
        )
        # Roughly the mean and the variance of the largest of so many normal values.
        count = kernel**rank
        rise = NormalDist().inv_cdf((count - 0.375) / (count + 0.25))
        return Features(
            name, x.mean + rise * np.sqrt(x.variance), x.variance / math.sqrt(1 + math.log(count))
        )

    def global_pool(self, x: Features) -> Features:
        return x.named(self.node("Flatten", self.node("GlobalAveragePool", x.name)))

    def upsample(self, x: Features, rank: int = 2) -> Features:
        scales = self.floats([1, 1] + [2] * rank)
        modes = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        return x.named(self.node("Resize", x.name, "", scales, **modes))

    def _fit(
        self, x: Features, channels: int, groups: int, window: list[int], mean: float, deviation: float
    ) -> tuple[str, str, Features]:
        self._has_weights = True
        shape = (groups, channels // groups, x.channels // groups, math.prod(window))
        weight = self._random.uniform(-1, 1, shape)
        variance = np.einsum("goik,goik,gi->go", weight, weight, x.variance.reshape(groups, -1))
        # Rounded, so that the last bits of a machine's arithmetic don't reach the weights.
        weight *= (deviation / np.sqrt(variance)).round(5)[..., None, None]
        offset = np.einsum("goik,gi->go", weight, x.mean.reshape(groups, -1)).ravel()
        means = mean + deviation * self._random.uniform(-0.2, 0.2, channels)
        return (
            self.floats(weight.reshape(channels, -1, *window)),
            self.floats((means - offset).round(4)),
            Features("", means, np.full(channels, deviation**2)),
        )

    def _constant(self, array: Array) -> str:
        name = self._name("const")
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def _name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}_{self._counts[stem]}"


def _through(x: Features, function: Callable[[Array], Array], name: str) -> Features:
    """The moments of a function of normal values, by quadrature."""
    values = function(x.mean[:, None] + np.sqrt(x.variance)[:, None] * _POINTS)
    mean = values @ _WEIGHTS
    return Features(name, mean, (values - mean[:, None]) ** 2 @ _WEIGHTS)
