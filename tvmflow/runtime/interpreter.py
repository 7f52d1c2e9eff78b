"""Running the steps of an entry, on this machine or over RPC."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import parts, weights
from .program import TVM, Program, Step

Function = Callable[..., Iterable[Any]]
"""Takes tensors, and yields the tensors that it returns."""


class Interpreter:
    """`function_named` finds a function of the library.

    `place` puts an array where kernels read it, and `fetch` brings a tensor back for ONNX Runtime.
    """

    def __init__(
        self,
        program: Program,
        folder: Path,
        function_named: Callable[[str], Function],
        place: Callable[[NDArray[Any]], Any],
        fetch: Callable[[Any], NDArray[Any]] = np.from_dlpack,
        threads: int = 1,
    ) -> None:
        self.watcher: Callable[[str, bool], None] | None = None
        """It is told when a part for ONNX Runtime starts and ends."""
        # Each weight is placed once, however many steps take it.
        placed = {name: place(array) for name, array in weights.read(program, folder)}
        sessions = {name: parts.open_part(folder / name, threads) for name in program.parts}

        def bound(step: Step) -> Function:
            taken = [placed[name] for name in (placed if step.weights is None else step.weights)]
            if step.kind != TVM:
                return functools.partial(_in_part, sessions[step.function], fetch, list(map(fetch, taken)))
            function = function_named(step.function)
            if not program.parts:
                return lambda *inputs: function(*inputs, *taken)
            return lambda *inputs: function(*(place(x) if is_numpys(x) else x for x in inputs), *taken)

        self._entries = [
            (
                [spec.name for spec in entry.inputs],
                [(step, bound(step)) for step in entry.steps],
                [spec.name for spec in entry.outputs],
            )
            for entry in program.entries
        ]

    def run(self, number: int, inputs: Sequence[Any]) -> Iterator[Any]:
        """Take a tensor for each input of the entry with this number, and give a value for each output."""
        taken, steps, given = self._entries[number]
        values = dict(zip(taken, inputs, strict=True))
        value_of = values.__getitem__
        for step, function in steps:
            if watcher := self.watcher if step.kind != TVM else None:
                watcher(step.function, True)
            values.update(zip(step.outputs, function(*map(value_of, step.inputs)), strict=True))
            if watcher:
                watcher(step.function, False)
        return map(value_of, given)


def is_numpys(value: Any) -> bool:
    """Say whether ONNX Runtime gave this value."""
    return isinstance(value, np.ndarray | list)


def _in_part(
    part: parts.Part, fetch: Callable[[Any], NDArray[Any]], constants: list[NDArray[Any]], *inputs: Any
) -> list[Any]:
    return part(*(x if is_numpys(x) else fetch(x) for x in inputs), *constants)
