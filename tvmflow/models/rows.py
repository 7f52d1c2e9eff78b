"""A `--data` file with more rows than the model takes is that many samples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx

from tvmflow.errors import InputError
from tvmflow.models.arrays import Arrays
from tvmflow.models.input_shapes import Axes, Shape, is_batch
from tvmflow.models.protos import fed_inputs, tensor_spec
from tvmflow.models.sizes.study import Differs, Study
from tvmflow.runtime import IncompatibleModelError, sizes
from tvmflow.runtime.program import Axis, Place

Declared = Mapping[str, Axes | None]


@dataclass(frozen=True)
class Rows:
    """How one file's arrays are cut into samples."""

    shapes: Mapping[str, Shape]
    """Of the file's inputs."""
    cuts: Mapping[str, tuple[int, int]]
    """For each input that is cut: the axis, and how much of it a sample takes. 0 drops that axis."""

    @classmethod
    def of(cls, shapes: Mapping[str, Shape], declared: Declared, fixed: Mapping[str, Sequence[int]]) -> Self:
        """`fixed` has the shapes that are already chosen. Any other dynamic batch takes one row."""
        found = {name: _cut(own, declared.get(name), fixed.get(name)) for name, own in shapes.items()}
        rows = cls(shapes, {name: cut for name, cut in found.items() if cut})
        return rows if len(set(rows._counts())) == 1 else cls(shapes, {})

    def __len__(self) -> int:
        return next(iter(self._counts()), 1)

    @property
    def sample_shapes(self) -> dict[str, Shape]:
        shapes = dict(self.shapes)
        for name, (axis, taken) in self.cuts.items():
            shapes[name] = (*shapes[name][:axis], *[taken] * bool(taken), *shapes[name][axis + 1 :])
        return shapes

    def sample(self, arrays: Arrays, number: int) -> Arrays:
        """A last sample that would be short overlaps the one before. Labels go with their rows."""
        cut = dict(arrays)
        for name, (axis, taken) in self.cuts.items():
            rows = self.shapes[name][axis]
            start = min(number * taken, rows - taken)
            index = range(start, start + taken) if taken else number
            cut[name] = np.asarray(arrays[name].take(index, axis))
            for label in arrays.keys() - self.shapes.keys():
                if arrays[label].shape[:1] == (rows,):
                    cut[label] = np.asarray(arrays[label].take(index, 0))
        return cut

    def is_a_guess(self, declared: Declared) -> bool:
        """Whether it cuts a dynamic axis whose name doesn't call it a batch."""
        extents = ((declared[name] or ())[axis] for name, (axis, taken) in self.cuts.items() if taken)
        names = [extent for extent in extents if isinstance(extent, str)]
        return bool(names) and not any("batch" in name.lower() for name in names)

    def are_independent(self, source: onnx.ModelProto, arrays: Arrays, threads: int) -> bool:
        """The points of a cloud, or the boxes of an image, are rows too. Only the source can tell."""
        types = {value.name: tensor_spec(value).dtype for value in fed_inputs(source.graph)}
        places = tuple(Place(name, axis) for name, (axis, _) in self.cuts.items())
        if not types.keys() <= arrays.keys():
            return False
        axis = Axis(name="rows", low=1, high=None, inputs=places)
        few = sizes.sliced({name: arrays[name] for name in types}, places, 0, 4)
        try:
            Study(
                source, {name: x.astype(types[name]) for name, x in few.items()}, [axis], threads
            ).splitting(axis)
        except (Differs, IncompatibleModelError, InputError):
            return False
        return True

    def _counts(self) -> Iterable[int]:
        return (-(-self.shapes[name][axis] // max(taken, 1)) for name, (axis, taken) in self.cuts.items())


def _cut(shape: Shape, axes: Axes | None, fixed: Sequence[int] | None) -> tuple[int, int] | None:
    if axes is None:
        return None
    if len(shape) == len(axes) + 1:  # Whole samples, stacked.
        return (0, 0) if axes and shape[0] else None
    if len(shape) != len(axes) or not axes:
        return None
    batches = (
        index for index, extent in enumerate(axes) if isinstance(extent, str) and is_batch(axes, index)
    )
    if (axis := next(batches, 0 if isinstance(axes[0], int) else None)) is None:
        return None
    own = axes[axis]
    taken = own if isinstance(own, int) else fixed[axis] if fixed and len(fixed) == len(axes) else 1
    return (axis, taken) if 0 < taken < shape[axis] else None
