"""How each axis is served, and the sizes that get an entry."""

import functools
import itertools
import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import onnx

from tvmflow.errors import InputError
from tvmflow.models.precision import products_of
from tvmflow.models.sizes.axes import is_like_batch
from tvmflow.models.sizes.study import Differs, Study
from tvmflow.runtime import IncompatibleModelError
from tvmflow.runtime.program import Axis

MOST_ENTRIES = 32
MOST_PADDED = 16
FINE = 32
"""From this size on, there are several sizes in each doubling."""
SMALL_ALONE, SMALL_IN_ROWS = (8, 12, 16, 20, 24, 28), (4, 6, 8, 12, 16, 20, 24, 28)
"""One short row waits for the weights, so its padding costs little. That of many rows costs in full."""
ENOUGH_USES, USES_A_READ = 32, 8
"""With the first number of uses of each weight, a call no longer waits for them. Reading takes the second."""
ENOUGH_FLOP, FLOP_A_CALL = 1e7, 1e6
"""The same for a call's own cost."""
ROW_COUNTS = (4, 16, 64, 256)

Sizes = dict[str, int]


@dataclass(frozen=True)
class Work:
    """Of a model, for sizes of 1. It is taken to grow with each size."""

    flop: float
    weights: int

    @classmethod
    def of(cls, prepared: onnx.ModelProto, sizes: Sizes) -> "Work":
        graph, flop, weights = prepared.graph, 0.0, 0
        shapes = {v.name: v.type.tensor_type.shape.dim for v in (*graph.value_info, *graph.output)}
        for product in (each for each in products_of(graph) if each.stored is not None):
            assert product.stored is not None
            result = [dim.dim_value for dim in shapes[product.node.output[0]]] or [1]
            size = math.prod(product.stored.dims)
            flop += 2 * size * math.prod(result) / result[1 if product.node.op_type == "Conv" else -1]
            weights += size
        values = sum(math.prod(max(dim.dim_value, 0) for dim in shape) for shape in shapes.values())
        return cls(max(flop, values, 1) / max(math.prod(sizes.values()), 1), weights)

    @property
    def overhead(self) -> float:
        return round((FLOP_A_CALL + 2 * USES_A_READ * self.weights) / self.flop, 2)

    def is_enough(self, cells: int) -> bool:
        """Say whether a run of this size is about as efficient as any."""
        return cells * self.flop >= max(ENOUGH_FLOP, 2 * ENOUGH_USES * self.weights)


def served(axes: Sequence[Axis], make_study: Callable[[], Study]) -> tuple[list[Axis], dict[str, str]]:
    """Give each range its way. Also return why each that must be compiled size by size can't be otherwise."""
    study, result, reasons = functools.cache(make_study), list(axes), dict[str, str]()
    for number, axis in sorted(enumerate(axes), key=lambda pair: not is_like_batch(pair[1])):
        if axis.listed or len(axis.sizes) == 1:
            continue
        may_split = is_like_batch(axis) and not any(each.way == "split" for each in result)
        for way in [Study.splitting] * may_split + [Study.padding] * (axis.high is not None):
            try:
                result[number] = way(study(), axis)
                break
            except Differs as differs:
                reasons.setdefault(axis.name, str(differs))
            except IncompatibleModelError:
                reasons.setdefault(axis.name, "ONNX Runtime can't run the source, so nothing can test it")
    return result, {
        axis.name: reasons[axis.name] for axis in result if axis.way == "exact" and axis.name in reasons
    }


def compiled_sizes(axes: Sequence[Axis], work: Work, reasons: dict[str, str]) -> list[Sizes]:
    """The first entry has the largest sizes, but one row of a split axis. `work` is that of sizes of 1."""
    exact, padded = ([axis for axis in axes if axis.way == way] for way in ("exact", "pad"))
    count = math.prod(len(axis.sizes) for axis in exact)
    if count > MOST_ENTRIES:
        raise InputError(_too_many(exact, count, reasons))

    def combined(fineness: float, small: Sequence[int]) -> list[Sizes]:
        ladders = {axis.name: _padded_sizes(axis, fineness, small) for axis in padded}
        ladders |= {axis.name: list(reversed(axis.sizes)) for axis in exact}
        return [dict(zip(ladders, sizes, strict=True)) for sizes in itertools.product(*ladders.values())]

    fineness = next((n for n in (4, 2, 1, 1 / 2, 1 / 4) if len(combined(n, SMALL_ALONE)) <= MOST_PADDED), 0)
    single = combined(fineness, SMALL_ALONE)
    split = next((axis for axis in axes if axis.way == "split"), None)
    if split is None:
        return single
    wider = [
        sizes | {split.name: min(rows, split.sizes[-1])}
        for fewer, rows in itertools.pairwise((1, *ROW_COUNTS))
        for sizes in reversed(combined(fineness, SMALL_IN_ROWS) if len(padded) == 1 and not exact else single)
        if fewer < split.sizes[-1] and not work.is_enough(fewer * math.prod(sizes.values()))
    ]
    return [*(sizes | {split.name: 1} for sizes in single), *wider][:MOST_ENTRIES]


def _padded_sizes(axis: Axis, fineness: float, small: Sequence[int]) -> list[int]:
    """Return round sizes, the largest first. There are so many of them in each doubling."""
    sizes, power = list(small if fineness >= 1 else ()), FINE
    while fineness and power < axis.sizes[-1]:
        sizes += range(power, 2 * power, power // max(1, int(fineness)))
        power *= 2 ** max(1, round(1 / fineness))
    return [axis.sizes[-1], *(n for n in reversed(sizes) if axis.low <= n < axis.sizes[-1])]


def _too_many(exact: Sequence[Axis], count: int, reasons: dict[str, str]) -> str:
    def few(axis: Axis) -> str:
        sizes = sorted({axis.sizes[0], axis.sizes[len(axis.sizes) // 2], axis.sizes[-1]})
        return f"--axis {shlex.quote(axis.name + '=' + replace(axis, listed=tuple(sizes)).text)}"

    why = "".join(f"{name} can be neither padded nor split: {reason}. " for name, reason in reasons.items())
    return (
        f"{why}Each size needs kernels of its own, which makes {count:,} entries; the limit is "
        f"{MOST_ENTRIES}. List the sizes that you will use, as in: {' '.join(map(few, exact))}"
    )
