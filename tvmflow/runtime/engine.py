"""TVM's virtual machine, loaded without TVM's compiler, which would cost seconds and over 100 MB."""

import contextlib
import ctypes
import functools
import importlib
import importlib.util
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .cuda_toolkit import compile_source
from .errors import IncompatibleModelError

CPU = 1
POOLED_ALLOCATOR = 2
COMPILE = "tvm_callback_cuda_compile"
RUNTIME_LIBRARIES = ("libtvm_runtime", "libtvm_runtime_extra")
"""The second has the functions that a library calls by name, such as those that sort."""


@functools.cache
def ffi() -> Any:
    """Return `tvm_ffi`, with TVM's runtime registered in it."""
    module = importlib.import_module("tvm_ffi")
    spec = None if "tvm" in sys.modules else importlib.util.find_spec("tvm")
    folders = (spec.submodule_search_locations if spec else None) or []
    suffix = ".dylib" if sys.platform == "darwin" else ".so"
    paths = [Path(folder, "lib", name + suffix) for folder in folders for name in RUNTIME_LIBRARIES]
    if paths and all(path.is_file() for path in paths):
        for path in paths:
            ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    else:
        importlib.import_module("tvm")
    return module


def open_device(kind: str) -> Any | None:
    """Return the accelerator of a target kind, or None for the CPU."""
    # Accelerators need the whole package: its Python side compiles their source on first use.
    return None if kind == "llvm" else importlib.import_module("tvm").device(kind)


def open_library(library: Path, kind: str = "llvm") -> Any:
    try:
        with _compiling_exactly() if kind == "cuda" else contextlib.nullcontext():
            return _link(library) if library.suffix == ".tar" else _open(library)
    except RuntimeError as error:
        raise IncompatibleModelError(f"The system can't load {library}: {error}") from error


@contextlib.contextmanager
def _compiling_exactly() -> Iterator[None]:
    """While it loads a library that holds CUDA source, TVM calls this function, and its own has fast math."""
    capability = importlib.import_module("tvm").cuda().compute_version
    arch, tvms = "sm_" + capability.replace(".", ""), ffi().get_global_func(COMPILE)
    ffi().register_global_func(COMPILE, lambda source: compile_source(str(source), arch), override=True)
    try:
        yield
    finally:
        ffi().register_global_func(COMPILE, tvms, override=True)


def open_machine(module: Any, device: Any | None) -> Any:
    """Return a virtual machine's module, which has the functions of an opened library."""
    try:
        return _initialised(module, device)
    except RuntimeError:
        # TVM defines a few functions that a library can call, such as `unique`, in its compiler's Python.
        importlib.import_module("tvm.relax")
        return _initialised(module, device)


def _initialised(module: Any, device: Any | None) -> Any:
    machine = module["vm_load_executable"]()
    accelerator = () if device is None else (device.dlpack_device_type(), device.index, POOLED_ALLOCATOR)
    machine["vm_initialization"](*accelerator, CPU, 0, POOLED_ALLOCATOR)
    return machine


def _open(library: Path) -> Any:
    """Open a private copy. Given a path that it has open, the system returns the old code, whatever the file
    now holds, and it crashes if that file is overwritten. The original serves where no copy can run."""
    with contextlib.suppress(OSError, RuntimeError), _private_copy(library) as copy:
        return ffi().load_module(str(copy), keep_module_alive=False)
    return ffi().load_module(str(library.resolve()), keep_module_alive=False)


@contextlib.contextmanager
def _private_copy(file: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tvmflow-", ignore_cleanup_errors=True) as folder:
        yield shutil.copyfile(file, Path(folder, "model" + file.suffix))


def _link(archive: Path) -> Any:
    """Link an archive of objects in a private folder: the model's own may be read-only or shared."""
    if importlib.import_module("tvm.support.cc").get_cc() is None:
        raise IncompatibleModelError(
            f"{archive.name} holds objects that are linked when it is loaded, and no C compiler is on the "
            "PATH. Install gcc or clang, or name one in CXX."
        )
    with _private_copy(archive) as copy:
        return importlib.import_module("tvm.runtime").load_module(str(copy))
