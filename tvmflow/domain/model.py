"""The model that a run tunes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from tvmflow.domain.frozen import Frozen

SEEDED_NOTICE = (
    "This model has seeded weights, not trained ones: its speed is real, its predictions mean nothing. "
    "For a real model, pass your own export: tvmflow tune your-export.onnx, or -P model=your-export.onnx"
)

FACTS_KEY = "tvmflow.facts"
ROUNDS_A_PRODUCT = "tvmflow rounds an operand of a product"
"""The doc string of the Cast nodes that `--precision` adds."""
RETURNED_FILE = "returned.json"
"""Holds the module and weights that a Python source returned."""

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
    hub_commit: str | None = None
    """The commit that an `hf://` address was downloaded from."""


class GraphFacts(Frozen):
    """What an ONNX graph no longer shows once tvmflow has changed it. The file's metadata keeps it."""

    open_inputs: tuple[str, ...] = ()
    """Those whose first axis was dynamic."""
    declared_axes: dict[str, tuple[int | str, ...] | None] = {}
    """Each input's axes before they were fixed, so that another build plan can choose other sizes."""
    constant_inputs: tuple[str, ...] = ()
    """Those whose default value has become a constant."""
    input_errors: tuple[str, ...] = ()
    """Of a prepared model: what each flag in its last output means."""

    @classmethod
    def of(cls, metadata: Iterable[Any]) -> Self:
        return cls.model_validate_json(next((each.value for each in metadata if each.key == FACTS_KEY), "{}"))


@dataclass(frozen=True)
class ModelFiles:
    """A checked model on disk, as workers read it."""

    source: Path
    """The user's model as the reference runs it: an ONNX file with fixed shapes, or a Python file."""
    prepared: Path
    """What TVM imports: the source after repairs, or the file of what a Python function returned."""
    samples: Path | None = None
    """An `.npz` with an array for each input, by name. Workers generate them where it is None."""
    function: str | None = None
    """The function to call in a Python file."""
    private: bool = False
    """Whether `samples` are the user's own. Neither they nor values drawn from them may reach the store."""
    generated: Path | None = None
    """The samples that stand in for private ones."""
    exact: Path | None = None
    """With `--precision`: the prepared model before it was lowered. The file exists only while it is."""
    sample_set: tuple[Path, ...] = ()
    """With `--precision`: an `.npz` for each sample."""

    @property
    def is_lowered(self) -> bool:
        return self.exact is not None and self.exact.exists()

    @property
    def unlowered(self) -> Path:
        return self.exact if self.exact and self.is_lowered else self.prepared

    @property
    def arithmetic(self) -> Path:
        """The ONNX file that says what a right build computes."""
        return self.prepared if self.is_lowered else self.source

    @property
    def choosing(self) -> tuple[Path, ...]:
        """Every second sample, since a folder's files are often sorted by their kind."""
        return self.sample_set[::2]

    @property
    def judging(self) -> tuple[Path, ...]:
        return self.sample_set[1::2] or self.sample_set

    @property
    def shareable(self) -> Self:
        """The same model, with samples that may be stored."""
        return replace(self, samples=self.generated, private=False) if self.private else self

    @property
    def reference(self) -> Literal["onnxruntime", "unscheduled"]:
        """What its check tries first."""
        return "unscheduled" if self.function else "onnxruntime"


def by_input_name(arrays: dict[str, Array], inputs: Sequence[str]) -> dict[str, Array]:
    """Arrays that NumPy saved without names are taken in the inputs' order. Others keep their names."""
    if list(arrays) == [f"arr_{index}" for index in range(len(inputs))] and not set(arrays) <= set(inputs):
        return dict(zip(inputs, arrays.values(), strict=True))
    return arrays
