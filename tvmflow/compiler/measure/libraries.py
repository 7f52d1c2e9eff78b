"""Loading compiled code: a kernel from its bytes, and a model as its users will."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import tvm_ffi

from tvmflow import runtime
from tvmflow.compiler.codegen.linker import library_suffix
from tvmflow.domain.environment import Environment
from tvmflow.domain.model_jobs import Compiled
from tvmflow.errors import MachineError
from tvmflow.runtime import threads


@contextlib.contextmanager
def loaded(library: bytes, scratch: Path, environment: Environment) -> Iterator[Callable[..., object]]:
    """Give the library's entry. Its file goes afterwards if the system lets it, and else with the folder."""
    scratch.mkdir(parents=True, exist_ok=True)
    handle, name = tempfile.mkstemp(library_suffix(environment), "kernel-", scratch)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(library)
        module = tvm_ffi.load_module(name, keep_module_alive=False)
        threads.join_pool(module, environment.threads)
        yield module["main"]
    finally:
        with contextlib.suppress(OSError):
            Path(name).unlink()


def open_model(compiled: Compiled, environment: Environment) -> runtime.CompiledModel:
    manifest = compiled.manifest(environment)
    try:
        return runtime.CompiledModel(manifest, compiled.folder, threads=environment.threads)
    except runtime.IncompatibleModelError as error:
        raise MachineError(str(error)) from error
