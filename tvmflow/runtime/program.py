"""What a compiled model computes: its files, its entries and their steps.

This is a stored format, in manifests, journals and `provenance.json`. Only add fields with defaults.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from . import format1
from .errors import NewerFormatError
from .lengths import lengths_among
from .stored import known_fields

FORMAT_VERSION = 2
TVM, ONNX_RUNTIME = STEP_KINDS = ("tvm", "onnxruntime")
ANY_SIZE = 2**31
"""The end of a range that has none."""


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.name!r} ({self.dtype}, shape {self.shape})"


def tensors(specs: Iterable[Any]) -> tuple[Tensor, ...]:
    """Take anything with a name, a shape and a dtype."""
    return tuple(Tensor(one.name, tuple(one.shape), one.dtype) for one in specs)


@dataclass(frozen=True)
class Weight(Tensor):
    """Its name is a hash of its type, shape and values."""

    offset: int
    """Where its bytes begin in the file of weights."""


@dataclass(frozen=True)
class Place:
    """An axis of an input or an output, whose extent follows the size of an `Axis`."""

    tensor: str
    axis: int
    factor: int = 1
    offset: int = 0

    def extent(self, size: int) -> int:
        return self.factor * size + self.offset


@dataclass(frozen=True, kw_only=True)
class Axis:
    """A dynamic axis of the source, of which the model takes several sizes."""

    name: str
    low: int
    high: int | None
    """None for any number."""
    listed: tuple[int, ...] = ()
    """The only sizes that it takes, if these aren't a range."""
    way: Literal["exact", "pad", "split"] = "exact"
    """How a size without an entry is served. A test showed that this changes no result."""
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...] = ()
    """Where results are cut back, or joined."""
    overhead: float = 0
    """Of a split axis: what one more run costs, where a run costs the product of its sizes."""
    fills: dict[str, float] = field(default_factory=dict)
    """What each input is padded with."""
    lengths: tuple[str, ...] = ()
    """The inputs that count real places along it. Padding is right only if they count no others."""
    masks: dict[str, Literal["first", "any"]] = field(default_factory=dict)
    """Padding is right only if, in each row of these inputs, that place doesn't hold the fill."""

    @property
    def sizes(self) -> Sequence[int]:
        return self.listed or range(self.low, ANY_SIZE if self.high is None else self.high + 1)

    @property
    def text(self) -> str:
        """Its sizes, as `--axis` takes them."""
        return ",".join(map(str, self.listed)) or f"{self.low}..{'' if self.high is None else self.high}"

    def size_in(self, shapes: Mapping[str, Sequence[int]]) -> int:
        first = self.inputs[0]
        return shapes[first.tensor][first.axis] - first.offset


@dataclass(frozen=True, kw_only=True)
class Step:
    """A call with its inputs and then its weights as the arguments."""

    kind: str = TVM
    function: str
    """One of the library's functions or, for ONNX Runtime, the file of a part."""
    inputs: tuple[str, ...]
    """Each names one of the entry's inputs, or an output of an earlier step."""
    weights: tuple[str, ...] | None = ()
    """None stands for all of them, in their stored order, since format 1 didn't list them."""
    outputs: tuple[str, ...]
    """A name for each tensor that the function returns. It replaces an earlier value of that name."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """How the model is computed for inputs of these shapes."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    steps: tuple[Step, ...]
    values: dict[str, int] = field(default_factory=dict)
    """The inputs that switch the model, with the value that it was compiled for."""
    batched: tuple[str, ...] = ()
    """The inputs that may be split along their first axis: a test showed that this changes no result."""
    input_errors: tuple[str, ...] = ()
    """What each flag in the last output means. Without any, there is no such output."""
    fresh: tuple[str, ...] = ()
    """The outputs that a kernel writes into new memory in every call. They need no copy."""
    reads_unaligned: bool = False
    """Its kernels need an input to be aligned only as its elements are, so numpy's arrays need no copy."""

    @classmethod
    def calling(
        cls,
        function: str,
        inputs: Iterable[Any],
        outputs: Iterable[Any],
        weights: Iterable[str] = (),
        **facts: Any,
    ) -> Self:
        """Return an entry of one step."""
        taken, given = tensors(inputs), tensors(outputs)
        step = Step(
            function=function,
            inputs=tuple(one.name for one in taken),
            weights=tuple(weights),
            outputs=tuple(one.name for one in given),
        )
        return cls(inputs=taken, outputs=given, steps=(step,), **facts)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {spec.name: spec.shape for spec in self.inputs}

    @property
    def results(self) -> tuple[Tensor, ...]:
        """The outputs as a caller gets them, with -1 for an extent that depends on the data."""
        results = {tensor.name: tensor for tensor in self.outputs[: -1 if self.input_errors else None]}
        for name, (output, axis) in lengths_among(list(results)).items():
            shape = results[output].shape
            results[output] = replace(results[output], shape=(*shape[:axis], -1, *shape[axis + 1 :]))
            del results[name]
        return tuple(results.values())


@dataclass(frozen=True, kw_only=True)
class Program:
    """The files that it names lie in one folder."""

    format_version: int = FORMAT_VERSION
    """The format that it was built in. A library of format 1 clamps an index that is out of range, and its
    batch was never tested."""
    file: str
    """The library, which is a Relax VM executable."""
    sha256: str
    entries: tuple[Entry, ...]
    """They all have the same names and types of inputs and results. The first has the samples' shapes."""
    axes: tuple[Axis, ...] = ()
    parts: dict[str, str] = field(default_factory=dict)
    """The checksum of each ONNX file that a step runs in ONNX Runtime."""
    weights: str | None = None
    """The file of the weights that aren't inside the library."""
    weights_sha256: str | None = None
    weight_index: tuple[Weight, ...] = ()
    constant_inputs: tuple[str, ...] = ()
    """The source's inputs whose default values were compiled in."""
    expected: str | None = None
    """An `.npz` with samples and the reference's outputs for them."""
    expected_sha256: str | None = None

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.entries[0].inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.entries[0].outputs

    @property
    def results(self) -> tuple[Tensor, ...]:
        return self.entries[0].results

    @property
    def open_inputs(self) -> tuple[Tensor, ...]:
        """With -1 for an extent that callers choose."""
        places = [place for axis in self.axes for place in axis.inputs]
        return _opened([entry.inputs for entry in self.entries], places)

    @property
    def open_results(self) -> tuple[Tensor, ...]:
        places = [place for axis in self.axes for place in axis.outputs]
        return _opened([entry.results for entry in self.entries], places)

    @property
    def batched(self) -> tuple[str, ...]:
        return self.entries[0].batched

    @property
    def files(self) -> dict[str, str | None]:
        """The checksum of each file that belongs to the model."""
        listed: dict[str | None, str | None] = {
            self.file: self.sha256,
            self.weights: self.weights_sha256,
            self.expected: self.expected_sha256,
        }
        return {name: digest for name, digest in listed.items() if name is not None} | self.parts

    def with_first_entry(self, **changes: Any) -> Self:
        return replace(self, entries=(replace(self.entries[0], **changes), *self.entries[1:]))


def _opened(by_entry: Sequence[tuple[Tensor, ...]], places: Sequence[Place]) -> tuple[Tensor, ...]:
    chosen, opened = {(place.tensor, place.axis) for place in places}, []
    for first, *others in zip(*by_entry, strict=True):
        shape = (
            -1 if (first.name, axis) in chosen or any(o.shape[axis : axis + 1] != (n,) for o in others) else n
            for axis, n in enumerate(first.shape)
        )
        opened.append(replace(first, shape=tuple(shape)))
    return tuple(opened)


def require_known_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"is stored in format {version}, and this tvmflow reads formats up to {FORMAT_VERSION}"
        )


def program_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments for a `Program` that was stored in any format so far."""
    version = stored.get("format_version", 1)
    require_known_format(version)
    if version == 1 and "entries" not in stored:
        stored = format1.converted(stored)
    first, *others = map(_entry, stored["entries"])
    index = tuple(Weight(**known_fields(Weight, one)) for one in stored.get("weight_index", ()))
    axes = tuple(map(_axis, stored.get("axes", ())))
    return known_fields(Program, stored) | {"entries": (first, *others), "weight_index": index, "axes": axes}


def _axis(stored: Mapping[str, Any]) -> Axis:
    places: dict[str, Any] = {
        side: tuple(Place(**known_fields(Place, one)) for one in stored[side])
        for side in ("inputs", "outputs")
    }
    return Axis(**known_fields(Axis, stored) | places)


def _entry(stored: Mapping[str, Any]) -> Entry:
    parts: dict[str, Any] = {
        side: tuple(Tensor(**known_fields(Tensor, one)) for one in stored[side])
        for side in ("inputs", "outputs")
    }
    parts["steps"] = tuple(map(_step, stored["steps"]))
    return Entry(**known_fields(Entry, stored) | parts)


def _step(stored: Mapping[str, Any]) -> Step:
    if stored["kind"] not in STEP_KINDS:
        raise NewerFormatError(f"has a step of the kind {stored['kind']!r}, which this tvmflow can't run")
    return Step(**known_fields(Step, stored))
