"""What nvcc makes of a model. TVM's real CUDA runtime loads it, over a stand-in for NVIDIA's driver."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tvm

from tests.support import workers
from tests.support.cuda import needs_nvcc
from tests.support.first_build import first_compiled
from tests.support.site import ROOT
from tests.support.workers import ORIN
from tvmflow.compiler.workload import decode, replay
from tvmflow.runtime import cuda_toolkit

NET = """net (float[4,8] x, float[4,8] e) => (float[4,8] y) <float two = {2}> {
    square = Pow(x, two)  power = Pow(x, e)  share = Div(square, power)  y = Sin(share) }"""


def test_a_small_whole_power_is_a_multiplication(tmp_path):
    (task,) = workers.extract(workers.onnx_files(tmp_path, NET), ORIN).tasks
    (record,) = workers.records_of(task, tmp_path, ORIN)
    source = workers.device_source(replay(decode(task.variants[0].workloads[0]), record.trace).mod, ORIN)
    assert source.count("powf(") == 1


def test_without_nvcc_a_library_holds_source_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_PATH", str(tmp_path))
    environment = workers.environment_of(ORIN)
    compiled = first_compiled(workers.onnx_files(tmp_path, NET), tmp_path, environment=environment)
    assert compiled.manifest(environment).cuda_compiler is None
    assert b"__global__" in (tmp_path / compiled.library.file).read_bytes()


@needs_nvcc
@pytest.mark.scenario
def test_a_build_is_for_its_target_without_fast_math_and_never_calls_the_driver(tmp_path):
    nvcc = Path(cuda_toolkit.find_compiler())
    toolkits = (nvcc.resolve().parents[1], Path("/usr/local/cuda"))
    runtime = next((found for each in toolkits for found in each.glob("lib*/libcudart.so.13")), None)
    if runtime is None:
        pytest.skip("needs CUDA 13's runtime library")
    linked = (Path(tvm.__file__).parent / cuda_toolkit.TVMS_LIBRARY).read_text("latin-1")
    names = {*re.findall(r"\bcu[A-Z]\w+", linked), "cuInit", "cuDriverGetVersion", "cuGetProcAddress_v2"}
    (tmp_path / "driver.c").write_text("".join(f"int {each}() {{ __builtin_trap(); }}\n" for each in names))
    subprocess.run(["cc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"], cwd=tmp_path, check=True)
    # This nvcc keeps the PTX of each call, which a library holds compressed.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").write_text(
        f'#!/bin/sh\nexec "{nvcc}" "$@" --keep --keep-dir "$(mktemp -dp {tmp_path})"'
    )
    (tmp_path / "bin/nvcc").chmod(0o755)
    variables = os.environ | {"LD_LIBRARY_PATH": f"{tmp_path}:{runtime.parent}", "CUDA_PATH": str(tmp_path)}
    command = [sys.executable, "-m", "tests.compiler.codegen.with_cuda_runtime", tmp_path, NET]
    subprocess.run(command, cwd=ROOT, env=variables, check=True)

    # One is the kernel's, which the model reused. The loader made the other, of the library with source.
    listings = [path.read_text() for path in tmp_path.glob("*/*.ptx")]
    assert len(listings) == 2
    for ptx in listings:
        assert ".target sm_87" in ptx and "div.rn.f32" in ptx
        assert not re.search(r"(div|sin|lg2)\.approx", ptx)
    assert b"__global__" not in (tmp_path / "compiled/model.so").read_bytes()


@needs_nvcc
@pytest.mark.scenario
def test_functions_that_cuda_lacks_in_float16_compile(tmp_path):
    names = ("Acos", "Acosh", "Asin", "Asinh", "Atanh", "Cosh", "Sinh")
    nodes = "  ".join(f"x{n + 1} = {name}(x{n})" for n, name in enumerate(names))
    files = workers.onnx_files(tmp_path, f"net (float16[64] x0) => (float16[64] x7) {{ {nodes} }}")
    assert first_compiled(files, tmp_path, environment=workers.environment_of(ORIN)).library.cuda_compiler
