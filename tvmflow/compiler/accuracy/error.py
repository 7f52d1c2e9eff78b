"""The error of a model's outputs against its source's, over several samples."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from tvmflow.compiler.check import references
from tvmflow.compiler.check.references import Outputs
from tvmflow.compiler.check.repeatable import repeatable
from tvmflow.compiler.measure.libraries import open_model
from tvmflow.compiler.measure.samples import Arrays, read
from tvmflow.domain.precision import UNBOUNDED
from tvmflow.domain.precision_jobs import MeasureError, OnSamples, SimulateError
from tvmflow.errors import InputError
from tvmflow.runtime import CallError
from tvmflow.runtime.agreement import MASK_MAGNITUDE, TOLERANCES, comparable
from tvmflow.user_code import error_function

Call = Callable[[Arrays], Outputs]


class Scorer:
    """Holds the source's outputs, so that several models can be compared with them."""

    def __init__(self, job: OnSamples[Any]) -> None:
        graph = onnx.load(job.model.source, load_external_data=False).graph
        self._inputs, self._outputs = ([value.name for value in side] for side in (graph.input, graph.output))
        self._samples = list(map(read, job.samples))
        self._measure = error_function(job.measure) if job.measure else None
        first = self.inputs(0)
        self._reference = references.best(replace(job.model, exact=None), job.environment, first).run
        self._expected: dict[int, Outputs] = {}

    def __len__(self) -> int:
        return len(self._samples)

    def inputs(self, number: int) -> Arrays:
        return {name: self._samples[number][name] for name in self._inputs}

    def expected(self, number: int) -> Outputs:
        if number not in self._expected:
            if (outputs := references.attempt(self._reference, self.inputs(number))) is None:
                raise InputError(f"The source model refuses sample {number + 1} of --data. Leave it out.")
            self._expected[number] = outputs
        return self._expected[number]

    def error(self, call: Call, count: int | None = None, *, by_norm: bool = False) -> float:
        """Take the first `count` samples. `by_norm` sets the user's own measure aside."""
        numbers = range(len(self))[:count]
        try:
            if self._measure and not by_norm:
                error = statistics.fmean(self._users_error(call, number) for number in numbers)
            else:
                error = relative_error([(call(self.inputs(n)), self.expected(n)) for n in numbers])
        except CallError:  # Rounding has moved an index out of range.
            return UNBOUNDED
        return error if abs(error) < UNBOUNDED else UNBOUNDED

    def _users_error(self, call: Call, number: int) -> float:
        assert self._measure
        sides = (call(self.inputs(number)), self.expected(number))
        named = ({name: y.copy() for name, y in zip(self._outputs, side, strict=True)} for side in sides)
        return self._measure(*named, {name: x.copy() for name, x in self._samples[number].items()})


def relative_error(pairs: Sequence[tuple[Outputs, Outputs]]) -> float:
    """Return the worst output's error over all samples. Each pair has a model's outputs and the source's."""
    errors = [0.0]
    for index, first in enumerate(pairs[0][1]):
        wrong, whole = np.sum([_sums(ours[index], theirs[index]) for ours, theirs in pairs], axis=0)
        share = wrong / whole if whole else math.inf if wrong else 0.0
        errors.append(math.sqrt(share) if first.dtype.name in TOLERANCES else float(share))
    return max(errors)


def _sums(actual: NDArray[Any], expected: NDArray[Any]) -> tuple[float, float]:
    """Of floats, the squares of the difference and of the reference. Of others, the wrong values and all."""
    if expected.dtype.name not in TOLERANCES:
        is_alike = actual.shape == expected.shape
        return int(np.count_nonzero(actual != expected)) if is_alike else max(actual.size, 1), expected.size
    if actual.shape != expected.shape:
        return math.inf, 1
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    # What stands for infinity sets no scale, and must stay what it is.
    counts = np.abs(theirs) < MASK_MAGNITUDE
    is_kept = np.allclose(ours[~counts], theirs[~counts], rtol=0.1, equal_nan=True)
    with np.errstate(over="ignore"):
        wrong = float(np.square(ours[counts] - theirs[counts]).sum())
    return wrong if is_kept and math.isfinite(wrong) else math.inf, float(np.square(theirs[counts]).sum())


def simulate_error(job: SimulateError) -> float:
    run = simulator(job.model.prepared, job.environment.threads)
    return Scorer(job).error(lambda inputs: run(inputs.values()))


def measure_error(job: MeasureError) -> float:
    with repeatable(job.compiled, job.environment) as compiled:
        model = open_model(compiled, job.environment)
    return Scorer(job).error(lambda inputs: list(map(comparable, model(inputs).values())))


def simulator(prepared: Path, threads: int) -> references.Reference:
    return references.as_results(prepared, references.onnx_runtime(prepared, threads, optimise=False))
