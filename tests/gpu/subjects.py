"""GPU schedules for the harness, by name. All are for the limits of a Jetson AGX Orin."""

import random
import runpy

import numpy as np
from tvm import te

from tests.gpu.harness import Subject, subject_of
from tests.gpu.launches import program_of
from tests.support import workers
from tests.support.site import ROOT
from tests.support.workers import ORIN
from tvmflow.compiler.frontend.sources import import_entries
from tvmflow.compiler.lowering.calls import kernels
from tvmflow.compiler.pipeline import lower_imported
from tvmflow.compiler.schedules import fallback
from tvmflow.compiler.target.describe import tvm_target
from tvmflow.compiler.target.gpu_limits import is_launched
from tvmflow.compiler.workload import as_module, decode, encode, trace_json
from tvmflow.domain.candidate import Candidate, Origin

KINDS = {
    "product": "(float[{a},{c}] x, float[{c},{b}] w) => (float[{a},{b}] y) {{ y = MatMul(x, w) }}",
    "convolution": """(float[1,{s},{a},9] x, float[{b},{s},3,3] w) => (float[1,{b},{a},9] y) {{
        y = Conv<pads = [1, 1, 1, 1]>(x, w) }}""",
    "depthwise": """(float[1,{s},{a},9] x, float[{s},1,3,3] w) => (float[1,{s},{a},9] y) {{
        y = Conv<pads = [1, 1, 1, 1], group = {s}>(x, w) }}""",
    "vector": "(float[1,128] x, float[{b},128] w) => (float[1,{b}] y) {{ y = Gemm<transB = 1>(x, w) }}",
    "sum": "(float[{s},{long}] x) => (float[{s},1] y) <int64[1] last = {{1}}> {{ y = ReduceSum(x, last) }}",
    "softmax": "(float[{s},{long}] x) => (float[{s},{long}] y) {{ y = Softmax(x) }}",
    "norm": "(float[{s},{c}] x, float[{c}] g) => (float[{s},{c}] y) {{ y = LayerNormalization(x, g, g) }}",
    "pointwise": "(float[{a},{b}] x) => (float[{b},{a}] y) {{ t = Transpose(x)  y = Sigmoid(t) }}",
}
"""Between them they reach each of dlight's rules."""


def workloads_of(files):
    for task in workers.extract(files, ORIN).tasks:
        yield from ((task.key, workload) for workload in task.variants[0].workloads)


def drawn(kind, seed, folder):
    draw = random.Random(f"{kind} {seed}")
    ranges = {"a": (3, 20), "b": (3, 40), "c": (5, 70), "s": (2, 6), "long": (100, 600)}
    graph = KINDS[kind].format(**{name: draw.randint(*ends) for name, ends in ranges.items()})
    return workloads_of(workers.onnx_files(folder, f"net {graph}"))


def constructed(workload, folder, decisions=None):
    candidate = Candidate(origin=Origin.CONSTRUCTED, decisions=decisions or workload.start)
    return subject_of(workload, workers.build(workload, candidate, folder, ORIN, trace_only=True).trace)


def of_every_kind(seed, folder):
    for kind in KINDS:
        for key, workload in drawn(kind, seed, folder):
            yield f"{kind} {key}", constructed(workload, folder)
    for key, workload in drawn("softmax", seed, folder):
        yield f"softmax {key}, a launch for each stage", _staged(workload)
    yield "sort", top_k(seed, folder)


def top_k(seed, folder, length=200):
    """TVM's sort is no task, since it comes with its launches. A long row makes it merge in a loop."""
    ends = f"(int32[2,{length}] x) => (int32[2,3] y, int64[2,3] i)"
    graph = f"net {ends} <int64[1] k = {{3}}> {{ y, i = TopK(x, k) }}"
    (entry,) = import_entries(workers.onnx_files(folder, graph))
    lowered = lower_imported(*entry.steps, workers.STOCK, environment := workers.environment_of(ORIN), {}, {})
    (sort,) = filter(is_launched, kernels(lowered.module).values())
    x = np.random.default_rng(seed).permutation(2 * length).reshape(2, length).astype("int32")
    order = np.argsort(-x)[:, :3]
    expected = [x, np.take_along_axis(x, order, 1), order]
    arrays = [x, *map(np.zeros_like, expected[1:])]
    return Subject(None, program_of(as_module(sort), tvm_target(environment), arrays), expected)


def _staged(workload):
    rules, fallback._dlight_rules = fallback._dlight_rules, lambda tiles: ()
    try:
        schedule = fallback.fallback_schedule(decode(workload), workers.environment_of(ORIN))
    finally:
        fallback._dlight_rules = rules
    return subject_of(workload, trace_json(schedule))


def searched(seed, folder, count, kinds=("product", "convolution", "softmax")):
    """Tiles that descent may try, and samples of MetaSchedule."""
    draw = random.Random(seed)
    for kind in kinds:
        for key, workload in drawn(kind, seed, folder):
            for _ in range(count if workload.knobs else 0):
                decisions = {knob: draw.choice(choices) for knob, choices in workload.knobs.items()}
                yield f"{key} with {decisions}", constructed(workload, folder, decisions)
            for number, each in enumerate(workers.propose(workload, ORIN, count, seed=seed).candidates):
                yield f"{key}, sample {number}", subject_of(workload, each.trace)


def of_stories(folder):
    """The task of projects/yolo_on_jetson after its remedy, and the kernel of projects/conv_pool_schedule."""
    ((key, workload),) = workloads_of(workers.onnx_files(folder, workers.RESHAPE_AND_SPLIT))
    candidate, *_ = workers.propose(workload, ORIN, inline_into_producer=False).candidates
    yield f"{key}, cured", subject_of(workload, candidate.trace)
    kernel = runpy.run_path(ROOT / "projects/conv_pool_schedule/conv_pool.py")["kernel"]
    fused = constructed(encode(te.create_prim_func(kernel())), folder)
    assert len(fused.program.launches) == 1
    yield "a convolution fused into a pool", fused
