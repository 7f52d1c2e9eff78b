"""The parts of CUDA on this machine: its driver, its runtime library and its compiler."""

import ctypes
import functools
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

REQUIREMENTS = ("cuda-toolkit[cudart]>=13,<14",)
"""TVM's wheel links to CUDA 13."""
COMPILER_REQUIREMENTS = ("cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]>=13,<14",)
NO_COMPILER = (
    "CUDA's compiler, nvcc, wasn't found. Install tvmflow's extra `cuda`, or set CUDA_PATH to a CUDA toolkit."
)
TVMS_LIBRARY = "lib/libtvm_runtime_cuda.so"

Release = tuple[int, ...]
"""Of CUDA, such as (12, 6)."""


class CompileError(RuntimeError):
    pass


def release_text(release: Release) -> str:
    return ".".join(map(str, release))


def release_of(number: int) -> Release:
    """CUDA writes 12.6 as 12060."""
    return number // 1000, number % 1000 // 10


@functools.cache
def use_pip_toolkit() -> None:
    """Show TVM the runtime library that pip has installed, if any. It looks only for a system-wide one."""
    if toolkit := _find("nvidia", "cu13/lib/libcudart.so.13"):
        with suppress(OSError):  # Without a driver TVM has no CUDA runtime, which its callers report.
            ctypes.CDLL(str(toolkit), ctypes.RTLD_GLOBAL)
            importlib.import_module("tvm")
            # If TVM was imported before, it gave up on this library without a word.
            if runtime := _find("tvm", TVMS_LIBRARY):
                ctypes.CDLL(str(runtime))


def driver_release() -> Release | None:
    """Return the latest CUDA that the driver serves. Asking takes no memory on the GPU."""
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number := ctypes.c_int()))
    except OSError:
        return None
    return release_of(number.value)


def why_no_device() -> str:
    """Say why TVM finds no CUDA device here, and what to do about it."""
    library, driver = _find("tvm", TVMS_LIBRARY), driver_release()
    if driver is None:
        return "No NVIDIA driver is installed"
    if not (linked := library and re.search(rb"libcudart\.so\.(\d+)", library.read_bytes())):
        return "If this TVM was built without CUDA, install one that has it"
    if driver[0] < (needed := int(linked[1])):
        return (
            f"This TVM is built for CUDA {needed}, but the driver is for CUDA {release_text(driver)}. Update "
            f"the driver or, as on a Jetson with JetPack 6, build TVM for CUDA {driver[0]}"
        )
    try:
        ctypes.CDLL(linked[0].decode())
    except OSError:
        return f"CUDA's runtime library is missing. Run: pip install '{REQUIREMENTS[0]}'"
    return "The driver shows no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES"


def find_compiler() -> str | None:
    """A toolkit that the user names comes first, since a board may need an older one than pip's."""
    if named := os.environ.get("CUDA_PATH"):
        return shutil.which("nvcc", path=Path(named, "bin"))
    installed = _find("nvidia", "cu13/bin/nvcc")
    # JetPack leaves its toolkit off the PATH.
    return shutil.which(installed or "nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


@functools.cache
def compiler_release(nvcc: str) -> Release:
    stated = re.search(r"release (\d+)\.(\d+)", _run([nvcc, "--version"]))
    if stated is None:
        raise CompileError(f"{nvcc} doesn't say which release of CUDA it is. {NO_COMPILER}")
    return int(stated[1]), int(stated[2])


def compile_source(source: str, arch: str) -> bytes:
    """Return machine code for `arch`, with PTX from which a driver makes code for later GPUs.

    TVM's own call asks for fast math, in which divisions are inexact, and a power of -1 is NaN.
    """
    if (nvcc := find_compiler()) is None:
        raise CompileError(NO_COMPILER)
    virtual = arch.replace("sm_", "compute_")
    with tempfile.TemporaryDirectory(prefix="tvmflow-", ignore_cleanup_errors=True) as folder:
        Path(folder, "kernels.cu").write_text(source, encoding="utf-8")
        code = f"--generate-code=arch={virtual},code=[{arch},{virtual}]"
        _run([nvcc, "--fatbin", "-w", "--expt-relaxed-constexpr", code, "kernels.cu"], folder)
        return Path(folder, "kernels.fatbin").read_bytes()


def _run(command: list[str], folder: str | None = None) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise CompileError(f"nvcc ended with status {done.returncode}: {done.stderr.strip()[:2000]}")
    return done.stdout


def _find(package: str, file: str) -> Path | None:
    spec = importlib.util.find_spec(package)
    paths = (Path(folder, file) for folder in (spec.submodule_search_locations if spec else None) or ())
    return next((path for path in paths if path.is_file()), None)
