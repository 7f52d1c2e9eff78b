"""Fetches the next panel of a product's weights from memory while the present one is multiplied.

A schedule asks for it with an annotation, which plain TVM ignores. The hardware can't do it: it sees a short
burst of reads for a panel's first tile, and then none for all the other tiles.
"""

import math

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tvmflow.compiler.expressions import element_bytes, index, loads_in, nodes_in, substitute, variables_in
from tvmflow.compiler.schedules.register_tile import PREFETCH

LINE_BYTES = 64
SECOND_CACHE = 2
REDUCED = tirx.IterVar.CommReduce


def with_prefetches(function: tirx.PrimFunc) -> tirx.PrimFunc:
    def visit(loop: tirx.For) -> tirx.For:
        return _fetching(loop, function) if PREFETCH in loop.annotations else loop

    return function.with_body(tvm_ffi.structural_map(function.body, (tirx.For, visit)))


def _fetching(panels: tirx.For, function: tirx.PrimFunc) -> tirx.For:
    """Each step of the reduction, in each tile of a panel, fetches an equal share of the next panel."""
    weights = function.params[int(panels.annotations[PREFETCH])]
    (reader,) = (each for each in nodes_in(panels, s_tir.SBlockRealize) if _loads(each, weights))
    around = [
        loop
        for loop in nodes_in(panels.body, tirx.For, order="pre")
        if any(each.same_as(reader) for each in nodes_in(loop, s_tir.SBlockRealize))
    ]
    bound = dict(zip((axis.var for axis in reader.block.iter_vars), reader.iter_values, strict=True))
    offset = index(0)
    for place, extent in zip(_loads(reader, weights)[0].indices, weights.shape, strict=True):
        offset = offset * extent + substitute(place, bound)
    start = substitute(offset, {loop.loop_var: index(0) for loop in around})
    origin = dict.fromkeys(variables_in(start), index(0))
    size = tvm.sym.Analyzer().simplify(
        substitute(start, origin | {panels.loop_var: index(1)}) - substitute(start, origin)
    )
    steps = [loop for loop in around if loop.kind == tirx.ForKind.SERIAL and int(loop.extent) > 1]
    reduced = variables_in([bound[axis.var] for axis in reader.block.iter_vars if axis.iter_type == REDUCED])
    if int(size) <= 0 or all(loop.loop_var in reduced for loop in steps):
        return panels  # With one tile in a panel the weights are read evenly, which the hardware follows.
    step = index(0)
    for loop in steps:
        step = step * loop.extent + loop.loop_var
    share = math.ceil(int(size) / math.prod(int(loop.extent) for loop in steps))
    lines = range(0, share, LINE_BYTES // element_bytes(weights))
    fetches = [_fetch(weights, start + size + step * share + line) for line in lines]

    def visit(loop: tirx.For) -> tirx.For:
        if not loop.loop_var.same_as(steps[-1].loop_var):
            return loop
        body = loop.body.seq if isinstance(loop.body, tirx.SeqStmt) else [loop.body]
        return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, tirx.SeqStmt([*fetches, *body]))

    return tvm_ffi.structural_map(panels, (tirx.For, visit))


def _loads(block: s_tir.SBlockRealize, buffer: tirx.Var) -> list[tvm.ir.TensorLoad]:
    return [load for load in loads_in(block.block.body) if load.source.same_as(buffer)]


def _fetch(buffer: tirx.Var, offset: tirx.Expr) -> tirx.Stmt:
    """It may pass the buffer's end, since a prefetch never faults."""
    address = tirx.address_of(tirx.BufferLoad(buffer, [*(index(0) for _ in buffer.shape[1:]), offset]))
    return tirx.Evaluate(tirx.call_intrin("void", "tirx.prefetch", address, 0, SECOND_CACHE, 1))
