"""The CPU's measured limits: multiply-adds on registers, and a copy through memory."""

import time

import numpy as np
import tvm
from tvm import s_tir, te

from tvmflow.domain.environment import Environment, Roofline
from tvmflow.domain.jobs import MeasureRoofline
from tvmflow.native.target import host_target
from tvmflow.native.vectors import VectorUnit
from tvmflow.runtime import threads

STEPS, DEPTH = 4096, 32
COPY_BYTES = 8 << 20
"""Beyond a core's own caches, where a model's larger tensors live."""
SECONDS = 0.15


def measure_roofline(job: MeasureRoofline) -> Roofline:
    environment = job.environment
    return threads.run(
        lambda: Roofline(gflops=_peak_gflops(environment), gigabytes_per_second=_bandwidth(environment)),
        environment.threads,
    )


def _peak_gflops(environment: Environment) -> float:
    """Multiply one register tile's operands, which fit the first cache, over and over."""
    unit = VectorUnit.of(environment)
    shape = (environment.threads, 6, unit.registers // 8, unit.lanes)
    rows, columns = te.placeholder((DEPTH, shape[1])), te.placeholder((DEPTH, *shape[2:]))
    step, depth = te.reduce_axis((0, STEPS)), te.reduce_axis((0, DEPTH))
    sums = te.compute(
        shape,
        lambda _, r, v, lane: te.sum(rows[depth, r] * columns[depth, v, lane], [step, depth]),
        name="sums",
    )
    schedule = s_tir.Schedule(te.create_prim_func([rows, columns, sums]))
    block = schedule.get_sblock("sums")
    thread, row, vector, lane, *steps = schedule.get_loops(block)
    schedule.reverse_compute_at(schedule.cache_write(block, 0, "local"), thread, preserve_unit_loops=True)
    schedule.reorder(*steps, row, vector, lane)
    schedule.unroll(row)
    schedule.unroll(vector)
    schedule.vectorize(lane)
    schedule.parallel(thread)
    schedule.decompose_reduction(block, steps[0])
    return 2 * float(np.prod(shape)) * STEPS * DEPTH / _fastest(schedule, environment) / 1e9


def _bandwidth(environment: Environment) -> float:
    source = te.placeholder((COPY_BYTES // 4,))
    copy = te.compute(source.shape, lambda i: source[i] + 1, name="copy")
    schedule = s_tir.Schedule(te.create_prim_func([source, copy]))
    outer, lanes = schedule.split(schedule.get_loops(schedule.get_sblock("copy"))[0], [None, 64])
    schedule.parallel(outer)
    schedule.vectorize(lanes)
    return 2 * COPY_BYTES / _fastest(schedule, environment) / 1e9


def _fastest(schedule: s_tir.Schedule, environment: Environment) -> float:
    entry = tvm.tirx.build(schedule.mod, host_target(environment))["main"]
    shapes = ([int(extent) for extent in parameter.shape] for parameter in schedule.mod["main"].params)
    tensors = [tvm.runtime.tensor(np.ones(shape, "float32")) for shape in shapes]
    entry(*tensors)
    times: list[float] = []
    while sum(times) < SECONDS:
        start = time.perf_counter()
        entry(*tensors)
        times.append(time.perf_counter() - start)
    return min(times)
