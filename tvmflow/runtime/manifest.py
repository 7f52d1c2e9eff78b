"""`manifest.json`: what a library takes, returns and needs. A stored format: only add optional fields."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from .errors import IncompatibleModelError
from .lengths import lengths_among

FORMAT_VERSION = 2
"""A library of format 1 clamps an index that is out of range, and its batch was never tested."""
MANIFEST_FILE = "manifest.json"
COMPILED, PROVENANCE_FILE = "compiled", "provenance.json"
"""In a stored model: the manifest's folder, and the file beside that folder."""
VERIFIED, UNVERIFIED, FAILED = "verified", "unverified", "failed"


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.name!r} ({self.dtype}, shape {self.shape})"


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    library: str
    """A file beside the manifest."""
    sha256: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    target: str
    """The whole TVM target, as JSON."""
    target_name: str
    kind: str
    architecture: str
    system: str
    cpu_features: tuple[str, ...]
    threads: int
    tvm_version: str
    ffi_version: str
    weights: str | None = None
    """An `.npz` beside the manifest. Its arrays follow the inputs as arguments, in their stored order."""
    weights_sha256: str | None = None
    batched: tuple[str, ...] = ()
    """The inputs that may be split along their first axis: a test showed that this changes no result."""
    input_errors: tuple[str, ...] = ()
    """What each flag in the last output means. Without any, there is no such output."""
    constant_inputs: tuple[str, ...] = ()
    """The source's inputs whose default values were compiled in."""
    fresh: tuple[str, ...] = ()
    """The outputs that a kernel writes into new memory in every call. They need no copy."""
    seeded: bool = False
    state: str = VERIFIED
    """When it was stored."""
    expected: str | None = None
    """An `.npz` beside the manifest, with samples and the reference's outputs for them."""
    expected_sha256: str | None = None

    @property
    def files(self) -> dict[str, str | None]:
        """The checksum of each file that belongs to the model."""
        listed = {
            self.library: self.sha256,
            self.weights: self.weights_sha256,
            self.expected: self.expected_sha256,
        }
        return {name: digest for name, digest in listed.items() if name is not None}

    @property
    def results(self) -> tuple[Tensor, ...]:
        """The outputs as a caller gets them, with -1 for an extent that depends on the data."""
        results = {tensor.name: tensor for tensor in self.outputs[: -1 if self.input_errors else None]}
        for name, (output, axis) in lengths_among(list(results)).items():
            shape = results[output].shape
            results[output] = replace(results[output], shape=(*shape[:axis], -1, *shape[axis + 1 :]))
            del results[name]
        return tuple(results.values())

    def write(self, folder: Path) -> None:
        (folder / MANIFEST_FILE).write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST_FILE
        try:
            stored = json.loads(path.read_bytes())
            return cls.of(stored if "state" in stored else stored | _from_provenance(folder))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise IncompatibleModelError(
                f"Can't read the model's manifest {path}: {error}. Download or copy the model again."
            ) from error

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Manifest":
        if stored.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise IncompatibleModelError(
                f"The model is stored in format {stored['format_version']}, and this tvmflow reads formats "
                f"up to {FORMAT_VERSION}. Upgrade tvmflow, or load it with mlflow.pyfunc.load_model."
            )
        values = {field.name: stored[field.name] for field in fields(cls) if field.name in stored}
        for side in ("inputs", "outputs"):
            values[side] = tuple(
                Tensor(one["name"], tuple(one["shape"]), one["dtype"]) for one in values[side]
            )
        for name in values.keys() & {"cpu_features", "batched", "input_errors", "constant_inputs", "fresh"}:
            values[name] = tuple(values[name])
        return cls(**values)


def _from_provenance(folder: Path) -> dict[str, Any]:
    """Return what a manifest of format 1 lacks. An export of that format has nothing to tell it."""
    path = folder.parent / PROVENANCE_FILE
    if folder.name != COMPILED or not path.is_file():
        return {}
    provenance = json.loads(path.read_bytes())
    state = VERIFIED if provenance["verification"] else UNVERIFIED
    return {"seeded": provenance["model"]["weights"] == "seeded", "state": state}


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
