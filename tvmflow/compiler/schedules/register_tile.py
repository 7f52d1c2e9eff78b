"""The innermost loops of a contraction: a tile of sums that stays in registers through the reduction."""

from tvm import s_tir
from tvm.s_tir.schedule import LoopRV

from tvmflow.compiler.expressions import loads_in
from tvmflow.compiler.schedules.stages import Stage, extent, largest_divisor

TILE_SCOPE = "global"
"""TVM puts a small buffer on the stack, where LLVM can keep it in registers, only in this scope."""
PREFETCH = "tvmflow.prefetch"
"""On a loop over panels of weights, it gives their place among the kernel's parameters."""


def prefetch_weights(schedule: s_tir.Schedule, core: Stage, panels: LoopRV) -> None:
    if (place := packed_weights(schedule, core)) is not None:
        schedule.annotate(panels, PREFETCH, place)


def packed_weights(schedule: s_tir.Schedule, core: Stage) -> int | None:
    """Find the parameter that holds a product's weights, panel after panel."""
    read = [load.source for load in loads_in(core.block.body.value)]
    for place, parameter in enumerate(schedule.mod["main"].params):
        if parameter.name == "weights" and any(parameter.same_as(source) for source in read):
            return place
    return None


def sum_in_registers(
    schedule: s_tir.Schedule, rows: LoopRV, columns: LoopRV, steps: list[LoopRV], lanes: int, unroll: int
) -> LoopRV:
    """Put the reduction's `steps` around the tile, `unroll` of them written out. Return the outermost."""
    vectors, inner = schedule.split(columns, [None, lanes])
    steps, unrolled = list(steps), list[LoopRV]()
    while unroll > 1 and steps:
        length = extent(schedule, steps[-1])
        if length > unroll:
            steps[-1], part = schedule.split(steps[-1], [None, largest_divisor(length, unroll)])
            unrolled.insert(0, part)
            break
        unrolled.insert(0, steps.pop())
        unroll //= length
    # The shorter side is loaded first and kept in registers, while the other streams past it.
    tile = [rows, vectors] if extent(schedule, vectors) <= extent(schedule, rows) else [vectors, rows]
    schedule.reorder(*steps, *unrolled, *tile, inner)
    for loop in (*unrolled, *tile):
        schedule.unroll(loop)
    schedule.vectorize(inner)
    return [*steps, *unrolled][0]


def sum_in_tiles(
    schedule: s_tir.Schedule, rows: LoopRV, columns: LoopRV, steps: list[LoopRV], lanes: int
) -> LoopRV:
    """The same for a matrix unit, whose code generator looks for a loop over the rows."""
    vectors, inner = schedule.split(columns, [None, lanes])
    schedule.reorder(*steps, rows, vectors, inner)
    schedule.unroll(vectors)
    schedule.vectorize(inner)
    return steps[0]
