"""Shows TVM the parts of the CUDA toolkit that pip has installed. It looks only for a system-wide one."""

import ctypes
import functools
import importlib.util
import os
import shlex
from contextlib import suppress
from pathlib import Path

REQUIREMENTS = ("cuda-bindings>=13,<14", "cuda-toolkit[cccl,crt,cudart,nvrtc]>=13,<14")
"""TVM's wheel links to CUDA 13. It compiles kernels with NVRTC, which needs the headers too."""


@functools.cache
def use_pip_toolkit() -> None:
    """Do nothing where there is none, or where CUDA_PATH names another."""
    toolkit = _find("nvidia", "cu13/lib/libcudart.so.13")
    if toolkit is None or os.environ.setdefault("CUDA_PATH", str(toolkit.parents[1])) != str(
        toolkit.parents[1]
    ):
        return
    include = shlex.quote(f"-I{toolkit.parents[1] / 'include' / 'cccl'}")
    os.environ["TVM_CUDA_NVRTC_EXTRA_OPTS"] = f"{include} {os.environ.get('TVM_CUDA_NVRTC_EXTRA_OPTS', '')}"
    with suppress(OSError):  # Without a driver TVM has no CUDA runtime, which its callers report.
        ctypes.CDLL(str(toolkit), ctypes.RTLD_GLOBAL)
        importlib.import_module("tvm")
        # If TVM was imported before, it gave up on this library without a word.
        if runtime := _find("tvm", "lib/libtvm_runtime_cuda.so"):
            ctypes.CDLL(str(runtime))


def _find(package: str, file: str) -> Path | None:
    spec = importlib.util.find_spec(package)
    paths = (Path(folder, file) for folder in (spec.submodule_search_locations if spec else None) or ())
    return next((path for path in paths if path.is_file()), None)
