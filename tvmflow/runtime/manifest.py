"""`manifest.json`: what a library takes, returns and needs. A stored format: only add optional fields."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from .errors import IncompatibleModelError
from .lengths import lengths_among

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"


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

    @property
    def results(self) -> tuple[Tensor, ...]:
        """The outputs as a caller gets them, with -1 for an extent that depends on the data."""
        results = {tensor.name: tensor for tensor in self.outputs}
        for name, (output, axis) in lengths_among(list(results)).items():
            shape = results[output].shape
            results[output] = replace(results[output], shape=(*shape[:axis], -1, *shape[axis + 1 :]))
            del results[name]
        return tuple(results.values())

    @property
    def batch(self) -> int | None:
        """The first extent that all outputs and some input share. A call may bring any multiple of it."""
        firsts = {tensor.shape[:1] for tensor in self.outputs}
        if len(firsts) != 1 or not any(tensor.shape[:1] in firsts for tensor in self.inputs):
            return None
        return next(iter(firsts.pop()), None) or None

    def is_batched(self, tensor: Tensor) -> bool:
        return tensor.shape[:1] == (self.batch,)

    def write(self, folder: Path) -> None:
        (folder / MANIFEST_FILE).write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST_FILE
        try:
            return cls.of(json.loads(path.read_bytes()))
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
        values["cpu_features"] = tuple(values["cpu_features"])
        return cls(**values)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
