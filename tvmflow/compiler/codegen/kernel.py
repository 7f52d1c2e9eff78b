"""From one candidate to a library whose entry is `main`."""

import functools
import time
from pathlib import Path

import tvm
import tvm_ffi
from tvm import s_tir
from tvm.target import Target

from tvmflow.compiler.codegen import cuda, linker, objects, thread_pool
from tvmflow.compiler.codegen.cpu import build_for_cpu
from tvmflow.compiler.codegen.given import check_given
from tvmflow.compiler.codegen.serial import without_threads
from tvmflow.compiler.lowering.kernel_facts import steps_of
from tvmflow.compiler.schedules.construct import construct
from tvmflow.compiler.schedules.fallback import fallback_schedule
from tvmflow.compiler.target.describe import host_target, tvm_target
from tvmflow.compiler.target.gpu_limits import build_for_gpu
from tvmflow.compiler.target.text import to_config
from tvmflow.compiler.workload import decode, replay, trace_json
from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.environment import Environment
from tvmflow.domain.jobs import Build, Built

MOST_UNOPTIMISED_STEPS = 5_000_000


def build_kernel(job: Build) -> Built:
    start = time.perf_counter()
    module, environment = decode(job.workload), job.environment
    if job.candidate and job.candidate.origin is Origin.GIVEN and job.candidate.trace and not job.trace_only:
        check_given(module, job.candidate.trace, environment)
    schedule = _schedule(module, job.candidate, environment) if job.candidate else s_tir.Schedule(module)
    trace = (job.candidate and job.candidate.trace) or trace_json(schedule)
    scheduled = without_threads(schedule.mod) if job.serial else schedule.mod
    library = b"" if job.trace_only else _library(job, scheduled, trace)
    return Built(
        library=library,
        trace=trace,
        listing=str(schedule.trace),
        fingerprint=f"{tvm_ffi.structural_hash(schedule.mod):016x}",
        seconds=time.perf_counter() - start,
    )


def _schedule(module: tvm.IRModule, candidate: Candidate, environment: Environment) -> s_tir.Schedule:
    if candidate.trace is not None:
        return replay(module, candidate.trace)
    if candidate.origin is Origin.FALLBACK or environment.on_gpu:
        return fallback_schedule(module, environment, candidate.decisions)
    schedule = s_tir.Schedule(module)
    construct(schedule, candidate.decisions, environment)
    return schedule


def _library(job: Build, module: tvm.IRModule, trace: str) -> bytes:
    environment = job.environment
    name = objects.symbol(job.workload.hash, trace, environment)
    if job.candidate is None:
        module = without_threads(module) if environment.on_gpu else module  # A user's kernel may be bound.
        built = build_for_cpu(module, _cheapest(host_target(environment), module))
    elif not environment.on_gpu:
        # A library's only function also answers to `main`.
        built = build_for_cpu(objects.renamed(module["main"], name), tvm_target(environment))
    else:
        built = build_for_gpu(objects.renamed(module["main"], name), tvm_target(environment))

    links = environment.device is not None or linker.find_linker(environment) is not None
    with objects.workspace(Path(job.plan.scratch or job.scratch)) as folder:
        library = folder / f"kernel{linker.library_suffix(environment)}"
        compiles = job.candidate and environment.device and cuda.compiler_for(environment)
        pack = functools.partial(cuda.pack_compiled, built, folder, environment, job.scratch)
        files = objects.written(built, folder, pack if compiles else None)
        if links:
            thread_pool.link(files, library, folder, environment)
        if job.candidate is not None and not environment.on_gpu:
            objects.keep_object(job.scratch, name, files[0])
        return library.read_bytes() if links else b""


def _cheapest(target: Target, module: tvm.IRModule) -> Target:
    """A reference runs once, so optimising it pays only when it has much to compute."""
    is_light = steps_of(module["main"]) < MOST_UNOPTIMISED_STEPS
    return Target(to_config(target) | {"opt-level": 0 if is_light else 1})
