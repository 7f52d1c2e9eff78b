"""The model that a run tunes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from tvmflow.domain.frozen import Frozen

SEEDED_NOTICE = (
    "This model has seeded weights, not trained ones: its speed is real, its predictions mean nothing. "
    "For a real model, pass your own export: tvmflow tune your-export.onnx, or -P model=your-export.onnx"
)

Array = TypeVar("Array")


class TensorSpec(Frozen):
    name: str
    shape: tuple[int, ...]
    dtype: str


class ModelInfo(Frozen):
    name: str
    """The zoo name, or the file's stem."""
    source: str
    """Where it came from: a zoo name, an absolute path or an address."""
    sha256: str
    """Of the graph, its weights and its input shapes."""
    weights: Literal["seeded", "trained", "none"]
    inputs: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()
    parameters: int | None = None
    training_run_id: str | None = None


@dataclass(frozen=True)
class ModelFiles:
    """A checked model on disk, as workers read it."""

    source: Path
    """The user's model as the reference runs it: an ONNX file with fixed shapes, or a Python file."""
    prepared: Path
    """What TVM imports: the source after repairs."""
    samples: Path | None = None
    """An `.npz` with an array for each input, by name. Workers generate them where it is None."""
    function: str | None = None
    """The function to call in a Python file."""

    @property
    def reference(self) -> Literal["onnxruntime", "unscheduled"]:
        """What its check tries first."""
        return "unscheduled" if self.function else "onnxruntime"


def by_input_name(arrays: dict[str, Array], inputs: Sequence[str]) -> dict[str, Array]:
    """Arrays that NumPy saved without names are taken in the inputs' order. Others keep their names."""
    if list(arrays) == [f"arr_{index}" for index in range(len(inputs))] and not set(arrays) <= set(inputs):
        return dict(zip(inputs, arrays.values(), strict=True))
    return arrays
