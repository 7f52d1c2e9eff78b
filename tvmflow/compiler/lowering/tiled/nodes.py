"""The model as a plain graph of tensors, in the axis order of its ONNX file."""

import math
from dataclasses import dataclass, field
from typing import Any

from tvm import tirx

from tvmflow.compiler.lowering.constants import Array

QUANTISE, DEQUANTISE, NARROW, WIDEN, SMALL_WEIGHTS = (
    "quantise",
    "dequantise",
    "narrow",
    "widen",
    "matmul_nbits",
)
"""The operators that tvmflow's own converters give. NARROW and WIDEN are to and from bfloat16."""
OWN = "tvmflow.own"
"""The first four's functions have this attribute, since a user's function may have such a name too."""


@dataclass(eq=False, kw_only=True)
class Node:
    """A tensor. A bare Node is an input of the model."""

    shape: tuple[int, ...]
    dtype: str
    operator: str = "input"
    inputs: tuple["Node", ...] = ()
    onnx_node: str | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False, kw_only=True)
class Constant(Node):
    operator: str = "constant"
    values: Array


@dataclass(eq=False, kw_only=True)
class Map(Node):
    """Each element is a formula of some input elements: arithmetic, or a reshape, slice or concat."""

    axes: tuple[tirx.Var, ...]
    formula: tirx.Expr
    buffers: tuple[tirx.Var, ...]
    """What stands for each input in the formula."""
    loads: tuple[Node, ...]
    """The input behind each load in the formula."""
    aligned: frozenset[Node]
    """The inputs that it reads only at its own position."""
    computes: bool
    """False when it only moves values."""
    branches: bool


@dataclass(eq=False, kw_only=True)
class Anchor(Node):
    """An operator with a reduction, such as a convolution. Each is the core of one kernel."""

    attributes: dict[str, Any]
    useful: float = 1
    """The share of its operations that the model asks for. Only those count in its GFLOPS."""

    @property
    def precision(self) -> str:
        return {"uint8": "int8", "uint16": "bfloat16"}.get(self.inputs[0].dtype, "float32")


@dataclass(eq=False, kw_only=True)
class Opaque(Node):
    """One result of a kernel that is taken as TVM wrote it."""

    function: tirx.PrimFunc
    results: list["Opaque"] = field(default_factory=list)


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Node, ...]
    nodes: tuple[Node, ...]
    """All that the outputs need, each after its inputs."""
    outputs: tuple[Node, ...]
