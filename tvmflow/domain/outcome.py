"""What becomes of the whole model: its library, its check and its registration."""

from dataclasses import field
from typing import Any, Literal, Self

from pydantic import Field, model_validator
from pydantic.dataclasses import dataclass

from tvmflow.domain.frozen import Frozen, Seconds
from tvmflow.domain.speedup import Speedup
from tvmflow.errors import MachineError
from tvmflow.runtime.errors import NewerFormatError
from tvmflow.runtime.program import Program, program_fields

ReferenceKind = Literal["onnxruntime", "evaluator", "given", "unscheduled", "repaired", "pytorch", "function"]
"""What a model's outputs are checked against. The last shares our repairs, so it verifies nothing."""

REFERENCE_NAMES = {
    "onnxruntime": "ONNX Runtime",
    "evaluator": "ONNX's reference evaluator",
    "repaired": "the unscheduled build of the repaired model",
    "given": "the given outputs",
    "unscheduled": "the unscheduled build",
    "pytorch": "PyTorch",
    "function": "your reference function",
}

BUSY_CORES = 0.4
"""If other programs take this much of a timing's cores, the machine counts as busy."""
SAMPLES = "the samples"
PARTS = "onnxruntime"
"""It stands for a task wherever the parts that run in ONNX Runtime are timed."""


@dataclass(frozen=True, kw_only=True)
class Library(Program):
    """A program, and what the compiler knows of its kernels."""

    kernels: int
    kernels_with_record: int
    tasks: dict[str, str] = field(default_factory=dict)
    """The task of each kernel, by the kernel's function name."""
    module_hash: str | None = None
    """Of the module that a Python source returned, weights included: its text alone doesn't fix them."""
    uses_tiles: bool = False
    """Some kernel runs on Intel's matrix unit."""
    cuda_compiler: tuple[int, ...] | None = None
    """The release of CUDA that compiled its kernels, if tvmflow had them compiled."""

    @model_validator(mode="before")
    @classmethod
    def _in_any_format(cls, stored: Any) -> Any:
        try:
            return stored | program_fields(stored) if isinstance(stored, dict) else stored
        except (KeyError, TypeError) as error:
            raise ValueError(f"It describes no library: {error!r}") from error
        except NewerFormatError as error:  # pydantic would turn a ValueError into the news of damage.
            raise MachineError(str(error)) from None


class OutputCheck(Frozen):
    name: str
    agrees: bool
    error: float | None
    """The largest difference. None when shapes, types or NaNs differ, or the samples are private."""
    depends_on_input: bool | None = None
    problem: str | None = None


def on_inputs(kind: str | None) -> str:
    """Return the words that follow a fault which only an awkward input showed."""
    return f" on inputs with {kind}" if kind else ""


def inputs_tried(kinds: tuple[str, ...]) -> str | None:
    return f"Inputs tried: {', '.join(kinds)}." if kinds else None


class Verification(Frozen):
    reference: ReferenceKind
    outputs: tuple[OutputCheck, ...]
    needs_data: bool = False
    """Only the user's own samples drive the model: generated ones don't."""
    tried: tuple[str, ...] = ()
    """The kinds of input that were judged. Empty for a check of the first release, which had only samples."""
    samples: int = 1
    """How many of them were checked."""
    undecided: tuple[str, ...] = ()
    """The kinds on which it differed from a reference that couldn't say where it is stable."""
    failed_on: str | None = None
    """The kind of awkward input that showed it wrong."""
    reference_errors: tuple[str, ...] = ()
    """The outputs in which the model agrees with an exact evaluation, and the reference doesn't."""
    unstable: tuple[str, ...] = ()
    """The outputs that differed on the samples, but only where the reference isn't stable."""
    also: tuple[ReferenceKind, ...] = ()
    """The user's own references that it agrees with too."""
    standalone: bool = False
    """`make check` did it, in an exported folder."""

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
    def verifies(self) -> bool:
        return self.passed and self.reference != "repaired"

    @property
    def against(self) -> str:
        return " and ".join(REFERENCE_NAMES[kind] for kind in (*self.also, self.reference))

    @property
    def problems(self) -> list[str]:
        wrong = (one for one in self.outputs if not one.agrees)
        return [f"The output {one.name!r} is wrong{self.on_inputs}: {one.problem}." for one in wrong]

    @property
    def inputs_tried(self) -> str | None:
        return inputs_tried(self.tried)

    @property
    def on_inputs(self) -> str:
        return on_inputs(self.failed_on)

    @property
    def caveats(self) -> list[str]:
        caveats = [
            f"The output {name!r} was the same for several different inputs, so its check proves little."
            for name in self.constant_outputs
        ]
        caveats += [
            f"The output {name!r} agrees with an exact evaluation of the model, and differs from that of "
            f"{REFERENCE_NAMES[self.reference]}, which loses precision there."
            for name in self.reference_errors
        ]
        caveats += [
            f"Some values of the output {name!r} weren't compared, since rounding alone decides them, "
            "or ONNX doesn't define them."
            for name in self.unstable
        ]
        caveats += [
            f"The model differs from the reference{on_inputs(kind)}, and nothing could tell whether rounding "
            "explains that."
            for kind in self.undecided
        ]
        if self.reference == "repaired":
            caveats.append(
                "Neither ONNX Runtime nor ONNX's reference evaluator can run the original model, so nothing "
                "can verify this one. Export it with an opset and types that ONNX Runtime has."
            )
        if self.reference == "unscheduled" and not self.also:
            caveats.append(
                "Only the schedule was checked: the model was compared with itself, unscheduled. To check "
                "what it computes, pass a numpy function with --reference FILE.py:FUNCTION."
            )
        if self.standalone:
            caveats.append(
                "It was checked by `make check` in a standalone export, which tries no awkward inputs."
            )
        if self.needs_data:
            caveats.append("Generated samples can't drive this model, so `verify` and `rebuild` need --data.")
        return caveats

    @property
    def constant_outputs(self) -> list[str]:
        return [one.name for one in self.outputs if one.depends_on_input is False]


class EntryTiming(Frozen):
    sizes: dict[str, int]
    """Of each axis, and the value of each switch."""
    seconds: Seconds
    reference_seconds: Seconds | None = None


class Timing(Frozen):
    """Medians over rounds that alternate between the model and its reference.

    Of a model with several entries, a call's time is the mean of one call of each.
    """

    seconds: Seconds
    reference_seconds: Seconds | None = None
    provider: str | None = None
    """For a model on a GPU: the execution provider that ONNX Runtime was timed with."""
    speedup: float | None = None
    """The median of the rounds' ratios."""
    speedup_quartiles: tuple[float, float] | None = None
    speedup_interval: tuple[float, float] | None = None
    """The 90% interval of that median. None in what the first release stored."""
    rounds: int
    by_entry: tuple[EntryTiming, ...] = ()
    """Empty for a model with one."""
    tasks: dict[str, Speedup] = {}
    """Against another build: each task's speed-up inside the model, where that was asked for."""
    task_seconds: tuple[dict[str, float], dict[str, float]] | None = Field(default=None, exclude=True)
    """With those: the time of all calls of each task, in this build and in the other. It isn't stored."""
    busy_cores: float | None = None
    """How much of the model's cores other programs took meanwhile. None on a remote device."""

    @property
    def peer(self) -> str:
        where = {None: "", "CPUExecutionProvider": " on the CPU", "CUDAExecutionProvider": " on the GPU"}
        return "ONNX Runtime" + where.get(self.provider, f" with {self.provider}")

    @property
    def paired(self) -> Speedup | None:
        if self.speedup is None or self.speedup_interval is None:
            return None
        return Speedup(ratio=self.speedup, low=self.speedup_interval[0], high=self.speedup_interval[1])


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
    """`--fail-if-slower` wasn't met, or the alias that was asked for stayed."""
