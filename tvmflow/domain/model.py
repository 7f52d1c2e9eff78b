"""The model that a run tunes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import JsonValue

from tvmflow.domain.frozen import Frozen
from tvmflow.runtime.origin import Dataset, Origin
from tvmflow.runtime.program import Axis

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
    weights_sha256: str | None = None
    """Of the graph and its weights alone. The first release had none."""
    weights: Literal["seeded", "trained", "none"]
    inputs: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()
    parameters: int | None = None
    training_run_id: str | None = None
    training_datasets: tuple[Dataset, ...] = ()
    hub_commit: str | None = None
    """The commit that an `hf://` address was downloaded from."""
    function: str | None = None
    arguments: dict[str, JsonValue] = {}
    """Of `--arg`."""
    metadata: dict[str, JsonValue] = {}
    """The source's own, such as the names of its classes."""

    def origin(self, run_id: str | None, version: str | None = None) -> Origin:
        return Origin(version, run_id, self.training_run_id, self.training_datasets)

    @property
    def call(self) -> str | None:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return self.function and f"{self.function}({arguments})"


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
    values: dict[str, int] = {}
    """Of a prepared model: the inputs that switch it, with the value that it is for."""
    axes: tuple[Axis, ...] = ()
    """Of a prepared model: those that it and the other entries serve."""

    @classmethod
    def of(cls, metadata: Iterable[Any]) -> Self:
        return cls.model_validate_json(next((each.value for each in metadata if each.key == FACTS_KEY), "{}"))


@dataclass(frozen=True)
class ModelFiles:
    """A checked model on disk, as workers read it."""

    source: Path
    """The user's model as the reference runs it: an ONNX file with pinned noise and precision, or Python."""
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
    """An `.npz` for each of several samples, named by its number."""
    other_entries: tuple[Path, ...] = ()
    """What TVM imports for each entry after the first."""
    random_source: Path | None = None
    """The source as it is, if it draws random numbers."""
    rounding_source: Path | None = None
    """The source as it is, if it allows ONNX Runtime to round what tvmflow doesn't."""
    arguments: str = "{}"
    """Of `--arg`, as JSON."""
    own_reference: str | None = None
    """`FILE.py:FUNCTION` of `--reference`."""
    by_pytorch: Path | None = None
    """An `.npz` with the inputs that PyTorch ran its module on, and then its outputs."""

    @property
    def original(self) -> Path:
        return self.random_source or self.rounding_source or self.source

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
        if not self.private:
            return self
        return replace(self, samples=self.generated, sample_set=(), private=False, by_pytorch=None)

    @property
    def reference(self) -> Literal["onnxruntime", "unscheduled"]:
        """What its check tries first."""
        return "unscheduled" if self.function else "onnxruntime"


def by_input_name(arrays: dict[str, Array], inputs: Sequence[str]) -> dict[str, Array]:
    """Arrays that NumPy saved without names are taken in the inputs' order. Others keep their names."""
    if list(arrays) == [f"arr_{index}" for index in range(len(inputs))] and not set(arrays) <= set(inputs):
        return dict(zip(inputs, arrays.values(), strict=True))
    return arrays
