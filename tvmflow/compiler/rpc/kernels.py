"""Checking and timing single kernels on a device."""

import contextlib
import functools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray
from tvm import s_tir

from tvmflow.compiler.codegen import linker
from tvmflow.compiler.measure import probe as probing
from tvmflow.compiler.measure import roofline
from tvmflow.compiler.measure.arguments import argument_sets, as_numbers, sample_arguments, written_arguments
from tvmflow.compiler.measure.kernel import mismatch_in, time_candidate
from tvmflow.compiler.rpc.device import Device
from tvmflow.compiler.target.describe import host_target
from tvmflow.domain.environment import Roofline
from tvmflow.domain.jobs import Finding, Measure, Measured, MeasureRoofline, Probe
from tvmflow.domain.task import Workload
from tvmflow.files import creating

ROOFLINE_BURSTS = 10


def measure_kernel(job: Measure, device: Device) -> Measured:
    arrays, written = sample_arguments(job.kernel.workload), written_arguments(job.kernel.workload)
    expected = functools.partial(_expected, job, device, written)
    kernel, sets = device.load(job.kernel.library), _send(job.kernel.workload, arrays, job, device)
    kernel["main"](*sets[0])
    numbers = functools.partial(as_numbers, job.kernel.workload)
    actual = numbers([sets[0][number].numpy() for number in written])
    if mismatch := mismatch_in(actual, lambda nudge: numbers(expected(nudge))):
        return Measured(seconds=None, mismatch=mismatch)

    candidate = device.timer(kernel, sets)
    if job.best is None:
        return time_candidate(candidate, None)
    if job.best.workload.hash != job.kernel.workload.hash:
        sets = _send(job.best.workload, sample_arguments(job.best.workload), job, device)
    return time_candidate(candidate, device.timer(device.load(job.best.library), sets))


def _send(workload: Workload, arrays: list[NDArray[Any]], job: Measure, device: Device) -> list[list[Any]]:
    """Each array crosses the link once. The device makes the copies."""
    sent: dict[int, tvm.runtime.Tensor] = {}

    def place(array: NDArray[Any]) -> tvm.runtime.Tensor:
        if id(array) in sent:
            return sent[id(array)].copyto(device.processor)
        return sent.setdefault(id(array), device.send([array])[0])

    return argument_sets(workload, arrays, job.model_bytes, place)


def _expected(job: Measure, device: Device, written: list[int], nudge: int) -> list[NDArray[Any]]:
    """Run the unscheduled kernel, which is slow, once for all of a run's devices."""
    arrays = sample_arguments(job.kernel.workload, nudge)
    path = job.scratch / "expected" / f"{job.kernel.workload.hash}-{nudge}.npz"
    with contextlib.suppress(OSError), np.load(path) as stored:
        return [stored[f"arr_{n}"].view(arrays[number].dtype) for n, number in enumerate(written)]
    tensors = device.send(arrays, to_cpu=True)
    device.load(job.reference)["main"](*tensors)
    outputs = [tensors[number].numpy() for number in written]
    with contextlib.suppress(OSError), creating(path) as draft:  # Losing it costs only time.
        np.savez(draft, *outputs)
    return outputs


def measure_roofline(job: MeasureRoofline, device: Device) -> Roofline:
    def fastest(schedule: s_tir.Schedule) -> float:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            code, library = Path(folder, "peak.o"), Path(folder, "peak.so")
            tvm.tirx.build(schedule.mod, host_target(job.environment)).write_to_file(str(code))
            linker.link([code], library, job.environment)
            module = device.load(library.read_bytes())
        burst = device.timer(module, [device.send(roofline.ones_for(schedule), to_cpu=True)])
        return min(burst() for _ in range(ROOFLINE_BURSTS))

    return roofline.limits(job.environment, fastest)


def probe(job: Probe, device: Device) -> tuple[Finding, ...]:
    def load(library: Path) -> tuple[Any, tvm.runtime.Device]:
        return device.load(library.read_bytes())["main"], device.processor

    return probing.probe(job, load)
