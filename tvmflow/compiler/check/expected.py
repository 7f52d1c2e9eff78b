"""The reference's outputs that an unchecked model carries, so that loading can check it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvmflow.compiler.check import references
from tvmflow.compiler.check.entry_check import reference_of
from tvmflow.compiler.check.precision import precisions_of
from tvmflow.compiler.check.quantised import growing_noise
from tvmflow.compiler.measure.samples import NUDGES, Arrays, nudged, samples_for
from tvmflow.domain.environment import Environment
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import Given, WriteExpected
from tvmflow.domain.outcome import Library, ReferenceKind
from tvmflow.errors import InputError
from tvmflow.runtime import self_check


def write_expected(job: WriteExpected) -> str:
    library = job.compiled.library
    inputs = samples_for(library.inputs, job.model.samples)
    _, outputs = expected_outputs(job.model, library, job.environment, inputs)
    self_check.write(job.compiled.folder / self_check.FILE, list(inputs.values()), outputs)
    return self_check.FILE


def expected_outputs(
    model: ModelFiles | Given, library: Library, environment: Environment, inputs: Arrays
) -> tuple[ReferenceKind, list[self_check.Expected]]:
    """A device has no reference to ask, so all that may excuse a difference is found now."""
    if isinstance(model, ModelFiles) and model.random_source:
        raise InputError("It draws random numbers, so its outputs differ from call to call.")
    names = [spec.name for spec in library.results]
    found = reference_of(model, environment, names, inputs)
    if found.kind == "repaired":
        raise InputError("Neither ONNX Runtime nor ONNX's reference evaluator can run the original model.")
    precisions, unstable = precisions_of(model, library), _unstable(found, inputs)
    noise: dict[int, NDArray[Any]] = {}
    if isinstance(model, ModelFiles) and not model.function:
        for greater in growing_noise(
            model.prepared, inputs, [n for n, y in enumerate(found.outputs) if y.size]
        ):
            noise = greater
    return found.kind, [
        self_check.Expected(values, precisions.get(name), unstable.get(index), noise.get(index))
        for index, (name, values) in enumerate(zip(names, found.outputs, strict=True))
    ]


def _unstable(found: references.Found, inputs: Arrays) -> dict[int, NDArray[np.bool_]]:
    """Mark the integers and booleans that rounding alone decides."""
    masks = {n: np.zeros(y.shape, bool) for n, y in enumerate(found.outputs) if y.dtype.kind in "biu"}
    for seed, sign in NUDGES if masks else ():
        if nearby := references.attempt(found.run, nudged(inputs, seed, sign)):
            for index, mask in masks.items():
                if nearby[index].shape == mask.shape:
                    mask |= nearby[index] != found.outputs[index]
    return masks
