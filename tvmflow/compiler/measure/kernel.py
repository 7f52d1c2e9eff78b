"""Checking one candidate, and timing it against its task's best schedule."""

import contextlib
import functools
import itertools
import statistics
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray

from tvmflow.compiler.measure.arguments import (
    MOST_COLD_BYTES,
    NUDGES,
    argument_sets,
    as_numbers,
    sample_arguments,
    written_arguments,
)
from tvmflow.compiler.measure.libraries import loaded
from tvmflow.compiler.measure.rounds import WHOLE, Rounds, calls_for, clocked
from tvmflow.compiler.target.describe import local_device
from tvmflow.domain.jobs import Kernel, Measure, Measured
from tvmflow.domain.speedup import FEWEST_ROUNDS, SMALLEST_WIN
from tvmflow.domain.task import Workload
from tvmflow.heap import release_freed_memory
from tvmflow.runtime import threads
from tvmflow.runtime.agreement import TOLERANCES, compare, scaled_errors

BURST_SECONDS = 0.002
SCREENING_ROUNDS = 4
CONFIRMING_ROUNDS = 14
HOPELESS = 1.3
"""A candidate this many times slower than the best schedule in its first round gets no more."""
LONG_CALL_SECONDS = 0.25
RARE = 0.01
"""The share of a kernel's values that may lie so near a step that rounding decides them."""
MOST_CACHED_BYTES = 400 << 20

Entry = Callable[..., object]


class _KernelData:
    """A workload's arguments on the device, and the outputs that its unscheduled kernel gives for them."""

    def __init__(self, workload: Workload, job: Measure) -> None:
        self.device = local_device(job.environment)
        self.workload = workload
        self.arrays = sample_arguments(workload)
        self.written = written_arguments(workload)
        self.expected: dict[int, list[NDArray[Any]]] = {}
        """By the arguments' nudge."""
        self.argument_sets = argument_sets(
            workload, self.arrays, job.model_bytes, lambda array: tvm.runtime.tensor(array, self.device)
        )
        self.bytes = 3 * sum(array.nbytes for array in self.arrays) + min(job.model_bytes, MOST_COLD_BYTES)

    def outputs(self, entry: Entry, device: tvm.runtime.Device, nudge: int = 0) -> list[NDArray[Any]]:
        arrays = sample_arguments(self.workload, nudge) if nudge else self.arrays
        tensors = [tvm.runtime.tensor(array, device) for array in arrays]
        entry(*tensors)
        return as_numbers(self.workload, [tensors[number].numpy() for number in self.written])

    def timer(self, entry: Entry) -> Callable[[], float]:
        """Return a function that times one short burst of calls, and gives the seconds of one."""
        arguments = itertools.cycle(self.argument_sets)
        if self.device != tvm.cpu():
            return queued(lambda: entry(*next(arguments)), self.device.sync)
        call = clocked(lambda: entry(*next(arguments)))
        calls = calls_for(BURST_SECONDS, call())
        return lambda: statistics.median(call() for _ in range(calls))


def queued(launch: Callable[[], object], wait: Callable[[], object]) -> Callable[[], float]:
    """A model launches its kernels without waiting for them, and a wait takes longer than most of them."""

    def burst(calls: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            launch()
        wait()
        return (time.perf_counter() - start) / calls

    burst(1)  # The first launch loads the code.
    return functools.partial(burst, calls_for(BURST_SECONDS, burst(2)))


_cache: OrderedDict[str, _KernelData] = OrderedDict()


def measure_kernel(job: Measure) -> Measured:
    return threads.run(lambda: _measure(job), job.environment.threads)


def _measure(job: Measure) -> Measured:
    with contextlib.ExitStack() as stack:

        def load(library: bytes) -> Entry:
            return stack.enter_context(loaded(library, job.scratch, job.environment))

        def timer(kernel: Kernel, entry: Entry) -> Callable[[], float]:
            return _data_for(kernel.workload, job).timer(entry)

        data, entry = _data_for(job.kernel.workload, job), load(job.kernel.library)

        def expected(nudge: int) -> list[NDArray[Any]]:
            if nudge not in data.expected:
                data.expected[nudge] = data.outputs(load(job.reference), tvm.cpu(), nudge)
            return data.expected[nudge]

        if mismatch := mismatch_in(data.outputs(entry, data.device), expected):
            return Measured(seconds=None, mismatch=mismatch)
        candidate = timer(job.kernel, entry)
        return time_candidate(candidate, timer(job.best, load(job.best.library)) if job.best else None)


def time_candidate(candidate: Callable[[], float], best: Callable[[], float] | None) -> Measured:
    """Each function times one burst. A candidate wins if its task has no best schedule yet."""
    if best:
        return paired_timing(candidate, best)
    first = candidate()
    more = SCREENING_ROUNDS if first < LONG_CALL_SECONDS else 0
    return Measured(seconds=statistics.median([first, *(candidate() for _ in range(more))]), wins=True)


def paired_timing(candidate: Callable[[], float], best: Callable[[], float]) -> Measured:
    """The candidate must win a screening, and then win afresh, so that luck counts for nothing."""
    bursts = {"best": lambda: {WHOLE: best()}, "candidate": lambda: {WHOLE: candidate()}}
    rounds, wins = Rounds(bursts).play(1), False
    own, other = rounds.seconds("candidate"), rounds.seconds("best")
    if own < HOPELESS * other or own < BURST_SECONDS:
        is_long = max(own, other) > LONG_CALL_SECONDS
        if (
            rounds.play(1 if is_long else SCREENING_ROUNDS - 1).speedup("candidate", "best").ratio
            >= SMALLEST_WIN
        ):
            rounds = Rounds(bursts).play(FEWEST_ROUNDS if is_long else CONFIRMING_ROUNDS)
            wins = rounds.speedup("candidate", "best").wins
    # The journal holds two times, and their ratio must be the one that was measured.
    other = rounds.seconds("best")
    return Measured(seconds=other / rounds.speedup("candidate", "best").ratio, best_seconds=other, wins=wins)


def mismatch_in(actual: list[NDArray[Any]], reference: Callable[[int], list[NDArray[Any]]]) -> str | None:
    """`reference` gives the unscheduled kernel's outputs for the arguments with a nudge, or with 0.

    A kernel that quantises or compares jumps where a sum crosses a step. So a few values may be anything
    between those that nudged arguments give.
    """
    problem = _first_problem(actual, reference(0))
    if problem is None or not all(map(_differs_rarely, actual, reference(0))):
        return problem
    settled = []
    for found, *nearby in zip(actual, *map(reference, (0, *NUDGES)), strict=True):
        within = (np.min(nearby, axis=0) <= found) & (found <= np.max(nearby, axis=0))
        settled.append(np.where(within, found, nearby[0]))
    return _first_problem(actual, settled)


def _differs_rarely(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    errors = scaled_errors(actual, expected)
    return int(np.count_nonzero(errors > TOLERANCES.get(expected.dtype.name, 0))) <= RARE * errors.size


def _first_problem(actual: list[NDArray[Any]], expected: list[NDArray[Any]]) -> str | None:
    checks = (compare(f"output {n}", *pair) for n, pair in enumerate(zip(actual, expected, strict=True)))
    return next((f"In {check.name}, {check.problem}." for check in checks if not check.agrees), None)


def _data_for(workload: Workload, job: Measure) -> _KernelData:
    key = workload.hash + job.environment.key
    if key not in _cache:
        _cache[key] = _KernelData(workload, job)
    _cache.move_to_end(key)
    while len(_cache) > 2 and sum(data.bytes for data in _cache.values()) > MOST_CACHED_BYTES:
        _cache.popitem(last=False)
        release_freed_memory()
    return _cache[key]
