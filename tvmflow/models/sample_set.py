"""The many samples of `--data`. They check a model and, in lower precision, calibrate and judge it."""

import bisect
import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tvmflow.domain.build_plan import BuildPlan
from tvmflow.domain.model import by_input_name
from tvmflow.domain.resizing import Shapes
from tvmflow.errors import InputError
from tvmflow.models.arrays import HOW_TO_SAVE, Arrays, read_arrays, read_shapes
from tvmflow.models.limits import shape_text
from tvmflow.models.rows import Rows

GENERATED = 8
SUFFIXES = (".npz", ".npy")


class Limit(NamedTuple):
    samples: int
    bytes: int


FOR_TUNING = Limit(128, 2**30)
FOR_VERIFYING = Limit(10_000, 2**32)


def sample_files(data: str) -> list[Path]:
    """`--data` is a file, or a folder with a file for each sample. They come in their names' order."""
    path = Path(data)
    if not path.is_dir():
        return [path]
    files = sorted(
        file for file in path.iterdir() if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")
    )
    if not files:
        raise InputError(
            f"The --data folder {path} holds no .npz file. It needs one for each sample. {HOW_TO_SAVE}"
        )
    return files


def sample_set(
    data: str, rows_of: Callable[[Shapes], Rows], finished: Callable[[Arrays], Arrays], limit: Limit
) -> tuple[dict[int, Arrays], list[str]]:
    """Return the samples by their number among all, and notices."""
    files, first, places = sample_files(data), None, []
    for file in files:
        shapes = read_shapes(file)
        if shapes.keys() != (first := first or shapes).keys():
            raise InputError(
                f"The sample {file} has the arrays {sorted(shapes)}, and {files[0].name} has "
                f"{sorted(first)}. Save the same arrays in each."
            )
        places.append((file, rows_of(shapes)))
    starts = [0, *itertools.accumulate(len(rows) for _, rows in places)]
    read = functools.lru_cache(maxsize=1)(read_arrays)

    def sample(number: int) -> Arrays:
        index = bisect.bisect_right(starts, number) - 1
        file, rows = places[index]
        try:
            return finished(rows.sample(by_input_name(read(file), list(rows.shapes)), number - starts[index]))
        except InputError as error:
            raise InputError(f"{file}: {error}") from None

    total, size = starts[-1], sum(array.nbytes for array in sample(0).values())
    count = min(total, limit.samples, max(2, limit.bytes // max(size, 1)))
    notice = f"Of the {total:,} samples in --data, {count:,} are used, from evenly spaced places."
    numbers = (n * total // count for n in range(count))
    return {number: sample(number) for number in numbers}, [notice] if count < total else []


def require_planned_shapes(arrays: Arrays, plan: BuildPlan) -> None:
    free = {(place.tensor, place.axis) for axis in plan.axes for place in axis.inputs}
    for name in arrays.keys() & plan.inputs.keys():
        shape, wanted = arrays[name].shape, plan.inputs[name]
        extents = enumerate(zip(shape, wanted, strict=False))
        if len(shape) != len(wanted) or any(a != b and (name, n) not in free for n, (a, b) in extents):
            raise InputError(
                f"{name!r} has the shape {shape_text(shape)}, and the model is compiled for "
                f"{shape_text(wanted)}. Give all samples that shape."
            )
