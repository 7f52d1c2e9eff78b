"""Check one entry of a compiled model against its reference, on samples and on awkward inputs."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvmflow import runtime
from tvmflow.compiler.check import references
from tvmflow.compiler.check.apart import Apart
from tvmflow.compiler.check.awkward import awkward_inputs, is_float
from tvmflow.compiler.check.caller import Call
from tvmflow.compiler.check.judge import Judge, Unjudged
from tvmflow.compiler.check.opinions import PROBED, Subject
from tvmflow.compiler.check.precision import precisions_of
from tvmflow.compiler.check.quantised import excuse_rounding
from tvmflow.compiler.check.references import Outputs
from tvmflow.compiler.measure.samples import (
    NUDGES,
    Arrays,
    nudged,
    read,
    redrawn,
    scaled,
    sizes_of,
)
from tvmflow.domain.environment import Environment
from tvmflow.domain.failure import ProcessDied
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import CheckModel, Given
from tvmflow.domain.outcome import SAMPLES, OutputCheck, Verification
from tvmflow.errors import InputError
from tvmflow.runtime.agreement import Comparison, compare

MOST_INPUTS_ALONE = 6
LEAST_PATIENCE_SECONDS = 30

Outcome = Outputs | runtime.CallError


@dataclass
class Check:
    job: CheckModel
    call: Call
    for_references: Apart | None
    folder: Path
    samples: Arrays
    opened: references.Found | None = None
    """A reference that serves these samples too."""

    def __post_init__(self) -> None:
        job, library = self.job, self.job.compiled.library
        self.names = [spec.name for spec in library.results]
        self.values = {name: int(self.samples[name].item()) for name in library.entries[0].values}
        self.reference_errors: set[str] = set()
        self.unstable: set[str] = set()
        self.undecided: dict[str, None] = {}
        start = time.monotonic()
        self.reference = self.opened or reference_of(job.model, job.environment, self.names, self.samples)
        self.patience = LEAST_PATIENCE_SECONDS + 10 * (time.monotonic() - start)

    def of_entry(self, model: ModelFiles, samples: Arrays) -> "Check":
        """The source takes every size, but a lowered model's own arithmetic is in each entry's file."""
        opened = None
        if not model.is_lowered and (outputs := references.attempt(self.reference.run, samples)):
            opened = self.reference._replace(outputs=outputs)
        check = replace(self, job=replace(self.job, model=model), samples=samples, opened=opened)
        check.precisions = self.precisions
        return check

    def on(self, inputs: Arrays, expected: Outputs | None = None) -> list[Comparison]:
        if expected is None and inputs is self.samples:
            expected = self.reference.outputs
        if expected is None and (expected := references.attempt(self.reference.run, inputs)) is None:
            sizes = self.sizes(inputs)
            raise references.unusable_samples(f"The source refuses them{f' with {sizes}' if sizes else ''}.")
        return self._on_samples(outcome(self.call, inputs), expected, inputs)

    def sizes(self, inputs: Arrays) -> str:
        return ", ".join(f"{name}={n}" for name, n in sizes_of(self.job.compiled.library, inputs).items())

    def failure(self, verification: Verification, checks: list[Comparison], on: str | None) -> Verification:
        shown = map(withheld, checks) if self.job.model.private else checks
        return verification.changed(
            outputs=tuple(OutputCheck(**one._asdict()) for one in shown), failed_on=on
        )

    @functools.cached_property
    def precisions(self) -> dict[str, str]:
        return precisions_of(self.job.model, self.job.compiled.library)

    @functools.cached_property
    def judge(self) -> Judge | None:
        model = self.job.model
        if isinstance(model, Given) or self.for_references is None:
            return None
        subject = Subject(model, self.job.environment, self.reference.kind, self.folder)
        return Judge(self.for_references, subject, list(map(self.precisions.get, self.names)), self.patience)

    def verification(self) -> Verification:
        first, second, kind = self.samples, redrawn(self.samples), self.reference.kind
        # The first inputs go last, so that whatever one call leaves behind for the next would show.
        other, actual = outcome(self.call, second), outcome(self.call, first)
        if isinstance(actual, runtime.CallError) and kind != "onnxruntime":
            raise references.unusable_samples(str(actual))
        checks = self._on_samples(actual, self.reference.outputs, first)
        # The evaluator takes some indices that ONNX Runtime and the compiled model refuse.
        goes_on = agree(checks) and (isinstance(other, list) or kind == "onnxruntime")
        if goes_on and (expected_too := references.attempt(self.reference.run, second)):
            again = self._on_samples(other, expected_too, second)
            checks = [max(pair, key=_badness) for pair in zip(checks, again, strict=True)]
        depends = _depend_on_input(self.call, first, actual, other) if isinstance(actual, list) else {}

        tried, failed_on = {SAMPLES: None}, None
        for awkward, found in self._on_awkward_inputs() if agree(checks) and self.job.awkward else ():
            tried[awkward] = None
            if not agree(found):
                checks = [old if new.agrees else new for old, new in zip(checks, found, strict=True)]
                failed_on = awkward
                break
        if self.job.model.private:
            checks = list(map(withheld, checks))
        return Verification(
            reference=kind,
            outputs=tuple(
                OutputCheck(**check._asdict(), depends_on_input=depends.get(index))
                for index, check in enumerate(checks)
            ),
            tried=tuple(tried),
            undecided=tuple(self.undecided),
            failed_on=failed_on,
            reference_errors=tuple(name for name in self.names if name in self.reference_errors),
            unstable=tuple(name for name in self.names if name in self.unstable),
        )

    def _on_samples(self, actual: Outcome, expected: Outputs, inputs: Arrays) -> list[Comparison]:
        if isinstance(actual, runtime.CallError):
            return self.refusal(actual)
        expected = _ties_settled(
            actual, expected, functools.partial(references.attempt, self.reference.run), inputs
        )
        checks = self._quantised(self.compared(actual, expected), actual, expected, inputs)
        if not agree(checks) and self.judge and (exact := self.judge.exact(inputs)):
            for index, check in enumerate(self.compared(actual, exact)):
                if check.agrees and not checks[index].agrees:
                    checks[index] = check
                    self.reference_errors.add(check.name)
        if not agree(checks) and self.judge and self.reference.kind in PROBED:
            with contextlib.suppress(Unjudged):
                stable = self._stable_on_samples(self.judge, actual, expected, inputs)
                for index, check in enumerate(self.compared(actual, stable)):
                    if check.agrees and not checks[index].agrees:
                        checks[index] = check._replace(error=checks[index].error)
                        self.unstable.add(check.name)
        return checks

    def _stable_on_samples(self, judge: Judge, actual: Outputs, expected: Outputs, inputs: Arrays) -> Outputs:
        """A mask of huge values goes into many a sum. So a sum excuses only what the reference overflows."""
        stable = judge.stable(actual, expected, inputs, in_sums=False)
        if all(np.isfinite(y).all() for y in stable):
            return stable
        lenient = judge.stable(actual, expected, inputs, in_sums=True)
        return [
            np.where(np.isfinite(a), a, b) if a.shape == b.shape else a
            for a, b in zip(stable, lenient, strict=True)
        ]

    def _on_awkward_inputs(self) -> Iterator[tuple[str, list[Comparison]]]:
        """Yield the kind of each input that could be judged, and the verdict."""
        if self.judge is None:
            return
        # Only an ONNX model has its indices checked. Another's kernels may read wherever they are told to.
        is_onnx = self.reference.kind != "unscheduled"
        free = {name: array for name, array in self.samples.items() if name not in self.values}
        for kind, changed in awkward_inputs(free, any_integer=is_onnx):
            try:
                if found := self._on_awkward(self.judge, self.samples | changed):
                    yield kind, found
                    continue
                for part in _parts(changed):
                    if found := self._on_awkward(self.judge, self.samples | part):
                        yield kind, found
            except Unjudged:
                self.undecided[kind] = None
            except ProcessDied as death:
                death.inputs = kind
                raise

    def _on_awkward(self, judge: Judge, inputs: Arrays) -> list[Comparison] | None:
        """What the reference refuses is tried too, since no value may end the model's process."""
        expected, kind = judge.expected(inputs), self.reference.kind
        if judge.crashed and kind == "unscheduled":  # The user's own kernel does so, with any schedule.
            return None
        actual = outcome(self.call, inputs)
        if expected is None:
            return None
        if isinstance(actual, runtime.CallError):
            return self.refusal(actual) if kind == "onnxruntime" and judge.exact(inputs) else None
        # Rounding explains nearly all of a quantised model's differences, and is quicker to ask about.
        if agree(checks := self._quantised(self.compared(actual, expected), actual, expected, inputs)):
            return checks
        stable = _ties_settled(
            actual, judge.stable(actual, expected, inputs, in_sums=True), judge.expected, inputs
        )
        return self._quantised(self.compared(actual, stable), actual, expected, inputs)

    def compared(self, actual: Outputs, expected: Outputs) -> list[Comparison]:
        threes = zip(self.names, actual, expected, strict=True)
        return [compare(*three, self.precisions.get(three[0])) for three in threes]

    def _quantised(
        self, checks: list[Comparison], actual: Outputs, expected: Outputs, inputs: Arrays
    ) -> list[Comparison]:
        model = self.job.model
        if isinstance(model, Given) or model.function:
            return checks
        return excuse_rounding(checks, actual, expected, model.prepared, inputs)

    def refusal(self, error: runtime.CallError) -> list[Comparison]:
        return [
            Comparison(name, False, None, f"the model refused valid inputs: {error}") for name in self.names
        ]


def agree(checks: list[Comparison]) -> bool:
    return all(check.agrees for check in checks)


def _parts(changed: Arrays) -> list[Arrays]:
    """One refused index or divisor mustn't keep the other inputs from their turn."""
    floats = {name: array for name, array in changed.items() if is_float(array)}
    others = [{name: array} for name, array in changed.items() if name not in floats]
    return [part for part in (floats, *others[:MOST_INPUTS_ALONE]) if 0 < len(part) < len(changed)]


def reference_of(
    model: ModelFiles | Given, environment: Environment, names: list[str], inputs: Arrays
) -> references.Found:
    if isinstance(model, ModelFiles):
        return references.best(model, environment, inputs)
    if model.outputs is None:
        raise InputError("The model has neither a source nor expected outputs to be checked against.")
    given = read(model.outputs)

    def knows_no_others(_: object) -> Outputs:
        raise LookupError

    return references.Found("given", knows_no_others, [given[name] for name in names])


def withheld(check: Comparison) -> Comparison:
    """An output's values, its shape and the size of its error are all drawn from the samples."""
    problem = "it differs on the samples of --data, whose values are shown only with --store-data"
    return check._replace(error=None, problem=check.problem and problem)


def outcome(call: Call, inputs: Arrays) -> Outcome:
    try:
        return call(inputs)
    except runtime.CallError as error:
        return error


def _depend_on_input(call: Call, inputs: Arrays, actual: Outputs, other: Outcome) -> dict[int, bool]:
    """Say of each output whether other inputs change it. Nothing is said where none could be tried."""
    depends: dict[int, bool] = {}
    second = redrawn(inputs)
    # A class or a ReLU often stays the same for like inputs, so floats of another sign and size follow.
    for factor in (1, -1, 30, -30):
        probe = scaled(second, factor)
        if any(not np.array_equal(inputs[name], probe[name]) for name in inputs):
            outputs = other if factor == 1 else outcome(call, probe)
            for index, output in enumerate(outputs if isinstance(outputs, list) else ()):
                if actual[index].size and not depends.get(index):
                    depends[index] = not compare("", actual[index], output).agrees
        if depends and all(depends.values()):
            break
    return depends


def _badness(check: Comparison) -> tuple[bool, float]:
    return not check.agrees, check.error or 0.0


def _ties_settled(
    actual: Outputs, expected: Outputs, reference: Callable[[Arrays], Outputs | None], inputs: Arrays
) -> Outputs:
    """Where rounding alone decides an index or a comparison, accept any answer that the reference gives."""
    settled = list(expected)
    for seed, sign in NUDGES:
        doubtful = [index for index, one in enumerate(actual) if _differs_rarely(one, settled[index])]
        if not doubtful or not (nearby := reference(nudged(inputs, seed, sign))):
            break
        for index in doubtful:
            if nearby[index].shape == actual[index].shape:
                settled[index] = np.where(nearby[index] == actual[index], nearby[index], settled[index])
    return settled


def _differs_rarely(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    if expected.dtype.kind not in "biu" or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    return 0 < int(np.count_nonzero(actual != expected)) <= expected.size / 100
