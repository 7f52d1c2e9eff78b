"""Read and write ONNX files, and say what a file is when it isn't one."""

import contextlib
import functools
import math
import zipfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError  # type: ignore[import-untyped]
from onnx import external_data_helper
from pydantic import JsonValue

from tvmflow.domain.build_plan import Convention
from tvmflow.errors import InputError
from tvmflow.models.arrays import Arrays
from tvmflow.models.protos import stored_tensors

# Protobuf can't write a message of 2 GiB.
MAX_INLINE_BYTES = 1_800_000_000
SMALL_BYTES, TINY_BYTES = 2**16, 2**10
"""Shapes and axes are read from the file itself, so small tensors stay in it while they fit."""

LFS_POINTER = b"version https://git-lfs"
FROM_PYTORCH = (
    "a PyTorch file, which tvmflow never unpickles. Pass FILE.py:FUNCTION that loads it, and returns the "
    "module and its example inputs. Or export it with torch.onnx.export or, for a YOLO, `yolo export "
    "format=onnx`"
)
FROM_TENSORFLOW = "a TensorFlow or Keras model. Convert it to ONNX with tf2onnx"
KIND_BY_SUFFIX = {
    **dict.fromkeys((".pt", ".pth", ".ckpt", ".torchscript"), FROM_PYTORCH),
    **dict.fromkeys((".h5", ".keras", ".pb", ".tflite"), FROM_TENSORFLOW),
    **dict.fromkeys((".safetensors", ".gguf"), "a file of weights with no graph. Export the model to ONNX"),
    **dict.fromkeys((".npz", ".npy"), "a file of NumPy arrays. Sample inputs go to --data"),
    **dict.fromkeys(
        (".engine", ".plan", ".ort"), "compiled for another runtime. Pass the .onnx it came from"
    ),
    **dict.fromkeys((".yaml", ".yml"), "a YAML file. Pass a project's folder, or pass settings to --config"),
    **dict.fromkeys((".data", ".onnx_data"), "a model's external weights. Pass the .onnx file beside it"),
}


@dataclass(frozen=True)
class Found:
    model: onnx.ModelProto
    name: str
    source: str
    training_run_id: str | None = None
    hub_commit: str | None = None
    convention: Convention | None = None
    """Of an MLflow model."""
    metadata: dict[str, JsonValue] = field(default_factory=dict)
    function: str | None = None
    examples: Arrays = field(default_factory=dict)
    """The inputs that PyTorch's module was run on."""
    by_pytorch: bytes | None = None
    """An `.npz` with those inputs, and then its outputs."""

    def shapes_beside(self, given: Collection[str]) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.examples.items() if name not in given}


def read_onnx(path: Path, beside: Callable[[str], Path] | None = None) -> onnx.ModelProto:
    """Read a model with its external data. `beside` fetches a file of the model's folder, if it is remote."""
    locate = functools.cache(beside or path.parent.joinpath)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the file's permissions.") from error
    except (DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} isn't an ONNX model: it is {_what_it_is(path)}.") from error
    # Protobuf reads many other files without complaint, as messages that lack these.
    if not model.graph.output or (not model.opset_import and model.ir_version >= 3):
        raise InputError(f"{path} isn't an ONNX model: it is {_what_it_is(path)}.")
    for tensor in stored_tensors(model):
        if external_data_helper.uses_external_data(tensor):
            _load_external(tensor, path, locate)
    return model


def write_onnx(model: onnx.ModelProto, path: Path) -> None:
    sizes = list(map(_size_in_bytes, stored_tensors(model)))
    if sum(sizes) >= MAX_INLINE_BYTES:
        small = sum(size for size in sizes if size < SMALL_BYTES)
        model = _with_external_data(model, path, SMALL_BYTES if small < MAX_INLINE_BYTES else TINY_BYTES)
    with within_protobuf():
        onnx.save(model, path)


@contextlib.contextmanager
def within_protobuf() -> Iterator[None]:
    try:
        yield
    except EncodeError as error:
        raise InputError(
            "A part of the model is over protobuf's limit of 2 GiB, or there isn't enough memory to write "
            "it. Tune it in parts: onnx.utils.extract_model cuts them out."
        ) from error


def _with_external_data(model: onnx.ModelProto, path: Path, least: int) -> onnx.ModelProto:
    """Return a copy whose tensors of at least so many bytes are saved beside it."""
    weights = path.with_name(f"{path.name}.data")
    weights.unlink(missing_ok=True)  # ONNX would append to it.
    marked = onnx.ModelProto()
    marked.CopyFrom(model)
    for tensor in stored_tensors(marked):
        if tensor.HasField("raw_data") and _size_in_bytes(tensor) >= least:
            external_data_helper.set_external_data(tensor, weights.name)
    return marked


def _size_in_bytes(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def _load_external(tensor: onnx.TensorProto, model_path: Path, locate: Callable[[str], Path]) -> None:
    # ONNX's own loader refuses links, and the Hugging Face cache and DVC keep every file as one.
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = Path(entries.get("location", "").replace("\\", "/"))
    if location.is_absolute() or ".." in location.parts:
        raise InputError(
            f"{model_path} names external data outside its own folder: {location}. "
            "Export it again with its weights beside it."
        )
    path = locate(location.as_posix())
    try:
        with path.open("rb") as file:
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                raise InputError(f"{path}, the external data of {model_path.name}, is {_what_it_is(path)}.")
            file.seek(int(entries.get("offset", 0)))
            length = int(entries.get("length", -1))
            tensor.raw_data = data = file.read(length)
    except OSError as error:
        raise InputError(
            f"{model_path} keeps its weights in the external data file {location}, which can't be read: "
            f"{error.strerror}. Copy that file into {model_path.parent}."
        ) from error
    if len(data) < length:
        raise InputError(f"{path}, the external data of {model_path.name}, is cut short. Copy it again.")
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _what_it_is(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        return "empty. Export or download it again"
    if head.startswith(LFS_POINTER):
        return "a Git LFS pointer. Run `git lfs pull` to fetch the real file"
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "a web page. Download the raw file, not the page that shows it"
    if kind := KIND_BY_SUFFIX.get(path.suffix.lower()):
        return kind
    if head.startswith(b"PK") and b"data.pkl" in head:
        return FROM_PYTORCH
    if head.startswith(b"\x1f\x8b") or zipfile.is_zipfile(path):
        return "an archive. Unpack it, and pass the .onnx file inside"
    if head.startswith(b"\x08"):  # A model starts with its IR version.
        return "cut short or damaged. Export or download it again"
    return "some other kind of file. Pass a model that was exported to ONNX"
