"""The references that come with a model: PyTorch's outputs, and the user's numpy function."""

import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tvmflow.compiler.check.references import Outputs
from tvmflow.compiler.measure.samples import Arrays, read, redrawn, scaled
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.outcome import ReferenceKind
from tvmflow.errors import InputError
from tvmflow.runtime.agreement import Comparison, scaled_errors
from tvmflow.runtime.program import Tensor
from tvmflow.user_code import reference_function

WIDER = 4
"""Between -1 and 1, the higher terms of a formula hardly show."""
TIGHT = 5e-5
"""Of a float32's scale. The check's own tolerance is for deep networks, and would pass a wrong constant."""
ROUNDINGS = 4
"""The two may also differ by so many times what a change of schedule does."""


def own_cases(
    model: ModelFiles, samples: Arrays, results: Sequence[Tensor]
) -> Iterator[tuple[ReferenceKind, Arrays, Outputs]]:
    """Yield inputs, with what one of these references makes of them."""
    if model.by_pytorch and not model.random_source:
        arrays = list(read(model.by_pytorch).values())
        inputs = dict(zip(samples, arrays, strict=False))
        yield "pytorch", inputs, _as_outputs(arrays[len(inputs) :], results, "PyTorch")
    if model.own_reference:
        function = reference_function(model.own_reference, json.loads(model.arguments))
        for inputs in (samples, scaled(redrawn(samples), WIDER)):
            with np.errstate(all="ignore"):
                returned = function(*(array.copy() for array in inputs.values()))
            yield "function", inputs, _as_outputs(returned, results, "--reference")


def tightly(check: Comparison, actual: Outputs, expected: Outputs, other: Outputs, index: int) -> Comparison:
    """`other` is what the model's main reference gives, whose distance shows how much rounding there is."""
    ours, theirs = actual[index], expected[index]
    if not (check.agrees and check.error and ours.dtype == np.float32):
        return check
    errors = scaled_errors(ours, theirs)
    if errors.max() <= TIGHT + ROUNDINGS * scaled_errors(ours, other[index]).max():
        return check
    worst = tuple(map(int, np.unravel_index(errors.argmax(), ours.shape)))
    problem = (
        f"at {list(worst)} it is {ours[worst]!s} and should be {theirs[worst]!s}, which is more than rounding"
    )
    return check._replace(agrees=False, problem=problem)


def _as_outputs(returned: object, results: Sequence[Tensor], subject: str) -> Outputs:
    """numpy computes in 64 bits, so each result takes its output's type."""
    names = [spec.name for spec in results]
    if isinstance(returned, Mapping) and returned.keys() == set(names):
        returned = [returned[name] for name in names]
    items = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(items) != len(names) or any(np.asarray(item).dtype == object for item in items):
        raise InputError(f"{subject} must give an array for each of the model's outputs, in order: {names}.")
    with np.errstate(all="ignore"):
        return [np.asarray(item).astype(spec.dtype) for item, spec in zip(items, results, strict=True)]
