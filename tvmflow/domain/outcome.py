"""What becomes of the whole model: its library, its check and its registration."""

from typing import Literal, Self

from tvmflow.domain.frozen import Frozen, Seconds
from tvmflow.domain.model import TensorSpec

ReferenceKind = Literal["onnxruntime", "given", "unscheduled"]
"""What a model's outputs are checked against."""

REFERENCE_NAMES = {
    "onnxruntime": "ONNX Runtime",
    "given": "the given outputs",
    "unscheduled": "the unscheduled build",
}


class Library(Frozen):
    file: str
    """Its name in the compiled model's folder."""
    sha256: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    kernels: int
    kernels_with_record: int
    tasks: dict[str, str] = {}
    """The task of each kernel, by the kernel's function name."""
    module_hash: str | None = None
    """Of the module that a Python source returned, weights included: its text alone doesn't fix them."""
    weights: str | None = None
    """The `.npz` of a library whose weights were detached, in the same folder."""
    weights_sha256: str | None = None


class OutputCheck(Frozen):
    name: str
    agrees: bool
    error: float | None
    """The largest difference. None when shapes, types or NaNs differ."""
    depends_on_input: bool | None = None
    problem: str | None = None


class Verification(Frozen):
    reference: ReferenceKind
    outputs: tuple[OutputCheck, ...]

    @classmethod
    def of_crash(cls, reference: ReferenceKind, library: Library, problem: str) -> Self:
        """A model that returned nothing fails in every output."""
        checks = (
            OutputCheck(name=one.name, agrees=False, error=None, problem=problem) for one in library.outputs
        )
        return cls(reference=reference, outputs=tuple(checks))

    @property
    def passed(self) -> bool:
        return bool(self.outputs) and all(output.agrees for output in self.outputs)

    @property
    def problems(self) -> list[str]:
        return [f"The output {one.name!r} is wrong: {one.problem}." for one in self.outputs if not one.agrees]

    @property
    def caveats(self) -> list[str]:
        return [
            f"The output {one.name!r} was the same for two different inputs, so its check proves little."
            for one in self.outputs
            if one.depends_on_input is False
        ]


class Timing(Frozen):
    """Medians over rounds that alternate between the model and its reference."""

    seconds: Seconds
    reference_seconds: Seconds | None = None
    speedup: float | None = None
    """The median of the rounds' ratios."""
    speedup_quartiles: tuple[float, float] | None = None
    rounds: int


class Registration(Frozen):
    model_uri: str
    name: str | None = None
    """None for a model that was logged without being registered."""
    version: int | None = None
    aliases: tuple[str, ...] = ()
    alias_note: str | None = None
    """Why the alias moved or stayed, and how to move it."""
    verified: bool = False
    gate_failed: bool = False
    """`--fail-if-slower` wasn't met."""
