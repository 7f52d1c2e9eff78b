"""The sizes at which a model with axes is checked, beside those of its entries."""

import itertools

from tvmflow.compiler.measure.samples import Arrays
from tvmflow.domain.resizing import resized, shapes_at, varied
from tvmflow.runtime.program import Axis, Program

ANY_ROWS = 37
"""The most rows that are tried where any number will do."""


def between_entries(program: Program, samples: Arrays) -> list[Arrays]:
    """Return inputs at both ends of each range, and at a size between each two that are compiled."""
    columns = [_sizes_to_try(program, axis) for axis in program.axes]
    rows = [[column[n % len(column)] for column in columns] for n in range(max(map(len, columns), default=0))]
    rows += [[column[0] for column in columns], [column[-1] for column in columns]]
    found = (
        shapes_at(
            program.entries[0].shapes,
            program.axes,
            {a.name: n for a, n in zip(program.axes, row, strict=True)},
        )
        for row in dict.fromkeys(map(tuple, rows))
    )
    compiled = [entry.shapes for entry in program.entries]
    return [
        varied(resized(samples, shapes, program.axes), seed)
        for seed, shapes in enumerate(found)
        if shapes not in compiled
    ]


def _sizes_to_try(program: Program, axis: Axis) -> list[int]:
    compiled = sorted({axis.size_in(entry.shapes) for entry in program.entries})
    if axis.way == "exact":
        return compiled
    low, high = axis.low if axis.high is not None else 1, axis.high or max(ANY_ROWS, compiled[-1] + 1)
    middles = ((before + after + 1) // 2 for before, after in itertools.pairwise([low, *compiled]))
    beyond = [compiled[-1] + 1] * (axis.way == "split")
    return sorted(size for size in {low, *middles, *beyond, high} if low <= size <= high)
