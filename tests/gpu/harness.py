"""GPU schedules without a GPU. PoCL gives their values, and Oclgrind their races and stray accesses."""

import importlib.util
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
import tvm

from tests.gpu.launches import Program, program_of
from tests.support import workers
from tvmflow.compiler.measure.arguments import as_numbers, sample_arguments, written_arguments
from tvmflow.compiler.measure.kernel import mismatch_in
from tvmflow.compiler.target.describe import tvm_target
from tvmflow.compiler.workload import decode, replay
from tvmflow.domain.task import Workload

POCL = Path("/etc/OpenCL/vendors/pocl.icd")
needs_harness = pytest.mark.skipif(
    not (POCL.exists() and shutil.which("oclgrind") and importlib.util.find_spec("pyopencl")),
    reason="needs PoCL, Oclgrind and pyopencl",
)


class Subject(NamedTuple):
    workload: Workload | None
    program: Program
    expected: list | None = None
    """Without a workload: all arguments, as the kernel must leave them."""


def subject_of(workload, trace, target=workers.ORIN):
    module = replay(decode(workload), trace).mod
    limits = tvm_target(workers.environment_of(target))
    return Subject(workload, program_of(module, limits, sample_arguments(workload)))


def wrong_values(subjects):
    """Return what is wrong with each subject's outputs on PoCL, or None."""
    results, _ = _run(subjects, [], {"OCL_ICD_VENDORS": str(POCL), "POCL_KERNEL_CACHE": "0"})
    return [_mismatch(subject, buffers) for subject, buffers in zip(subjects, results, strict=True)]


def faults(subjects, every_block=True):
    """Return Oclgrind's first report on each subject, or None. It can watch just the first and last block."""
    limits = ["--local-mem-size", "49152", "--max-wgsize", "1024", "--global-mem-size", str(2**31)]
    command = [
        "oclgrind",
        "--data-races",
        "--max-errors",
        "100000",
        *limits,
        *["--quick"] * (not every_block),
    ]
    _, printed = _run(subjects, command, {})
    reports = re.split(r"^Program \d+$", printed, flags=re.MULTILINE)[1:]
    assert len(reports) == len(subjects)
    return [" ".join(report.split()[:40]) or None for report in reports]


def _run(subjects, launcher, variables):
    with tempfile.TemporaryDirectory() as folder:
        programs, results = Path(folder, "programs"), Path(folder, "results")
        programs.write_bytes(pickle.dumps([vars(subject.program) for subject in subjects]))
        command = [*launcher, sys.executable, Path(__file__).with_name("device.py"), programs, results]
        variables = os.environ | variables | {"PYOPENCL_NO_CACHE": "1", "XDG_CACHE_HOME": folder}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[-3000:]
        return pickle.loads(results.read_bytes()), done.stderr


def _mismatch(subject, buffers):
    if (workload := subject.workload) is None:
        return mismatch_in(buffers[: len(subject.expected)], lambda _: subject.expected)
    written, unscheduled = written_arguments(workload), tvm.compile(decode(workload)["main"], "llvm")

    def expected(nudge):
        tensors = [tvm.runtime.tensor(array) for array in sample_arguments(workload, nudge)]
        unscheduled(*tensors)
        return as_numbers(workload, [tensors[number].numpy() for number in written])

    return mismatch_in(as_numbers(workload, [buffers[number] for number in written]), expected)
