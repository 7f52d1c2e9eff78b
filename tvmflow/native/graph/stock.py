"""TVM's own lowering, with or without fusion, and the tasks of its kernels."""

import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence

import tvm
from tvm import relax, s_tir, tirx

from tvmflow.domain.environment import Environment
from tvmflow.domain.task import STOCK_VARIANT, Task, Variant, Workload
from tvmflow.native.graph.calls import called_kernels, kernels
from tvmflow.native.graph.constants import fold_constants
from tvmflow.native.graph.halves import multiply_halves
from tvmflow.native.graph.lowered import Lowered
from tvmflow.native.graph.provenance import Source, trace_sources
from tvmflow.native.schedule.construct import knobs
from tvmflow.native.schedule.gpu_product import product_knobs
from tvmflow.native.target import tvm_target
from tvmflow.native.workload import encode

MOST_NAME_LETTERS = 48


def lower_stock(module: tvm.IRModule, environment: Environment, *, fuse: bool) -> Lowered:
    """Take the steps of TVM's `static_shape_tuning` pipeline, up to where it tunes."""
    passes = relax.transform
    with tvm_target(environment):
        plain = passes.CanonicalizeBindings()(passes.DecomposeOpsForInference()(module))
        if fuse:  # It only saves time, so the last resort does without.
            plain = fold_constants(plain)
        if environment.kind != "llvm":
            plain = multiply_halves(plain)
        legalized = tvm.transform.Sequential(
            [
                relax.backend.DispatchSampling(),
                relax.backend.DispatchSortScan(),
                passes.LegalizeOps(),
                passes.AnnotateTIROpPattern(),
                passes.FoldConstant(),
            ]
        )(plain)
        grouped = passes.FuseOps()(legalized) if fuse else legalized
        lowered = passes.DeadCodeElimination()(passes.FuseTIR()(grouped))
    return find_tasks(lowered, trace_sources(plain, legalized, grouped), environment)


def find_tasks(
    module: tvm.IRModule, sources: dict[str, list[list[Source]]], environment: Environment
) -> Lowered:
    functions = kernels(module)
    calls = Counter(name for name in called_kernels(module) if is_static(functions[name]))
    alike: dict[str, list[str]] = {}
    workloads: dict[str, Workload] = {}
    for name in calls:
        workload = tunable(functions[name], environment)
        workloads.setdefault(workload.hash, workload)
        alike.setdefault(workload.hash, []).append(name)

    tasks = []
    task_of_kernel: dict[str, str] = {}
    for digest, names in alike.items():
        func = functions[names[0]]
        sites = [site for name in names for site in sources.get(name, ())]
        operators = tuple(source.operator for source in sites[0]) if sites else (names[0],)
        task = Task(
            key=task_key(operators, func, digest),
            operators=operators,
            calls=sum(calls[name] for name in names),
            flop=flop_of(func),
            bytes=sum(bytes_of(param) for param in func.params),
            nodes=tuple(dict.fromkeys(source.node for site in sites for source in site if source.node)),
            variants=(Variant(name=STOCK_VARIANT, workloads=(workloads[digest],)),),
        )
        tasks.append(task)
        task_of_kernel |= dict.fromkeys(names, task.key)
    return Lowered(module, tuple(tasks), task_of_kernel)


def tunable(func: tirx.PrimFunc, environment: Environment) -> Workload:
    if environment.kind == "llvm":
        return encode(func, knobs(func, environment))
    return encode(func, product_knobs(func) if environment.kind == "cuda" else None)


def is_static(func: tirx.PrimFunc) -> bool:
    """Say whether a kernel takes only tensors of fixed shapes, as it must to be run on its own."""
    return all(
        isinstance(param.ty, tirx.BufferType) and all(isinstance(n, tirx.IntImm) for n in param.shape)
        for param in func.params
    )


def task_key(operators: Sequence[str], func: tirx.PrimFunc, digest: str) -> str:
    """Name the operators and the first and last shapes; the digest stands for attributes and the rest."""
    words = "_".join(word for word, _ in itertools.groupby(operators))
    name = re.sub(r"[^A-Za-z0-9_]", "_", words)[:MOST_NAME_LETTERS].strip("_") or "kernel"
    ends = (func.params[0], func.params[-1])
    shapes = dict.fromkeys("x".join(str(int(n)) for n in param.shape) or "scalar" for param in ends)
    return "-".join([name, *shapes, hashlib.sha256(digest.encode()).hexdigest()[:6]])


def flop_of(func: tirx.PrimFunc) -> int | None:
    try:
        flop = s_tir.analysis.estimate_tir_flops(tvm.IRModule({"main": func}))
    except Exception:  # It counts only loops whose extents it can work out.
        return None
    return int(flop) if flop > 0 else None


def bytes_of(param: tirx.Var) -> int:
    return math.prod(int(n) for n in param.shape) * ((int(tvm.DataType(str(param.dtype)).bits) + 7) // 8)
