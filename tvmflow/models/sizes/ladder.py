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
SMALLEST_PADDED = 8
"""Below this, a model mostly waits for its weights, and padding costs little."""
FINE = 32
"""From this size on, time grows with the size, so the steps are smaller."""
ENOUGH_USES, WANTED_USES = 24, 64
"""With so many uses of each weight, a call no longer waits for them."""
ENOUGH_FLOP = 1e7
"""With so much arithmetic, a call's own cost doesn't count."""
ROWS_STEP = 8

Sizes = dict[str, int]


@dataclass(frozen=True)
class Work:
    """Of the products in one call."""

    flop: float
    weights: int

    @classmethod
    def of(cls, prepared: onnx.ModelProto) -> "Work":
        graph, flop, weights = prepared.graph, 0.0, 0
        shapes = {v.name: v.type.tensor_type.shape.dim for v in (*graph.value_info, *graph.output)}
        for product in (each for each in products_of(graph) if each.stored is not None):
            assert product.stored is not None
            result = [dim.dim_value for dim in shapes[product.node.output[0]]] or [1]
            size = math.prod(product.stored.dims)
            flop += 2 * size * math.prod(result) / result[1 if product.node.op_type == "Conv" else -1]
            weights += size
        return cls(flop, weights)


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


def compiled_sizes(axes: Sequence[Axis], largest: Sizes, work: Work, reasons: dict[str, str]) -> list[Sizes]:
    """`work` is that of the `largest` sizes. The first entry has those too, but one row of a split axis."""
    exact, padded = ([axis for axis in axes if axis.way == way] for way in ("exact", "pad"))
    count = math.prod(len(axis.sizes) for axis in exact)
    if count > MOST_ENTRIES:
        raise InputError(_too_many(exact, count, reasons))
    for fineness in (4, 2, 1, 1 / 2, 1 / 4, 0):
        ladders = {axis.name: _padded_sizes(axis, fineness) for axis in padded}
        if count * math.prod(map(len, ladders.values())) <= MOST_PADDED:
            break
    ladders |= {axis.name: list(reversed(axis.sizes)) for axis in exact}
    single = [dict(zip(ladders, sizes, strict=True)) for sizes in itertools.product(*ladders.values())]
    split = next((axis for axis in axes if axis.way == "split"), None)
    if split is None:
        return single
    wider = [
        sizes | {split.name: rows}
        for sizes in reversed(single)
        for rows in _row_counts(split, work, math.prod(sizes.values()) / math.prod(largest.values()))
    ]
    return [*(sizes | {split.name: 1} for sizes in single), *wider][:MOST_ENTRIES]


def _padded_sizes(axis: Axis, fineness: float) -> list[int]:
    """Return round sizes, the largest first. There are so many of them in each doubling."""
    sizes, power = list[int](), SMALLEST_PADDED
    while fineness and power < axis.sizes[-1]:
        steps = max(1, int(fineness if power >= FINE else min(fineness, 2)))
        sizes += range(power, 2 * power, power // steps)
        power *= 2 ** max(1, round(1 / fineness))
    return [axis.sizes[-1], *(n for n in reversed(sizes) if axis.low <= n < axis.sizes[-1])]


def _row_counts(axis: Axis, work: Work, share: float) -> list[int]:
    """Return the numbers of rows beyond one that are worth an entry. One row is that `share` of the work."""
    flop = max(work.flop * share, 1)
    uses = flop / 2 / work.weights if work.weights else math.inf
    wanted = max(ENOUGH_FLOP / flop, WANTED_USES / uses if uses < ENOUGH_USES else 1)
    most, counts = min(2 ** round(math.log2(wanted)), axis.sizes[-1], ROWS_STEP**3), []
    while most > 1:
        counts.append(most)
        most //= ROWS_STEP
    return counts


def _too_many(exact: Sequence[Axis], count: int, reasons: dict[str, str]) -> str:
    def few(axis: Axis) -> str:
        sizes = sorted({axis.sizes[0], axis.sizes[len(axis.sizes) // 2], axis.sizes[-1]})
        return f"--axis {shlex.quote(axis.name + '=' + replace(axis, listed=tuple(sizes)).text)}"

    why = "".join(f"{name} can be neither padded nor split: {reason}. " for name, reason in reasons.items())
    return (
        f"{why}Each size needs kernels of its own, which makes {count:,} entries; the limit is "
        f"{MOST_ENTRIES}. List the sizes that you will use, as in: {' '.join(map(few, exact))}"
    )
