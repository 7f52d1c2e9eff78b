"""From what a library returns to what its caller gets."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from .errors import CallError
from .lengths import trimmed


def results_of(
    names: Sequence[str], arrays: Sequence[NDArray[Any]], input_errors: Sequence[str]
) -> dict[str, NDArray[Any]]:
    """A kernel can't raise. So a library with `input_errors` ends its outputs with a flag for each."""
    if not input_errors:
        return trimmed(names, arrays)
    if arrays[-1].any():
        raise CallError(input_errors[int(arrays[-1].argmax())])
    return trimmed(names[:-1], arrays[:-1])
