"""`model.txt`: a manifest in the form that `files/src/description.h` reads. A stored format."""

import hashlib
import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from tvmflow.registry.standalone.feature_bits import bits_of
from tvmflow.runtime import Manifest
from tvmflow.runtime.buffers import dtype_of
from tvmflow.runtime.lengths import lengths_among
from tvmflow.runtime.program import ANY_SIZE, Axis, Entry, Place, Tensor

FILE = "model.txt"
FORMAT_VERSION = 1
WAYS, MASKS = ("exact", "pad", "split"), (None, "first", "any")
NO_POOL, OWN_POOL, TVMS_POOL = range(3)

Item: TypeAlias = "int | str | tuple[Item, ...] | list[Item]"
"""A list is written with its count, and a tuple without."""


def description(manifest: Manifest, library: bytes) -> bytes:
    is_parallel, has_pool = (name in library for name in (b"TVMBackendParallelLaunch", b"tvmflow_pool_join"))
    gpus = manifest.gpus if manifest.kind == "cuda" else ()
    weights = {weight.name: number for number, weight in enumerate(manifest.weight_index)}
    whole: Item = (
        (manifest.architecture, manifest.target_name, manifest.tvm_version),
        (manifest.file, manifest.sha256, manifest.weights or "", manifest.weights_sha256 or ""),
        (manifest.threads, OWN_POOL if has_pool else TVMS_POOL if is_parallel else NO_POOL, manifest.tiles),
        [*bits_of(manifest.cpu_features, manifest.architecture)],
        [(each.lowest, each.highest, 1000 * each.driver[0] + 10 * sum(each.driver[1:])) for each in gpus],
        [(_tensor(weight), weight.offset) for weight in manifest.weight_index],
        [_tensor(spec) for spec in manifest.open_results],
        [*_axes(manifest)],
        [_entry(entry, weights) for entry in manifest.entries],
    )
    body = b"\n" + b" ".join(_words(whole)) + b"\n"
    return f"tvmflow standalone {FORMAT_VERSION} {hashlib.sha256(body).hexdigest()}".encode() + body


def _words(item: Item) -> Iterator[bytes]:
    if isinstance(item, str):
        yield b"%d:%b" % (len(item.encode()), item.encode())
    elif isinstance(item, tuple | list):
        for part in (len(item), *item) if isinstance(item, list) else item:
            yield from _words(part)
    else:
        yield b"%d" % item


def _tensor(spec: Tensor) -> Item:
    return spec.name, spec.dtype, dtype_of(spec.dtype).itemsize, [*spec.shape]


def _axes(manifest: Manifest) -> Iterator[Item]:
    for axis in manifest.axes:
        yield _axis(axis, f"{axis.name}={axis.text}", 1, manifest)
    if manifest.batched and not manifest.axes:  # A batch is an axis that is split, and never padded.
        shapes = manifest.entries[0].shapes
        rows = shapes[manifest.batched[0]][0]
        batch = Axis(
            name="the batch",
            low=rows,
            high=None,
            way="split",
            inputs=tuple(Place(name, 0) for name in manifest.batched),
            outputs=tuple(Place(spec.name, 0, spec.shape[0] // rows) for spec in manifest.results),
        )
        is_even = all(spec.shape[0] > 0 and not spec.shape[0] % rows for spec in manifest.results)
        if is_even and all(shapes[name][0] == rows for name in manifest.batched):
            yield _axis(batch, f"a multiple of {rows} on the first axis", rows, manifest)


def _axis(axis: Axis, sizes: str, multiple: int, manifest: Manifest) -> Item:
    inputs, results = ([spec.name for spec in side] for side in (manifest.inputs, manifest.results))

    def padded(place: Place) -> Item:
        number = inputs.index(place.tensor)
        fill = np.full((), axis.fills.get(place.tensor, 0), dtype_of(manifest.inputs[number].dtype))
        bits = int.from_bytes(fill.tobytes().ljust(8, b"\0"), "little", signed=True)
        return number, place.axis, place.factor, place.offset, bits, MASKS.index(axis.masks.get(place.tensor))

    return (
        (axis.name, sizes, WAYS.index(axis.way), axis.low, ANY_SIZE if axis.high is None else axis.high),
        (multiple, math.ceil(axis.overhead), [*axis.listed]),
        [padded(place) for place in axis.inputs],
        [(results.index(each.tensor), each.axis, each.factor, each.offset, 0, 0) for each in axis.outputs],
        [inputs.index(name) for name in axis.lengths],
    )


def _entry(entry: Entry, weights: dict[str, int]) -> Item:
    (step,) = entry.steps  # Only a part in ONNX Runtime cuts a model into several.
    inputs, results = ([spec.name for spec in side] for side in (entry.inputs, entry.results))
    returned = step.outputs.index
    lengths = lengths_among([spec.name for spec in entry.outputs])
    return (
        (step.function, [_tensor(spec) for spec in entry.inputs]),
        [(inputs.index(name), value) for name, value in entry.values.items()],
        ([inputs.index(name) for name in step.inputs], [weights[name] for name in step.weights or ()]),
        (len(step.outputs), returned(entry.outputs[-1].name), [returned(name) for name in results]),
        [(results.index(output), axis, returned(name)) for name, (output, axis) in lengths.items()],
        [*entry.input_errors],
    )
