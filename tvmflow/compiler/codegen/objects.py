"""Kernels' object files, kept in the scratch folder so that a model links them as they were timed."""

import contextlib
import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import tvm

from tvmflow.domain.environment import Environment


def symbol(workload_hash: str, trace: str, environment: Environment) -> str:
    """Return a function name that is equal exactly for kernels with equal code."""
    identity = repr((workload_hash, trace, environment.target, environment.tvm_version))
    return "kernel_" + hashlib.sha256(identity.encode()).hexdigest()[:16]


def kept_object(scratch: Path, name: str) -> Path:
    return scratch / "objects" / f"{name}.o"


def keep_object(scratch: Path, name: str, source: Path) -> None:
    """Move a finished object into place. Losing it costs only time, so this never fails."""
    with contextlib.suppress(OSError):
        kept = kept_object(scratch, name)
        kept.parent.mkdir(parents=True, exist_ok=True)
        source.replace(kept)


def renamed(func: tvm.tirx.PrimFunc, name: str) -> tvm.IRModule:
    return tvm.IRModule({name: func.with_attr("global_symbol", name)})


def written(
    module: tvm.runtime.Module, folder: Path, pack_imports: Callable[[], Path] | None = None
) -> list[Path]:
    """Write the object files of a library. `pack_imports` gives the one with its imported modules."""
    files: list[Path] = []
    module.export_library(
        folder / "unlinked.so",
        fcompile=lambda _, found: files.extend(map(Path, found)),
        fpack_imports=pack_imports and (lambda *_: pack_imports()),
        workspace_dir=folder,
    )
    return files


@contextlib.contextmanager
def workspace(scratch: Path) -> Iterator[Path]:
    """Give a new folder, and afterwards delete as much of it as the system allows."""
    scratch.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="build-", dir=scratch))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
