"""What can be done with CUDA code on this machine."""

import subprocess

import pytest
import tvm

from tvmflow.runtime.cuda_toolkit import find_compiler, use_pip_toolkit

use_pip_toolkit()
needs_gpu = pytest.mark.skipif(not tvm.cuda().exist, reason="needs an NVIDIA GPU")
needs_nvcc = pytest.mark.skipif(not find_compiler(), reason="needs nvcc")


def ptx_of(source, folder):
    (folder / "kernel.cu").write_text(source)
    subprocess.run([find_compiler(), "-w", "-arch=sm_87", "--ptx", "kernel.cu"], cwd=folder, check=True)
    return (folder / "kernel.ptx").read_text()
