"""The inputs and the reference's outputs of a standalone export, as its `compare.c` reads them."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tvmflow.compiler.check.expected import expected_outputs
from tvmflow.compiler.check.other_sizes import between_entries
from tvmflow.compiler.check.quantised import rounds
from tvmflow.compiler.measure.samples import Arrays, redrawn, samples_for
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import Given, WriteCases
from tvmflow.domain.resizing import resized, varied
from tvmflow.errors import InputError
from tvmflow.runtime.agreement import TOLERANCES, noise_limits, scales_of
from tvmflow.runtime.self_check import Expected

HEADER = struct.Struct("<64s64s32sq")
"""The checksums of the library and of the weights, the kind of reference, and the number of cases."""


def write_cases(job: WriteCases) -> None:
    library, kinds = job.compiled.library, []
    with job.file.open("wb") as file:
        file.seek(HEADER.size)
        for model, inputs, is_an_entry in _cases(job):
            # The source may refuse other inputs than those that the model was built with.
            with suppress(*[] if is_an_entry else [InputError]):
                kind, outputs = expected_outputs(model, library, job.environment, inputs)
                file.write(struct.pack("<q", is_an_entry))
                for array in inputs.values():
                    _write_array(file, array)
                for output in outputs:
                    _write_expected(file, output)
                kinds.append(kind)
        file.seek(0)
        texts = library.sha256, library.weights_sha256 or "", kinds[0]
        file.write(HEADER.pack(*map(str.encode, texts), len(kinds)))


def _cases(job: WriteCases) -> Iterator[tuple[ModelFiles | Given, Arrays, bool]]:
    model, library = job.model, job.compiled.library
    samples = samples_for(library.inputs, model.samples)
    yield model, samples, True
    if isinstance(model, Given):
        return
    if library.inputs:
        yield model, redrawn(samples), False
    for seed, (entry, prepared) in enumerate(zip(library.entries[1:], model.other_entries, strict=True)):
        inputs = varied(resized(samples, entry.shapes, library.axes, entry.values), seed)
        yield replace(model, prepared=prepared), inputs, True
    # Where values are rounded, only an entry's own arithmetic says what is right.
    if library.axes and not (model.is_lowered or rounds(model.prepared)):
        for inputs in between_entries(library, samples):
            yield model, inputs, False


def _write_array(file: BinaryIO, array: NDArray[Any]) -> None:
    file.write(np.array(array.shape, "<i8").tobytes() + array.tobytes())


def _write_expected(file: BinaryIO, expected: Expected) -> None:
    values = expected.values
    scales = scales_of(values) if expected.unstable is None else np.where(expected.unstable, np.inf, 1)
    tolerance = TOLERANCES.get(values.dtype.name, 0)
    tolerance = tolerance and max(tolerance, TOLERANCES.get(expected.precision or "", 0))
    limits = (0, 0) if expected.noise is None else noise_limits(expected.noise, values.size)
    _write_array(file, values)
    file.write(np.append(scales, [tolerance, *limits]).astype("<f8").tobytes())
