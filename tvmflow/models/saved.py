"""A checked model, and the folder in which workers find it."""

import hashlib
import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from tvmflow.domain.model import ModelFiles, ModelInfo
from tvmflow.errors import InputError, MachineError
from tvmflow.models.arrays import Arrays, write_arrays
from tvmflow.models.onnx_file import write_onnx

FORMAT_VERSION = 1
MANIFEST = "model.json"


@dataclass(frozen=True)
class LoadedModel(ABC):
    info: ModelInfo
    notices: tuple[str, ...]
    """What the user should know: seeded weights, defaulted axes, and each kind of repair."""
    samples: Arrays | None = field(repr=False)

    def save(self, folder: Path) -> ModelFiles:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            manifest = {"version": FORMAT_VERSION, **self._write_model(folder)}
            if self.samples is not None:
                manifest["samples"] = "samples.npz"
                write_arrays(self.samples, folder / manifest["samples"])
            # Last, so that a folder with a manifest is complete.
            (folder / MANIFEST).write_text(json.dumps(manifest, indent=2), encoding="utf-8")
        except OSError as error:
            raise MachineError(
                f"Can't save the model in {folder}: {error.strerror or error}. "
                "Free some space, or set TVMFLOW_HOME to a folder that you can write to."
            ) from error
        return saved_files(folder)

    @abstractmethod
    def _write_model(self, folder: Path) -> dict[str, Any]:
        """Write the model's own files, and return their entries in the manifest."""


@dataclass(frozen=True)
class OnnxModel(LoadedModel):
    source: onnx.ModelProto = field(repr=False)
    prepared: onnx.ModelProto = field(repr=False)

    def _write_model(self, folder: Path) -> dict[str, Any]:
        write_onnx(self.source, folder / "source.onnx")
        write_onnx(self.prepared, folder / "prepared.onnx")
        return {"source": "source.onnx", "prepared": "prepared.onnx"}


@dataclass(frozen=True)
class PythonModel(LoadedModel):
    path: Path
    code: bytes = field(repr=False)
    function: str

    def _write_model(self, folder: Path) -> dict[str, Any]:
        (folder / "source.py").write_bytes(self.code)
        return {
            "source": "source.py",
            "prepared": "source.py",
            "function": self.function,
            "original": str(self.path),
            "original_sha256": hashlib.sha256(self.code).hexdigest(),
        }


def saved_files(folder: Path) -> ModelFiles:
    """Find the files that `LoadedModel.save` wrote."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if manifest["version"] > FORMAT_VERSION:
            raise InputError(f"A newer tvmflow saved the model in {folder}. Upgrade tvmflow to use it.")
        original = _unchanged_original(manifest)
        files = ModelFiles(
            source=original or folder / manifest["source"],
            prepared=original or folder / manifest["prepared"],
            samples=folder / manifest["samples"] if "samples" in manifest else None,
            function=manifest.get("function"),
        )
        for path in filter(None, (files.source, files.prepared, files.samples)):
            path.stat()
    except (OSError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} holds no complete saved model ({error}). Tune the model again."
        ) from error
    return files


def _unchanged_original(manifest: dict[str, Any]) -> Path | None:
    """A Python file runs best where it lies, beside the modules and data that it reads."""
    if "original" not in manifest:
        return None
    original = Path(manifest["original"])
    try:
        unchanged = hashlib.sha256(original.read_bytes()).hexdigest() == manifest["original_sha256"]
    except OSError:
        return None
    return original if unchanged else None
