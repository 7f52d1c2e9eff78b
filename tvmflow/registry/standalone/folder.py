"""Which models a C program can run, and the files that it needs for one."""

from collections.abc import Iterator, Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from tvmflow.errors import InputError
from tvmflow.registry.standalone import description
from tvmflow.registry.standalone.feature_bits import WORDS
from tvmflow.registry.standalone.runtime_files import runtime_files
from tvmflow.runtime import Manifest, guard

MOST_AXES = 16
"""As in `files/tvmflow.h`."""


def standalone_files(
    manifest: Manifest, compiled: Path, address: str, wheels: Sequence[Path]
) -> dict[str, bytes]:
    """Return each file by its path in the export. The stored inputs and outputs aren't among them."""
    library = (compiled / manifest.file).read_bytes()
    if problem := _problem(manifest, library, f"tvmflow rebuild {guard.quoted(address)}"):
        raise InputError(f"{address} can't run without Python. {problem}")
    own = dict(_files_in(resources.files(__package__).joinpath("files"), ""))
    return (
        own | {description.FILE: description.description(manifest, library)} | runtime_files(manifest, wheels)
    )


def _problem(manifest: Manifest, library: bytes, rebuild: str) -> str | None:
    tensors = (*manifest.inputs, *manifest.outputs, *manifest.weight_index)
    if manifest.parts:
        return (
            "A part of it runs in ONNX Runtime, since TVM can't compile those nodes. Its run's report names "
            "them. Tune the model without them, or export it without --standalone."
        )
    if (
        manifest.system != "linux"
        or manifest.architecture not in WORDS
        or manifest.kind not in ("llvm", "cuda")
    ):
        return "A standalone export is for Linux on x86-64 or aarch64, with or without CUDA."
    if manifest.format_version == 1:
        return f"The first release stored it, with weights that only numpy reads. Run: {rebuild}"
    if manifest.file.endswith(".tar"):
        return f"It was stored unlinked. Install a C compiler for {manifest.architecture}, and run: {rebuild}"
    if manifest.kind == "cuda" and not manifest.cuda_compiler:
        return (
            f"It may hold CUDA source, which only Python can compile. Where nvcc is installed, run: {rebuild}"
        )
    if b"relax.run." in library:
        return "It calls an operator that TVM has only in Python, such as `unique`."
    if any(len(spec.shape) > MOST_AXES for spec in tensors):
        return f"It has a tensor with more than {MOST_AXES} axes."
    return None


def _files_in(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for each in folder.iterdir():
        if each.is_dir():
            yield from _files_in(each, f"{prefix}{each.name}/")
        else:
            yield prefix + each.name, each.read_bytes()
