"""Check the outputs of a whole compiled model against a reference."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tvmflow import runtime
from tvmflow.domain.environment import Environment
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import CheckModel, Given
from tvmflow.domain.outcome import OutputCheck, Verification
from tvmflow.errors import InputError
from tvmflow.native.measure import references
from tvmflow.native.measure.agreement import compare
from tvmflow.native.measure.libraries import open_model
from tvmflow.native.measure.quantised import excuse_rounding
from tvmflow.native.measure.samples import Arrays, nudged, read, redrawn, samples_for
from tvmflow.runtime.lengths import lengths_among, trimmed

Outputs = list[NDArray[Any]]


def check_model(job: CheckModel) -> Verification:
    model = open_model(job.compiled, job.environment)
    with _leaving_trail(model, job.trail) as wipe_trail:

        def call(inputs: Arrays) -> Outputs:
            outputs = list(model(inputs).values())
            wipe_trail()
            return outputs

        return check_outputs(job, call)


def check_outputs(job: CheckModel, call: Callable[[Arrays], Outputs]) -> Verification:
    """`call` runs the compiled model, wherever it is."""
    library = job.compiled.library
    first = samples_for(library.inputs, job.model.samples)
    second = redrawn(first)
    returned = [spec.name for spec in library.outputs]
    names = [name for name in returned if name not in lengths_among(returned)]

    def unpadded(outputs: Outputs) -> Outputs:
        return outputs if len(outputs) == len(names) else list(trimmed(returned, outputs).values())

    # The first inputs go last, so that whatever one call leaves behind for the next would show.
    other, actual = unpadded(call(second)), unpadded(call(first))
    kind: Literal["onnxruntime", "given", "unscheduled"]
    if isinstance(job.model, Given):
        if job.model.outputs is None:
            raise InputError("The model has neither a source nor expected outputs to be checked against.")
        kind, given = "given", read(job.model.outputs)
        precision = next((spec.dtype for spec in library.inputs if spec.dtype.endswith("float16")), None)
        checks = [compare(name, one, given[name], precision) for name, one in zip(names, actual, strict=True)]
    else:
        kind, reference, expected = _reference_for(job.model, job.environment, first)
        precision = None if job.model.function else references.coarsest_float(job.model)
        prepared = None if job.model.function else job.model.prepared

        def judge(found: Outputs, wanted: Outputs, inputs: Arrays) -> list[OutputCheck]:
            wanted = _ties_settled(
                found, unpadded(wanted), lambda arrays: unpadded(reference(arrays)), inputs
            )
            plain = _compare_all(names, found, wanted, precision)
            return excuse_rounding(plain, found, wanted, prepared, inputs) if prepared else plain

        checks = judge(actual, expected, first)
        if all(check.agrees for check in checks) and (expected_too := _attempt(reference, second)):
            again = judge(other, expected_too, second)
            checks = [max(pair, key=_badness) for pair in zip(checks, again, strict=True)]
    varied = any(not np.array_equal(first[name], second[name]) for name in first)
    outputs = tuple(
        check.model_copy(update={"depends_on_input": not compare(check.name, one, two).agrees})
        if varied and one.size
        else check
        for check, one, two in zip(checks, actual, other, strict=True)
    )
    return Verification(reference=kind, outputs=outputs)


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


def _reference_for(
    model: ModelFiles, environment: Environment, inputs: Arrays
) -> tuple[Literal["onnxruntime", "unscheduled"], references.Reference, Outputs]:
    if found := references.try_onnx_runtime(model, environment.threads, inputs, optimise=False):
        return "onnxruntime", *found
    reference = references.unscheduled(model, environment)
    return "unscheduled", reference, reference(inputs.values())


def _attempt(reference: references.Reference, inputs: Arrays) -> Outputs | None:
    """Inputs that we derived may break a rule of the model's, such as that indices are distinct."""
    try:
        return reference(inputs.values())
    except Exception:
        return None


def _compare_all(
    names: list[str], actual: Outputs, expected: Outputs, precision: str | None
) -> list[OutputCheck]:
    return [compare(*three, precision) for three in zip(names, actual, expected, strict=True)]


def _badness(check: OutputCheck) -> tuple[bool, float]:
    return not check.agrees, check.error or 0.0


def _ties_settled(
    actual: Outputs, expected: Outputs, reference: references.Reference, inputs: Arrays
) -> Outputs:
    """Where rounding alone decides an index or a comparison, accept any answer that the reference gives."""
    settled = list(expected)
    for seed, sign in ((seed, sign) for seed in range(4) for sign in (1, -1)):
        doubtful = [index for index, one in enumerate(actual) if _differs_rarely(one, settled[index])]
        if not doubtful or not (nearby := _attempt(reference, nudged(inputs, seed, sign))):
            break
        for index in doubtful:
            if nearby[index].shape == actual[index].shape:
                settled[index] = np.where(nearby[index] == actual[index], nearby[index], settled[index])
    return settled


def _differs_rarely(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    if expected.dtype.kind not in "biu" or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    return 0 < int(np.count_nonzero(actual != expected)) <= expected.size / 100
