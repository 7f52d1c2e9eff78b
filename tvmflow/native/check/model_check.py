"""Check the outputs of a whole compiled model against a reference."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvmflow import runtime
from tvmflow.domain.environment import Environment
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import CheckModel, Given
from tvmflow.domain.outcome import OutputCheck, Verification
from tvmflow.errors import InputError
from tvmflow.native.check import references
from tvmflow.native.check.precision import precisions_of
from tvmflow.native.check.quantised import excuse_rounding
from tvmflow.native.check.references import Outputs
from tvmflow.native.measure.libraries import open_model
from tvmflow.native.measure.samples import NUDGES, Arrays, nudged, read, redrawn, samples_for, scaled
from tvmflow.runtime.agreement import Comparison, compare

Call = Callable[[Arrays], Outputs]


def check_model(job: CheckModel) -> Verification:
    model = open_model(job.compiled, job.environment)
    with _leaving_trail(model, job.trail) as wipe_trail:

        def call(inputs: Arrays) -> Outputs:
            try:
                outputs = list(model(inputs).values())
            except runtime.CallError:
                wipe_trail()
                raise
            wipe_trail()
            return outputs

        return check_outputs(job, call)


def check_outputs(job: CheckModel, call: Call) -> Verification:
    """`call` runs the compiled model, wherever it is."""
    model, library = job.model, job.compiled.library
    names = [spec.name for spec in runtime.Manifest.of(job.compiled.manifest(job.environment)).results]
    first = samples_for(library.inputs, model.samples)
    second = redrawn(first)
    # The first inputs go last, so that whatever one call leaves behind for the next would show.
    other, actual = _outcome(call, second), _outcome(call, first)
    kind, reference, expected = reference_of(model, job.environment, names, first)
    if isinstance(actual, runtime.CallError) and kind != "onnxruntime":
        raise references.unusable_samples(str(actual))
    precisions = precisions_of(model, library)

    def judge(found: Outputs | runtime.CallError, wanted: Outputs, inputs: Arrays) -> list[Comparison]:
        if isinstance(found, runtime.CallError):
            return [
                Comparison(name, False, None, f"the model refused valid inputs: {found}") for name in names
            ]
        wanted = _ties_settled(found, wanted, reference, inputs)
        plain = [
            compare(*three, precisions.get(three[0])) for three in zip(names, found, wanted, strict=True)
        ]
        if isinstance(model, Given) or model.function:
            return plain
        return excuse_rounding(plain, found, wanted, model.prepared, inputs)

    checks = judge(actual, expected, first)
    # The evaluator takes some indices that ONNX Runtime and the compiled model refuse.
    goes_on = all(check.agrees for check in checks) and (isinstance(other, list) or kind == "onnxruntime")
    if goes_on and (expected_too := references.attempt(reference, second)):
        again = judge(other, expected_too, second)
        checks = [max(pair, key=_badness) for pair in zip(checks, again, strict=True)]
    depends = _depend_on_input(call, first, actual, other) if isinstance(actual, list) else {}
    outputs = (
        OutputCheck(
            **(withheld(check) if model.private else check)._asdict(), depends_on_input=depends.get(index)
        )
        for index, check in enumerate(checks)
    )
    return Verification(reference=kind, outputs=tuple(outputs))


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


def _outcome(call: Call, inputs: Arrays) -> Outputs | runtime.CallError:
    try:
        return call(inputs)
    except runtime.CallError as error:
        return error


def _depend_on_input(
    call: Call, inputs: Arrays, actual: Outputs, other: Outputs | runtime.CallError
) -> dict[int, bool]:
    """Say of each output whether other inputs change it. Nothing is said where none could be tried."""
    depends: dict[int, bool] = {}
    second = redrawn(inputs)
    # A class or a ReLU often stays the same for like inputs, so floats of another sign and size follow.
    for factor in (1, -1, 30, -30):
        probe = scaled(second, factor)
        if any(not np.array_equal(inputs[name], probe[name]) for name in inputs):
            outputs = other if factor == 1 else _outcome(call, probe)
            for index, output in enumerate(outputs if isinstance(outputs, list) else ()):
                if actual[index].size and not depends.get(index):
                    depends[index] = not compare("", actual[index], output).agrees
        if depends and all(depends.values()):
            break
    return depends


@contextlib.contextmanager
def _leaving_trail(model: runtime.CompiledModel, trail: Path | None) -> Iterator[Callable[[], object]]:
    """Give a function that empties the trail, for when no kernel is running."""
    if trail is None:
        yield lambda: None
        return
    trail.parent.mkdir(parents=True, exist_ok=True)
    with trail.open("wb", buffering=0) as file:

        def note(kernel: str, starting: bool) -> None:
            if starting:
                file.write(f"{kernel}\n".encode())

        model.watch(note)
        yield lambda: file.truncate(file.seek(0))


def _badness(check: Comparison) -> tuple[bool, float]:
    return not check.agrees, check.error or 0.0


def _ties_settled(
    actual: Outputs, expected: Outputs, reference: references.Reference, inputs: Arrays
) -> Outputs:
    """Where rounding alone decides an index or a comparison, accept any answer that the reference gives."""
    settled = list(expected)
    for seed, sign in NUDGES:
        doubtful = [index for index, one in enumerate(actual) if _differs_rarely(one, settled[index])]
        if not doubtful or not (nearby := references.attempt(reference, nudged(inputs, seed, sign))):
            break
        for index in doubtful:
            if nearby[index].shape == actual[index].shape:
                settled[index] = np.where(nearby[index] == actual[index], nearby[index], settled[index])
    return settled


def _differs_rarely(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    if expected.dtype.kind not in "biu" or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    return 0 < int(np.count_nonzero(actual != expected)) <= expected.size / 100
