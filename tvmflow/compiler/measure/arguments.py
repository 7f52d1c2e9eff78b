"""Seeded arguments on which a kernel can be run alone."""

import json
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from tvm import s_tir, tirx

from tvmflow.compiler.expressions import loads_in, nodes_in
from tvmflow.compiler.lowering.tiled.outliers import TAPS
from tvmflow.compiler.measure.samples import nudged
from tvmflow.compiler.narrow import has_bfloat16, instruction_of
from tvmflow.compiler.workload import decode
from tvmflow.domain.instructions import GREATEST_PAIR
from tvmflow.domain.task import Workload

NUDGES = (1, -1, 2, -2)
MOST_COLD_BYTES = 32 << 20
MOST_COPIES = 32
LONGEST_LOOP = 8
"""Of a kernel that takes a loop's length from an argument."""


def sample_arguments(workload: Workload, nudge: int = 0) -> list[NDArray[Any]]:
    """Fill outputs too: what a faulty kernel leaves unwritten then shows.

    A `nudge` moves the floats by about their tolerance, and its negative moves them the other way.
    """
    generator = np.random.default_rng(0)
    function = decode(workload)["main"]
    limit = _index_limit(function)
    arrays = []
    for _, dtype, shape in json.loads(workload.arguments):
        values: NDArray[Any]
        if dtype == "bool":
            values = generator.random(shape) < 0.5
        elif "int" in dtype and not (dtype == "uint16" and has_bfloat16(function)):
            values = generator.integers(0, limit, shape) if limit else _any_integers(generator, dtype, shape)
        else:
            values = np.asarray(generator.random(shape, dtype=np.float32) * 2 - 1, np.float32)
            values = values.view(np.uint32) >> 16 if dtype == "uint16" else values
        arrays.append(np.asarray(values).astype(dtype, copy=False))
    _shrink_factors_of_sums(function, arrays)
    _shrink_transformed_weights(function, arrays)
    _shrink_pairs(function, arrays)
    if nudge:
        named = {str(number): array for number, array in enumerate(arrays)}
        return list(nudged(named, abs(nudge), nudge // abs(nudge)).values())
    return arrays


def as_numbers(workload: Workload, outputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Give outputs that hold bfloat16 in their bits that type, whose tolerance allows for its rounding."""
    if not any(y.dtype == np.uint16 for y in outputs) or not has_bfloat16(decode(workload)["main"]):
        return outputs
    return [y.view(ml_dtypes.bfloat16) if y.dtype == np.uint16 else y for y in outputs]


def argument_sets(
    workload: Workload, arrays: list[NDArray[Any]], model_bytes: int, place: Callable[[NDArray[Any]], Any]
) -> list[list[Any]]:
    """Return the arguments for successive calls, each with its own copy of the weights.

    In a model, a kernel finds its input in the cache, but all the model's data has passed through since it
    last read its weights. The copies keep them as cold.
    """
    names = [parameter.name for parameter in decode(workload)["main"].params]
    weights = [number for number, name in enumerate(names) if name.startswith("weights")]
    weight_bytes = sum(arrays[number].nbytes for number in weights)
    copies = min(min(model_bytes, MOST_COLD_BYTES) // weight_bytes, MOST_COPIES) if weight_bytes else 1
    first = list(map(place, arrays))
    return [first] + [
        [place(arrays[number]) if number in weights else tensor for number, tensor in enumerate(first)]
        for _ in range(copies - 1)
    ]


def _any_integers(generator: np.random.Generator, dtype: str, shape: list[int]) -> NDArray[Any]:
    """They come from the type's whole range. They may be divisors, so none is 0 or -1."""
    limits = np.iinfo(dtype)
    values = np.asarray(generator.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    if limits.min and limits.bits > 16:  # Every magnitude is as likely, or huge values would hide all others.
        values = values >> generator.integers(0, limits.bits - 1, shape, dtype)
    return np.where((values == 0) | (values == (limits.min and -1)), 1, values)


def _shrink_factors_of_sums(function: tirx.PrimFunc, arrays: list[NDArray[Any]]) -> None:
    """With random factors, nearly all sums of bytes would be quantised to a limit, right or wrong."""
    if instruction_of(function).total != "int32":
        return
    (core,) = (block for block in nodes_in(function.body, s_tir.SBlock) if block.name_hint == "core")
    steps = math.prod(
        int(axis.dom.extent) for axis in core.iter_vars if axis.iter_type == tirx.IterVar.CommReduce
    )
    products = (each for each in nodes_in(function.body, tirx.Mul) if isinstance(each.a, tirx.Cast))
    factors = {
        load.source
        for product in products
        if str(product.ty.dtype) == "float32" and core.body.buffer in {x.source for x in loads_in(product.a)}
        for load in loads_in(product.b)[:1]
    }
    for parameter, array in zip(function.params, arrays, strict=True):
        if parameter in factors and array.dtype == np.float32:
            array *= 5e-3 / steps**0.5


def _shrink_transformed_weights(function: tirx.PrimFunc, arrays: list[NDArray[Any]]) -> None:
    """Winograd's transforms would make outliers of random weights, and the kernel would be timed on those."""
    names = [str(parameter.name) for parameter in function.params]
    if TAPS in names:
        weights = arrays[names.index(TAPS) - 1]
        points, *_, channels, _ = weights.shape
        weights *= 4 / points**3 / channels**0.5


def _shrink_pairs(function: tirx.PrimFunc, arrays: list[NDArray[Any]]) -> None:
    """Such an instruction is given only weights within its limit. A quarter of these are right at it."""
    if instruction_of(function).needs_small_pairs:
        weights = arrays[[str(parameter.name) for parameter in function.params].index("weights")]
        firsts = weights[..., ::2].astype("int16")
        weights[..., 1::2] = np.clip(weights[..., 1::2], -GREATEST_PAIR - firsts, GREATEST_PAIR - firsts)


def written_arguments(workload: Workload) -> list[int]:
    """Return the positions of the outputs. Where TVM can't see a kernel's writes, any argument may be one."""
    function = decode(workload)["main"]
    buffers = {store.buffer for store in _stores(function)}
    if buffers - {*function.params, *_allocated(function)}:
        return list(range(len(function.params)))
    written = [number for number, parameter in enumerate(function.params) if parameter in buffers]
    return written or list(range(len(function.params)))


def _stores(function: tirx.PrimFunc) -> list[tirx.BufferStore]:
    return nodes_in(function.body, tirx.BufferStore)


def _is_own(buffer: tirx.Var, function: tirx.PrimFunc) -> bool:
    return any(buffer.same_as(parameter) for parameter in function.params)


def _allocated(function: tirx.PrimFunc) -> list[tirx.Var]:
    return list(function.body.block.alloc_buffers) if isinstance(function.body, s_tir.SBlockRealize) else []


def _index_limit(function: tirx.PrimFunc) -> int | None:
    """Return a bound under which any integer is a valid index, or None if none is used as one."""
    accesses = [(load.source, load.indices) for load in loads_in(function.body)]
    accesses += [(store.buffer, store.indices) for store in _stores(function)]
    extents = [
        # A computed offset into a flat view doesn't tell how long the indexed axis is.
        int(extent) if _is_own(buffer, function) else 1
        for buffer, indices in accesses
        for index, extent in zip(indices, buffer.shape, strict=True)
        if loads_in(index)
    ]
    bounds = [loop.extent for loop in nodes_in(function.body, tirx.For)]
    bounds += [loop.condition for loop in nodes_in(function.body, tirx.While)]
    if any(_is_own(load.source, function) for load in loads_in(bounds)):
        extents.append(LONGEST_LOOP)
    return min(*extents, 100) if extents else None
