"""A scheduled kernel's code, as text for people."""

from tvmflow.compiler.codegen.cpu import build_for_cpu
from tvmflow.compiler.target.describe import tvm_target
from tvmflow.compiler.target.gpu_limits import build_for_gpu
from tvmflow.compiler.workload import decode, replay
from tvmflow.domain.jobs import ShowCode


def show_code(job: ShowCode) -> str:
    module = replay(decode(job.workload), job.trace).mod
    if job.form == "tir":
        return str(module.script())
    target = tvm_target(job.environment)
    if job.form == "cuda":
        return "\n".join(each.inspect_source() for each in build_for_gpu(module, target).imports)
    return str(build_for_cpu(module, target).inspect_source("ll" if job.form == "llvm" else "asm"))
