"""Give every input a fixed shape, from the model, `--input` and `--data`."""

import itertools
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import onnx

from tvmflow.errors import InputError, did_you_mean
from tvmflow.models.limits import check_input_sizes, shape_text
from tvmflow.models.protos import fed_inputs, tensor_type

Shape = tuple[int, ...]
Axes = Sequence[int | str]
"""A size, or the name of a dynamic axis, which is empty if it has none."""

NOT_A_BATCH = re.compile(r"seq|len|time|frame|token|sample|height|width|step|point|node|edge", re.IGNORECASE)


class ShapesMissing(InputError):
    """Dynamic axes have no size. `guesses` has shapes for their inputs that may work, the likeliest first."""

    def __init__(self, dynamic: Mapping[str, Axes | None]) -> None:
        super().__init__(dynamic)
        self.dynamic = dynamic

    def __str__(self) -> str:
        return self.suggesting(next(self.guesses()))

    def guesses(self) -> Iterator[dict[str, Shape]]:
        usual = {
            term: 1
            if is_batch(axes, index)
            else 224
            if len(axes) == 4 and isinstance(axes[2], type(axes[3]))
            else 128
            for axes in reversed([axes for axes in self.dynamic.values() if axes])
            for index, extent in enumerate(axes)
            if isinstance(extent, str)
            for term in terms_of(extent)
            if isinstance(term, str)
        }
        lengths = [name for name, size in usual.items() if size == 128]
        totals = [name for name in lengths if "total" in name.lower()]
        free = sorted((name for name in lengths if name not in totals), key=lambda name: "past" not in name)
        for image, chosen in itertools.product(
            (224, 256, 640), itertools.product((128, 1), repeat=len(free))
        ):
            sizes = {name: image if size == 224 else size for name, size in usual.items()}
            sizes |= dict(zip(free, chosen, strict=True)) | dict.fromkeys(totals, sum(chosen) or 128)
            if image == 224 or 224 in usual.values():
                yield {name: _example(axes, sizes) for name, axes in self.dynamic.items()}

    def suggesting(self, shapes: Mapping[str, Shape]) -> str:
        found = ", ".join(
            f"{name!r} is {'of unknown rank' if axes is None else _pattern(axes)}"
            for name, axes in self.dynamic.items()
        )
        flags = " ".join(
            f"--input {shlex.quote(f'{name}={shape_text(own)}')}" for name, own in shapes.items()
        )
        return (
            f"Kernels are tuned for fixed shapes, and the model has dynamic axes: {found}. For several "
            "sizes of an axis, pass --axis NAME=1..128. For one, add these flags, with the sizes that you "
            f"will use: {flags}"
        )


def terms_of(extent: str) -> list[int | str]:
    """Exporters name an axis by a sum, as in `past_sequence_length + 1`."""
    return [int(term) if term.isdecimal() else term for term in re.split(r"\s*\+\s*", extent)]


def check_input_names(names: Iterable[str], known: Collection[str], option: str) -> None:
    for name in names:
        if name not in known:
            raise InputError(
                f"{option} names {name!r}, but the model has no such input; it has "
                f"{', '.join(map(repr, known)) or 'none'}.{did_you_mean(name, known)}"
            )


def declared_axes(graph: onnx.GraphProto) -> dict[str, Axes | None]:
    return {value.name: _axes(value) for value in fed_inputs(graph)}


def check_shapes(declared: Mapping[str, Axes | None], given: Mapping[str, Shape]) -> None:
    _sizes_of_named_axes(declared, given)
    check_input_sizes(list(given.values()))


def chosen_shapes(
    declared: Mapping[str, Axes | None], given: Mapping[str, Shape], places: Mapping[tuple[str, int], int]
) -> tuple[dict[str, Shape], list[str]]:
    """Return each input's shape, and notices. `places` has the extents that `--axis` decides."""
    sizes = _sizes_of_named_axes(declared, given)
    shapes: dict[str, Axes | None] = {}
    for name, axes in declared.items():
        own = given.get(name, axes and [_known(axis, sizes) for axis in axes])
        shapes[name] = own and [places.get((name, index), extent) for index, extent in enumerate(own)]

    notices = []
    if dynamic := {name: axes for name, axes in shapes.items() if axes is None or _open(axes)}:
        if not all(axes is not None and _only_batch_is_open(axes) for axes in dynamic.values()):
            raise ShapesMissing(dynamic)
        notices.append(
            f"The batch axis of {', '.join(map(repr, dynamic))} is dynamic, and was fixed at 1. "
            "Choose another size with --input."
        )
    fixed = {name: tuple(1 if isinstance(a, str) else a for a in axes or ()) for name, axes in shapes.items()}
    check_input_sizes(list(fixed.values()))
    return fixed, notices


def write_shapes(graph: onnx.GraphProto, shapes: Mapping[str, Axes | None]) -> None:
    for value in fed_inputs(graph):
        tensor, axes = tensor_type(value), shapes[value.name]
        named = None if axes is None else [None if extent == "" else extent for extent in axes]
        tensor.CopyFrom(onnx.helper.make_tensor_type_proto(tensor.elem_type, named).tensor_type)


def _axes(value: onnx.ValueInfoProto) -> Axes | None:
    if not tensor_type(value).HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param.strip("?")
        for dim in tensor_type(value).shape.dim
    ]


def _sizes_of_named_axes(
    declared: Mapping[str, Axes | None], given: Mapping[str, Shape]
) -> dict[int | str, int]:
    """Check the given shapes, and carry their sizes over to other inputs' axes of the same name."""
    sizes: dict[int | str, set[int]] = {}
    for name, shape in given.items():
        if (axes := declared[name]) is None:
            continue
        if len(axes) != len(shape) or any(
            isinstance(axis, int) and axis != size for axis, size in zip(axes, shape, strict=True)
        ):
            raise InputError(
                f"The input {name!r} has the shape {_pattern(axes)} in the model, so it can't be "
                f"{shape_text(shape)}. Only dynamic axes can be chosen: for other sizes, export it again."
            )
        for axis, size in zip(axes, shape, strict=True):
            if isinstance(axis, str) and axis:
                sizes.setdefault(axis, set()).add(size)
    # Exporters reuse a name such as `None` for unrelated axes, so differing sizes are no error.
    return {axis: min(found) for axis, found in sizes.items() if len(found) == 1}


def _open(axes: Axes) -> list[int]:
    return [index for index, axis in enumerate(axes) if isinstance(axis, str)]


def _only_batch_is_open(axes: Axes) -> bool:
    return len(_open(axes)) == 1 and is_batch(axes, _open(axes)[0])


def is_batch(axes: Axes, index: int) -> bool:
    name = str(axes[index])
    return "batch" in name.lower() or (index == 0 and not NOT_A_BATCH.search(name))


def _pattern(axes: Axes) -> str:
    return shape_text([f"<{axis or '?'}>" if isinstance(axis, str) else axis for axis in axes])


def _example(axes: Axes | None, sizes: Mapping[str, int]) -> Shape:
    if axes is None:
        return 1, 3, 224, 224

    def size_of(index: int, extent: str) -> int:
        if not extent:
            return 1 if is_batch(axes, index) else 224 if len(axes) == 4 else 128
        return sum(term if isinstance(term, int) else sizes[term] for term in terms_of(extent))

    return tuple(extent if isinstance(extent, int) else size_of(i, extent) for i, extent in enumerate(axes))


def _known(extent: int | str, sizes: Mapping[int | str, int]) -> int | str:
    if isinstance(extent, int) or extent in sizes:
        return sizes.get(extent, extent)
    terms = [sizes.get(term, term) for term in terms_of(extent)]
    numbers = [term for term in terms if isinstance(term, int)]
    return sum(numbers) if len(numbers) == len(terms) else extent
