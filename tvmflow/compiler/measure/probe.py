"""Whether this machine can build and run kernels at all, found out with a tiny one."""

import contextlib
import functools
import importlib.metadata
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tvm
import tvm_ffi
from tvm import te

from tvmflow.compiler.codegen import cuda, linker
from tvmflow.compiler.codegen.kernel import build_kernel
from tvmflow.compiler.target.describe import local_device
from tvmflow.compiler.workload import encode
from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.environment import Environment
from tvmflow.domain.jobs import Build, Finding, Probe
from tvmflow.domain.plan import Plan
from tvmflow.runtime import cuda_toolkit

SIZE = 8192
"""Enough for the default schedule to use all threads."""
FIXES = {
    "scratch": "Free some space there, or set TVMFLOW_HOME to a folder that you can write to.",
    "build": "Check that the C compiler works, and reinstall tvmflow's requirements.",
    "load": "If that file system is mounted noexec, set TVMFLOW_HOME to a folder on another.",
    "run": "Check the target and, for a GPU, its driver. --measure none compiles without running.",
}


Load = Callable[[Path], tuple[tvm_ffi.Function, tvm.runtime.Device]]
"""Returns a library's entry, and where its arguments must be."""


def probe(job: Probe, load: Load | None = None) -> tuple[Finding, ...]:
    findings = [_versions(), _linker(job.environment)]
    if job.environment.kind == "cuda":
        findings.append(_cuda(job.environment, runs_here=load is None))
    if all(finding.status != "failed" for finding in findings):
        findings += _trial(job, load or functools.partial(_load_here, job.environment))
    return tuple(findings)


def _versions() -> Finding:
    """Other FFI releases than the pinned one crash in the first module that is serialised."""
    found = {"apache-tvm": tvm.__version__, "apache-tvm-ffi": tvm_ffi.__version__}
    pinned = {}
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        requirements = (line.partition("==") for line in importlib.metadata.requires("tvmflow") or ())
        pinned = {name: version for name, _, version in requirements if name in found}
    listed = ", ".join(f"{name} {version}" for name, version in found.items())
    if wrong := [f"{name}=={version}" for name, version in pinned.items() if version != found[name]]:
        detail = f"{listed} aren't the releases that tvmflow needs. Run: pip install {' '.join(wrong)}"
        return Finding("versions", "failed", detail)
    return Finding("versions", "ok", listed)


def _linker(environment: Environment) -> Finding:
    if command := linker.find_linker(environment):
        return Finding("linker", "ok", " ".join(command))
    if environment.device is None:
        return Finding(
            "linker", "warning", f"{linker.missing_linker(environment)} Until then, models are archives."
        )
    return Finding("linker", "failed", linker.missing_linker(environment))


def _cuda(environment: Environment, runs_here: bool) -> Finding:
    needs = cuda.needs_of(environment)
    if needs.cuda_compiler is None and environment.device is None:
        until = "Until then, a model holds source, which its device must compile."
        return Finding("cuda", "warning", f"{cuda_toolkit.NO_COMPILER} {until}")
    if needs.cuda_compiler is None:
        return Finding("cuda", "failed", cuda_toolkit.NO_COMPILER)
    if environment.device and runs_here and (mismatch := needs.mismatch()):
        return Finding("cuda", "failed", f"A kernel for this target can't run here: {mismatch}.")
    release = cuda_toolkit.release_text(needs.cuda_compiler)
    return Finding("cuda", "ok", f"{cuda_toolkit.find_compiler()}, of CUDA {release}")


def _trial(job: Probe, load: Load) -> Iterator[Finding]:
    stage, folder = "scratch", None
    try:
        job.scratch.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="probe-", dir=job.scratch))
        yield Finding(stage, "ok", str(job.scratch))

        stage = "build"
        library = folder / f"probe{linker.library_suffix(job.environment)}"
        library.write_bytes(_tiny_kernel(job.environment, folder))
        yield Finding(stage, "ok", f"a kernel for {job.environment.target_name}")

        if job.environment.device is not None:
            stage = "load"
            kernel, device = load(library)
            yield Finding(stage, "ok", "the kernel's library")
            stage = "run"
            _run(kernel, device)
            del kernel
            yield Finding(stage, "ok", f"right values on {job.environment.device}")
    except Exception as error:
        yield Finding(stage, "failed", f"A test kernel failed in {job.scratch}: {error}. {FIXES[stage]}")
    if folder is not None:
        yield _delete(folder)


def _tiny_kernel(environment: Environment, folder: Path) -> bytes:
    source = te.placeholder((SIZE,), name="source")
    doubled = te.compute((SIZE,), lambda i: source[i] * 2, name="doubled")
    job = Build(
        workload=encode(te.create_prim_func([source, doubled])),
        candidate=Candidate(origin=Origin.FALLBACK),
        plan=Plan(),
        environment=environment,
        scratch=folder,
    )
    return build_kernel(job).library


def _load_here(environment: Environment, library: Path) -> tuple[tvm_ffi.Function, tvm.runtime.Device]:
    return tvm.runtime.load_module(str(library))["main"], local_device(environment)


def _run(kernel: tvm_ffi.Function, device: tvm.runtime.Device) -> None:
    values = np.arange(SIZE, dtype="float32")
    result = tvm.runtime.tensor(np.zeros_like(values), device)
    kernel(tvm.runtime.tensor(values, device), result)
    if not np.array_equal(result.numpy(), 2 * values):
        raise ArithmeticError("it gave wrong values")


def _delete(folder: Path) -> Finding:
    try:
        shutil.rmtree(folder)
    except OSError as error:
        detail = f"Scratch files can't be deleted ({error}). That fails no trial, but fills {folder.parent}."
        return Finding("delete", "warning", detail)
    return Finding("delete", "ok", "the scratch files")
