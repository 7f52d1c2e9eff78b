"""The test that lets the loader split a larger batch: whether rows are computed alike, and each alone."""

import contextlib
import itertools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from tvmflow.compiler.check import references
from tvmflow.compiler.check.precision import precisions_of
from tvmflow.compiler.check.references import Outputs, Reference
from tvmflow.compiler.check.widening import widened
from tvmflow.compiler.measure.libraries import open_model
from tvmflow.compiler.measure.samples import Arrays, samples_for, scaled
from tvmflow.domain.model import GraphFacts, ModelFiles
from tvmflow.domain.model_jobs import FindBatch
from tvmflow.runtime.agreement import TOLERANCES, compare

MOST_GUESSES = 16
"""Of which inputs have the batch. A weight that is passed as an input may have its extent too."""
MOST_BATCHES, MOST_ELEMENTS, MOST_FLOP = 32, 2**20, 1e9
"""A row may read one that is far from it, so a cheap model is tried with many."""


def find_batch(job: FindBatch) -> tuple[str, ...]:
    library = job.compiled.library
    if library.axes or library.entries[0].values:  # Their own test came before the entries were chosen.
        return ()
    firsts = {spec.shape[:1] for spec in library.results}
    if len(firsts) != 1 or firsts <= {(), (0,)} or any(-1 in spec.shape for spec in library.results):
        return ()
    names = [spec.name for spec in library.inputs if spec.shape[:1] in firsts]
    if not names:
        return ()
    (rows,), samples = firsts.pop(), samples_for(library.inputs, job.model.samples)
    precisions = precisions_of(job.model, library)
    tester = _Tester(job, samples, rows, [precisions.get(spec.name) for spec in library.results])
    if isinstance(job.model, ModelFiles) and not job.model.function:
        return tester.of_onnx(job.model.source, names)
    return tester.of_fixed_size(names)


def _guesses(names: list[str]) -> Iterator[tuple[str, ...]]:
    subsets = (itertools.combinations(names, size) for size in range(len(names), 0, -1))
    return itertools.islice(itertools.chain.from_iterable(subsets), MOST_GUESSES)


class _Tester:
    def __init__(self, job: FindBatch, samples: Arrays, rows: int, precisions: list[str | None]) -> None:
        self._job, self._samples, self._rows, self._precisions = job, samples, rows, precisions
        self._random = np.random.default_rng(0)

    def of_onnx(self, path: Path, names: list[str]) -> tuple[str, ...]:
        found = references.of_source(path, self._job.environment.threads, self._samples)
        if found is None:
            return ()
        facts = GraphFacts.of(onnx.load(path, load_external_data=False).metadata_props)
        # A file with a dynamic first axis says itself what a larger batch gives.
        dynamic = [name for name in names if name in facts.open_inputs]
        for split in _guesses(dynamic or names):
            verdict = self._at_larger_size(path, found, split, resizes=False)
            if verdict is None and not dynamic:
                verdict = self._at_larger_size(path, found, split, resizes=True)
            if verdict is None and not dynamic:
                verdict = self._at_own_size(found.run, split)
            if verdict:
                return split
        return ()

    def of_fixed_size(self, names: list[str]) -> tuple[str, ...]:
        job = self._job
        if self._rows == 1:  # One row shows nothing about its neighbours.
            return ()
        if job.runs_library:
            model = open_model(job.compiled, job.environment)

            def run(arrays: Any) -> Outputs:
                return list(model(dict(zip(self._samples, arrays, strict=True))).values())

            return next((split for split in _guesses(names) if self._at_own_size(run, split)), ())
        if isinstance(job.model, ModelFiles):
            unscheduled = references.unscheduled(job.model, job.environment)
            return next((split for split in _guesses(names) if self._at_own_size(unscheduled, split)), ())
        return ()

    def _at_larger_size(
        self, path: Path, found: references.Found, split: tuple[str, ...], resizes: bool
    ) -> bool | None:
        """Hold the source, run on several batches at once, against its parts. None if it has no such size."""
        elements = sum(array.size for array in (*self._samples.values(), *found.outputs))
        count = max(2, int(min(MOST_BATCHES, MOST_ELEMENTS / elements, MOST_FLOP / max(self._job.flop, 1))))
        parts = [self._samples, *(self._varied(self._samples, split) for _ in range(count - 1))]
        whole = self._samples | {name: np.concatenate([part[name] for part in parts]) for name in split}
        shapes = [(count * self._rows, *output.shape[1:]) for output in found.outputs]
        # Beside the source, whose weights may lie in a file of their own.
        with tempfile.NamedTemporaryFile(suffix=".onnx", dir=path.parent) as file:
            onnx.save(widened(onnx.load(path, load_external_data=False), split, count, resizes), file.name)
            wide = None
            with contextlib.suppress(Exception):
                if found.kind == "onnxruntime":
                    wide = references.onnx_runtime(Path(file.name), self._job.environment.threads, False)
                else:
                    wide = references.evaluator(Path(file.name))
        actual = references.attempt(wide, whole) if wide else None
        if wide is None or actual is None or [output.shape for output in actual] != shapes:
            return None
        apart = [found.outputs, *(references.attempt(found.run, part) for part in parts[1:])]
        if None in apart:
            return False
        joined = [np.concatenate(outputs) for outputs in zip(*filter(None, apart), strict=True)]
        return self._agree(actual, joined) and self._stand_alone(wide, whole, actual, split, self._rows)

    def _at_own_size(self, run: Reference, split: tuple[str, ...]) -> bool:
        """Rows that change places must take their results with them."""
        inputs = self._samples
        if self._rows == 1 or (plain := references.attempt(run, inputs)) is None:
            return False
        moved = references.attempt(run, inputs | {name: np.roll(inputs[name], 1, 0) for name in split})
        follow = moved is not None and self._agree(moved, [np.roll(output, 1, 0) for output in plain])
        return follow and self._stand_alone(run, inputs, plain, split, 1)

    def _stand_alone(
        self, run: Reference, inputs: Arrays, plain: Outputs, split: tuple[str, ...], rows: int
    ) -> bool:
        """A group of rows must give the same bits whatever the others hold, and those must matter."""
        groups = len(plain[0]) // rows
        half = np.repeat(self._random.permutation(groups) < groups / 2, rows)
        others, matters = self._varied(inputs, split), False
        has_floats = any(inputs[name].dtype.name in TOLERANCES for name in split)
        # A large value or a NaN shows a sum or a maximum over rows that ordinary values would hide.
        for factor, kept in itertools.product((1e4, math.nan, 1) if has_floats else (1,), (half, ~half)):
            if factor == 1 and matters and has_floats:
                break
            strangers = scaled({name: others[name] for name in split}, factor)
            mixed = {
                name: np.where(_along(kept, inputs[name]), inputs[name], strangers[name]) for name in split
            }
            outputs = references.attempt(run, inputs | mixed)
            for output, before in zip(outputs or (), plain, strict=False):
                if output[kept].tobytes() != before[kept].tobytes():
                    return False
                matters |= output.tobytes() != before.tobytes()
        return matters

    def _agree(self, actual: Outputs, expected: Outputs) -> bool:
        return all(
            compare("", *three).agrees for three in zip(actual, expected, self._precisions, strict=True)
        )

    def _varied(self, inputs: Arrays, split: tuple[str, ...]) -> Arrays:
        return inputs | {name: self._other_values(inputs[name]) for name in split}

    def _other_values(self, array: NDArray[Any]) -> NDArray[Any]:
        random = self._random
        drawn = random.choice(array.ravel(), array.shape) if array.size else array
        if array.dtype.name in TOLERANCES:
            return np.asarray(drawn * random.uniform(0.5, 1, array.shape), array.dtype)
        if array.size and array.min() == array.max():  # Drawing from one value would change nothing.
            return np.asarray(np.where(random.random(array.shape) < 0.5, drawn, drawn == 0), array.dtype)
        return drawn


def _along(mask: NDArray[np.bool_], array: NDArray[Any]) -> NDArray[np.bool_]:
    return mask.reshape(-1, *[1] * (array.ndim - 1))
