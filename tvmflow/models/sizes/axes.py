"""From the names that `--axis` gives to places in a model's inputs."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from tvmflow.config.values import sizes_of
from tvmflow.errors import InputError, did_you_mean
from tvmflow.models.input_shapes import Axes, Shape, is_batch, terms_of
from tvmflow.runtime.program import Axis, Place

Declared = Mapping[str, Axes | None]


def axes_of(declared: Declared, asked: Mapping[str, str], given: Mapping[str, Shape]) -> list[Axis]:
    """`given` has the shapes that tell the sizes of other axes, of which an extent may be a sum."""
    axes = []
    for name, text in asked.items():
        sizes = sizes_of(text)
        listed = () if isinstance(sizes, range) else tuple(sizes)
        axes.append(
            Axis(name=name, low=sizes[0], high=sizes[-1], listed=listed, inputs=_places(declared, name))
        )
    taken = [(place.tensor, place.axis) for axis in axes for place in axis.inputs]
    if len(set(taken)) < len(taken):
        raise InputError(f"--axis names one axis twice, among {', '.join(asked)}. Leave one out.")
    return [replace(axis, inputs=(*axis.inputs, *_sums(declared, axis, axes, given))) for axis in axes]


def batch_axis(declared: Declared, axes: Collection[Axis], fixed: Collection[str]) -> Axis | None:
    """Return the batch axis, if it is dynamic and nothing has chosen its size. It takes any number."""
    taken = {(place.tensor, place.axis) for axis in axes for place in axis.inputs}
    places = [
        Place(name, index)
        for name, own in declared.items()
        for index, extent in enumerate(own or ())
        if isinstance(extent, str) and is_batch(own or (), index) and (name, index) not in taken
    ]
    if not places or any(place.tensor in fixed for place in places) or any(map(is_like_batch, axes)):
        return None
    name = str((declared[places[0].tensor] or ())[places[0].axis]) or f"{places[0].tensor}:{places[0].axis}"
    return Axis(name=name, low=0, high=None, inputs=tuple(places))


def is_like_batch(axis: Axis) -> bool:
    index = axis.inputs[0].axis
    return is_batch([""] * index + [axis.name.rpartition(":")[2]], index)


def _places(declared: Declared, name: str) -> tuple[Place, ...]:
    dynamic = {
        Place(tensor, index): extent
        for tensor, own in declared.items()
        for index, extent in enumerate(own or ())
        if isinstance(extent, str)
    }
    if (
        name not in dynamic.values()
        and (found := re.fullmatch(r"(.+):(-?\d+)", name))
        and found[1] in declared
    ):
        own, index = declared[found[1]] or (), int(found[2])
        if not -len(own) <= index < len(own) or (place := Place(found[1], index % len(own))) not in dynamic:
            raise InputError(
                f"--axis names {name}, but that is no dynamic axis of {found[1]!r}, whose shape is "
                f"{list(own)}. For other sizes of a fixed axis, export the model again."
            )
        return _places(declared, dynamic[place]) if dynamic[place] else (place,)
    if places := tuple(place for place, extent in dynamic.items() if extent == name):
        return places
    known = list(dict.fromkeys(extent or f"{place.tensor}:{place.axis}" for place, extent in dynamic.items()))
    if not known:
        raise InputError(f"--axis names {name!r}, but the model has no dynamic axis. Export it with one.")
    raise InputError(
        f"--axis names {name!r}, but the model's dynamic axes are "
        f"{', '.join(known)}.{did_you_mean(name, known)}"
    )


def _sums(declared: Declared, axis: Axis, axes: Collection[Axis], given: Mapping[str, Shape]) -> list[Place]:
    """Find the extents that are named like `past_length + 1`."""
    sizes = {
        extent: size
        for name, shape in given.items()
        for extent, size in zip(declared[name] or (), shape, strict=False)
    }
    places = []
    for tensor, own in declared.items():
        for index, extent in enumerate(own or ()):
            if isinstance(extent, str) and len(terms := terms_of(extent)) > 1 and axis.name in terms:
                terms.remove(axis.name)
                unknown = [term for term in terms if isinstance(term, str) and term not in sizes]
                if unknown or any(other.name in terms for other in axes):
                    raise InputError(
                        f"Axis {index} of {tensor!r} is {extent}, and only one term of a sum can vary. "
                        "Fix the others with --input."
                    )
                offset = sum(term if isinstance(term, int) else sizes[term] for term in terms)
                places.append(Place(tensor, index, offset=offset))
    return places
