"""Loading a kernel's library from its bytes."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import tvm_ffi

from tvmflow.domain.environment import Environment
from tvmflow.native.compiler.linker import library_suffix


@contextlib.contextmanager
def loaded(library: bytes, scratch: Path, environment: Environment) -> Iterator[Callable[..., object]]:
    """Give the library's entry. Its file goes afterwards if the system lets it, and else with the folder."""
    scratch.mkdir(parents=True, exist_ok=True)
    handle, name = tempfile.mkstemp(library_suffix(environment), "kernel-", scratch)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(library)
        yield tvm_ffi.load_module(name, keep_module_alive=False)["main"]
    finally:
        with contextlib.suppress(OSError):
            Path(name).unlink()
