"""A checked model, and the folder in which workers find it."""

import hashlib
import json
import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from tvmflow.cuts import pinning
from tvmflow.domain.build_plan import BuildPlan, RefusedNode
from tvmflow.domain.model import RETURNED_FILE, ModelFiles, ModelInfo
from tvmflow.errors import InputError, MachineError
from tvmflow.models.arrays import Arrays, write_arrays
from tvmflow.models.entries import WEIGHTS_FILE, OtherEntries
from tvmflow.models.onnx_file import write_onnx
from tvmflow.models.unrounded import unrounded

FORMAT_VERSION = 2
"""In version 1 the prepared model checks no index, and nothing says whose the samples are."""
PYTHON_FILE = "source.py"
MANIFEST = "model.json"
EXACT_FILE, SAMPLE_SET = "exact.onnx", "samples"


@dataclass(frozen=True)
class LoadedModel(ABC):
    info: ModelInfo
    notices: tuple[str, ...]
    """What the user should know: seeded weights, defaulted axes, and each kind of repair."""
    samples: Arrays | None = field(repr=False)
    private: bool
    """Whether the samples must stay out of the store."""
    plan: BuildPlan = field(default=BuildPlan(), kw_only=True)
    """The plan that it was prepared by."""
    computes_in_halves: bool = field(default=False, kw_only=True)
    refused: tuple[RefusedNode, ...] = field(default=(), kw_only=True)
    """The nodes that run in ONNX Runtime, since TVM can't compile them."""
    reference: str | None = field(default=None, kw_only=True)
    """`FILE.py:FUNCTION` of `--reference`."""

    sample_set: dict[int, Arrays] = field(default_factory=dict, kw_only=True, repr=False)
    """By their number among all samples."""

    def save(self, folder: Path) -> ModelFiles:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / MANIFEST).unlink(missing_ok=True)
            manifest = {"version": FORMAT_VERSION, "private": self.private, **self._write_model(folder)}
            manifest |= {"arguments": self.info.arguments, "reference": self.reference}
            if self.samples is not None:
                manifest["samples"] = "samples.npz"
                write_arrays(self.samples, folder / manifest["samples"])
            shutil.rmtree(folder / SAMPLE_SET, ignore_errors=True)
            for number, sample in self.sample_set.items():
                (folder / SAMPLE_SET).mkdir(exist_ok=True)
                manifest.setdefault("sample_set", []).append(name := f"{SAMPLE_SET}/{number:010}.npz")
                write_arrays(sample, folder / name)
            # Last, so that a folder with a manifest is complete.
            (folder / MANIFEST).write_text(json.dumps(manifest, indent=2), encoding="utf-8")
        except OSError as error:
            raise MachineError(
                f"Can't save the model in {folder}: {error.strerror or error}. "
                "Free some space, or set TVMFLOW_HOME to a folder that you can write to."
            ) from error
        except MemoryError:
            raise MachineError(
                "There isn't enough memory to save the model. Use smaller shapes, or a larger machine."
            ) from None
        return saved_files(folder)

    @abstractmethod
    def _write_model(self, folder: Path) -> dict[str, Any]:
        """Write the model's own files, and return their entries in the manifest."""


@dataclass(frozen=True)
class OnnxModel(LoadedModel):
    source: onnx.ModelProto = field(repr=False)
    prepared: onnx.ModelProto = field(repr=False)
    generated: Arrays | None = field(repr=False)
    """The samples that stand in for private ones."""
    exact: onnx.ModelProto | None = field(repr=False)
    """The prepared model before it was lowered, if it was."""
    others: OtherEntries = field(repr=False)
    by_pytorch: bytes | None = field(repr=False)

    def _write_model(self, folder: Path) -> dict[str, Any]:
        write_onnx(self.source, folder / "source.onnx")
        write_onnx(self.prepared, folder / "prepared.onnx")
        entries: dict[str, Any] = {"source": "source.onnx", "prepared": "prepared.onnx"}
        if (reference := unrounded(self.source, self.prepared)) is not None:
            entries["rounding_source"] = entries["source"]
        if pinning.draws(self.source):
            entries["random_source"] = entries["source"]
            reference = pinning.pinned(reference or self.source)
        if reference is not None:
            entries["source"] = "pinned.onnx"
            write_onnx(reference, folder / entries["source"])
        for number, graph in enumerate(self.others.graphs, start=1):
            entries.setdefault("other_entries", []).append(name := f"entry{number}.onnx")
            (folder / name).write_bytes(graph)
        if self.others.weights:
            with (folder / WEIGHTS_FILE).open("wb") as file:
                file.writelines(self.others.weights)
        if self.by_pytorch:
            entries["by_pytorch"] = "by_pytorch.npz"
            (folder / entries["by_pytorch"]).write_bytes(self.by_pytorch)
        (folder / EXACT_FILE).unlink(missing_ok=True)
        if self.exact is not None:
            write_onnx(self.exact, folder / EXACT_FILE)
        if self.generated is not None:
            entries["generated"] = "generated.npz"
            write_arrays(self.generated, folder / entries["generated"])
        return entries


@dataclass(frozen=True)
class PythonModel(LoadedModel):
    path: Path
    code: bytes = field(repr=False)
    function: str
    returned: bytes | None = field(default=None, repr=False)
    """What the function returned for a stored version. Without it, the first worker runs the function."""

    def _write_model(self, folder: Path) -> dict[str, Any]:
        (folder / PYTHON_FILE).write_bytes(self.code)
        (folder / RETURNED_FILE).unlink(missing_ok=True)
        if self.returned is not None:
            (folder / RETURNED_FILE).write_bytes(self.returned)
        return {
            "source": PYTHON_FILE,
            "prepared": RETURNED_FILE,
            "function": self.function,
            "original": str(self.path),
            "original_sha256": hashlib.sha256(self.code).hexdigest(),
        }


def saved_files(folder: Path, whole: bool = True) -> ModelFiles:
    """Find the files that `LoadedModel.save` wrote. Unless `whole`, the derived ones may be gone."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if manifest["version"] > FORMAT_VERSION:
            raise InputError(f"A newer tvmflow saved the model in {folder}. Upgrade tvmflow to use it.")
        original = _unchanged_original(manifest)
        files = ModelFiles(
            source=original or folder / manifest["source"],
            prepared=folder / manifest["prepared"],
            samples=folder / manifest["samples"] if "samples" in manifest else None,
            function=manifest.get("function"),
            private=manifest.get("private", False),
            generated=folder / manifest["generated"] if "generated" in manifest else None,
            exact=folder / EXACT_FILE if "sample_set" in manifest else None,
            sample_set=tuple(folder / name for name in manifest.get("sample_set", ())),
            other_entries=tuple(folder / name for name in manifest.get("other_entries", ())),
            random_source=folder / manifest["random_source"] if "random_source" in manifest else None,
            rounding_source=folder / manifest["rounding_source"] if "rounding_source" in manifest else None,
            arguments=json.dumps(manifest.get("arguments", {})),
            own_reference=manifest.get("reference"),
            by_pytorch=folder / manifest["by_pytorch"] if "by_pytorch" in manifest else None,
        )
        derived = (
            files.source,
            None if files.function else files.prepared,
            files.generated,
            *files.other_entries,
        )
        for path in filter(
            None, (files.original, files.samples, *files.sample_set, *(derived if whole else ()))
        ):
            path.stat()
    except (OSError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} holds no complete saved model ({error}). Tune the model again."
        ) from error
    return files


def is_current(folder: Path) -> bool:
    """Whether this release saved it, and it still has all of its files."""
    try:
        saved_files(folder)
    except InputError:
        return False
    return bool(json.loads((folder / MANIFEST).read_bytes())["version"] == FORMAT_VERSION)


def derived_files(folder: Path) -> list[Path]:
    """Return those that `prepare_again` would write anew. What a Python function returned isn't one."""
    patterns = (
        "prepared.onnx*",
        "pinned.onnx*",
        f"{EXACT_FILE}*",
        "entry*.onnx",
        WEIGHTS_FILE,
        "generated.npz",
    )
    return [path for pattern in patterns for path in folder.glob(pattern)]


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
