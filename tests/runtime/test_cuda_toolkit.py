"""With a stand-in for NVIDIA's driver, which only tells its release."""

import os
import subprocess
import sys
import tomllib

import pytest

from tests.support.site import ROOT
from tvmflow.runtime import cuda_toolkit


def test_the_extra_is_what_a_model_with_source_requires():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert tuple(extras["cuda"]) == cuda_toolkit.COMPILER_REQUIREMENTS


@pytest.mark.skipif(sys.platform != "linux", reason="CUDA's libraries have other names there")
def test_a_driver_for_an_older_cuda_is_named(tmp_path):
    (tmp_path / "driver.c").write_text("int cuDriverGetVersion(int* release) { *release = 12060; return 0; }")
    subprocess.run(["cc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"], cwd=tmp_path, check=True)
    script = "from tvmflow.runtime.cuda_toolkit import why_no_device; print(why_no_device())"
    variables = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert "This TVM is built for CUDA 13, but the driver is for CUDA 12.6" in printed


def test_a_named_toolkit_is_the_only_one_that_compiles(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_PATH", str(tmp_path))
    with pytest.raises(cuda_toolkit.CompileError, match="nvcc, wasn't found"):
        cuda_toolkit.compile_source("", "sm_87")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").write_text("#!/bin/sh\necho 'Cuda compilation tools, release 12.6, V12.6.68'")
    (tmp_path / "bin/nvcc").chmod(0o755)
    assert cuda_toolkit.compiler_release(cuda_toolkit.find_compiler()) == (12, 6)
