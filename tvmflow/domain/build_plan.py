"""The build plan: how a source becomes the model that is compiled. Journals and versions store it."""

import hashlib
import json
from collections.abc import Iterable
from typing import Literal, Self

from tvmflow.domain.frozen import Frozen
from tvmflow.domain.model import TensorSpec
from tvmflow.domain.precision import AUTO_BUDGET, Choices, Lower, Precision, Range
from tvmflow.errors import InputError
from tvmflow.runtime.program import Axis, Tensor


class Case(Frozen):
    """What one entry is compiled for."""

    inputs: dict[str, tuple[int, ...]]
    values: dict[str, int] = {}
    """Of the inputs that switch the model."""


class Convention(Frozen):
    """How an MLflow model is called."""

    flavor: Literal["onnx", "pytorch"]
    signature: dict[str, str | None] | None
    """As its MLmodel file has it."""


class BuildPlan(Frozen):
    """It names no target, so a rebuild for another machine follows the same plan."""

    inputs: dict[str, tuple[int, ...]] = {}
    """The shape of each input of an ONNX model. An input with a default is a constant unless it is here."""
    axes: tuple[Axis, ...] = ()
    cases: tuple[Case, ...] = ()
    """With axes or a switch: one for each entry. The first has the shapes of `inputs`."""
    cuts: tuple[str, ...] = ()
    """The source's nodes that TVM can't compile. They run in ONNX Runtime."""
    convention: Convention | None = None
    """With `--signature source`."""
    precision: Precision = "model"
    widen_halves: bool = False
    """Compute the model's 16-bit floats in float32 on a GPU too, as is always done on a CPU."""
    lowered: Choices | None = None
    """By the source's node. It is None until a run has chosen. `float16` then lowers all, and others none."""
    ranges: dict[str, Range] = {}
    """For int8: of each product's input, by its node."""
    max_error: float | None = None

    @classmethod
    def first(
        cls, inputs: Iterable[TensorSpec | Tensor], precision: object, max_error: float | None = None
    ) -> Self:
        """The plan that a run begins with. The first release stored none, and always followed this one."""
        shapes = {spec.name: spec.shape for spec in inputs}
        budget = AUTO_BUDGET if precision == "auto" and max_error is None else max_error
        return cls.model_validate({"inputs": shapes, "precision": precision or "model", "max_error": budget})

    @property
    def shapes_text(self) -> str:
        """All that the model takes, as in `ids=1..32x1..128`."""
        extents = {name: list(map(str, shape)) for name, shape in self.inputs.items()}
        for axis in self.axes:
            for place in axis.inputs:
                text = f"({axis.text})" if axis.listed or place.offset else axis.text
                extents[place.tensor][place.axis] = f"{text}{place.offset:+}".removesuffix("+0")
        shapes = [f"{name}={'x'.join(own) or 'scalar'}" for name, own in extents.items()]
        switches = sorted(
            {f"{name} is {value}" for case in self.cases for name, value in case.values.items()}
        )
        return "; ".join(shapes + switches)

    @property
    def is_undecided(self) -> bool:
        return self.lowered is None and self.precision not in ("model", "float16")

    @property
    def lowers(self) -> bool:
        return self.precision == "float16" if self.lowered is None else bool(self.lowered)

    @property
    def arithmetic(self) -> str:
        """Equal for plans that compute the same values. It is empty for those that lower nothing."""
        if not self.lowered:
            return self.precision if self.lowers else ""
        used = {key: dict(found) for key, found in self.ranges.items() if "int8" in self.lowered.values()}
        digest = hashlib.sha256(json.dumps([self.lowered, used], sort_keys=True).encode()).hexdigest()
        return f"{self.precision}-{digest[:8]}"

    def precision_of(self, node: str) -> Lower | None:
        if self.lowered is None:
            return "float16" if self.lowers else None
        return self.lowered.get(node)


class RefusedNode(Frozen):
    name: str
    operator: str
    reason: str
    """It continues a sentence that begins with the node's name."""
    is_misfit: bool = False
    """Its operands don't fit it, so no runtime could run it."""


class NodesRefused(InputError):
    """The nodes of a model that can't be compiled under a plan."""

    def __init__(self, nodes: tuple[RefusedNode, ...], why_no_cut: str = "") -> None:
        super().__init__(nodes, why_no_cut)
        self.nodes, self.why_no_cut = nodes, why_no_cut

    def __str__(self) -> str:
        lines = [f"{len(self.nodes)} of the model's nodes can't be compiled:"]
        for reason in dict.fromkeys(node.reason for node in self.nodes):
            names = [f"{node.name!r} ({node.operator})" for node in self.nodes if node.reason == reason]
            lines.append(f"- {'Each of ' if len(names) > 1 else ''}{', '.join(names)} {reason}")
        return "\n".join(filter(None, [*lines, self.why_no_cut]))
