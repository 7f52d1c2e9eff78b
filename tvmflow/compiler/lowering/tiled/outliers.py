"""The last step of Winograd's algorithm, which computes a tile directly if an outlier has spoilt it.

The transforms mix all of a tile's inputs. So a NaN, an infinity or a "no data" value reaches outputs that
don't read it, if only as a rounding error. A TE formula can't skip a loop, so this block is written in TIR.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import tvm
from tvm import s_tir, tirx

from tvmflow.compiler.expressions import Index, index, nodes_in
from tvmflow.compiler.lowering.legalise.scalars import float32

NAME, TAPS = "result", "taps"
"""Of the stage, and of the kernel's argument that holds the untransformed weights."""
MOST_ENERGY = 2.0**18
"""Of a tile, as a multiple of its quietest pixel's or of 1. Up to here, that pixel is right to about 1e-4."""

Body = Callable[..., tirx.Stmt]


@dataclass(frozen=True)
class Mending:
    transform: Callable[[int, Callable[[int], tirx.Expr]], tirx.Expr]
    """Gives one output of a tile's row, from that row's points."""
    stride: int
    lanes: int
    size: tuple[int, int]
    """The height and width of the real outputs. The last tiles reach beyond them."""

    def apply(self, function: tirx.PrimFunc) -> tirx.PrimFunc:
        """Replace the stage that stands in for it."""
        root = function.body.block
        buffers = {str(buffer.name): buffer for buffer in (*function.params, *root.alloc_buffers)}
        nests = [
            self._nest(buffers) if block.name_hint == NAME else nest
            for nest in root.body.seq
            for block in nodes_in(nest, s_tir.SBlock)
        ]
        body = s_tir.SBlock([], [], [], "root", tirx.SeqStmt(nests), None, root.alloc_buffers)
        return function.with_body(s_tir.SBlockRealize([], True, body))

    def _nest(self, buffers: dict[str, tirx.Var]) -> tirx.Stmt:
        result, half, source, taps = (buffers[name] for name in (NAME, "result_half", "input", TAPS))
        *tiles, tile, _, outputs = map(int, half.shape)
        extents, lanes, reach = [*tiles, outputs // self.lanes], self.lanes, (tile - 1) * self.stride + 3
        axes = [tirx.IterVar(_span(0, n), tirx.Var("v", "int64"), tirx.IterVar.DataPar) for n in extents]
        n, y, x, vector = (axis.var for axis in axes)
        own, channels = [(n, 1), (y, 1), (x, 1)], (vector * lanes, lanes)
        top, left, step = y * tile * self.stride, x * tile * self.stride, self.stride
        energy, pixel, sums, quietest = map(_local, ((lanes,), (lanes,), (tile, lanes), (1,)))

        def out(i: Index, j: Index, lane: tirx.Var) -> list[Index]:
            return [n, y * tile + i, x * tile + j, vector * lanes + lane]

        def transform(i: tirx.Var, j: int, lane: tirx.Var) -> tirx.Stmt:
            value = self.transform(j, lambda b: _load(half, [n, y, x, i, b, vector * lanes + lane]))
            return _steps(_store(result, out(i, j, lane), value), _add(energy, [lane], squared(i, j, lane)))

        def squared(i: Index, j: Index, lane: tirx.Var) -> tirx.Expr:
            return _load(result, out(i, j, lane)) * _load(result, out(i, j, lane))

        def pixel_energy(i: tirx.Var, j: tirx.Var) -> tirx.Stmt:
            is_real = tirx.all(y * tile + i < self.size[0], x * tile + j < self.size[1])
            steps = (
                _vector(lanes, lambda lane: _store(pixel, [lane], squared(i, j, lane))),
                *_across(pixel, lanes),
                _store(quietest, [0], tirx.Min(_load(pixel, [0]), _load(quietest, [0]))),
            )
            return tirx.IfThenElse(is_real, _steps(*steps), None)

        def direct_row(i: tirx.Var) -> tirx.Stmt:
            def products(tap: tirx.Var, channel: tirx.Var) -> tirx.Stmt:
                def product(j: int, lane: tirx.Var) -> tirx.Stmt:
                    value = _load(source, [n, top + i * step + tap // 3, left + j * step + tap % 3, channel])
                    return _add(sums, [j, lane], value * _load(taps, [vector, tap, channel, lane]))

                return along_row(product)

            return _steps(
                along_row(lambda j, lane: _store(sums, [j, lane], float32(0))),
                _loop(9, lambda tap: _loop(int(taps.shape[2]), lambda channel: products(tap, channel))),
                along_row(lambda j, lane: _store(result, out(i, j, lane), _load(sums, [j, lane]))),
            )

        def along_row(body: Body) -> tirx.Stmt:
            return _steps(*(_vector(lanes, lambda lane, j=j: body(j, lane)) for j in range(tile)))

        def unless_below(limit: tirx.Expr, *steps: tirx.Stmt) -> tirx.Stmt:
            """As integers, since TVM would negate a test of floats, and so let a NaN pass."""
            total, bound = (tirx.reinterpret("uint32", each) for each in (_load(energy, [0]), limit))
            return tirx.IfThenElse(total >= bound, _steps(*steps), None)

        body = _steps(
            _vector(lanes, lambda lane: _store(energy, [lane], float32(0))),
            _loop(tile, lambda i: along_row(lambda j, lane: transform(i, j, lane))),
            *_across(energy, lanes),
            unless_below(
                float32(MOST_ENERGY),
                _store(quietest, [0], float32(1e30)),
                _loop(tile, lambda i: _loop(tile, lambda j: pixel_energy(i, j))),
                unless_below(_load(quietest, [0]) * float32(MOST_ENERGY), _loop(tile, direct_row)),
            ),
        )
        reads = [
            _region(half, *own, (0, tile), (0, int(half.shape[-2])), channels),
            _region(source, (n, 1), (top, reach), (left, reach), (0, int(taps.shape[2]))),
            _region(taps, (vector, 1), *((0, int(extent)) for extent in taps.shape[1:])),
        ]
        writes = [_region(result, (n, 1), (y * tile, tile), (x * tile, tile), channels)]
        block = s_tir.SBlock(axes, reads, writes, NAME, body, None, [energy, pixel, sums, quietest])
        return _nested(extents, lambda *loops: s_tir.SBlockRealize(list(loops), True, block))


def _across(vector: tirx.Var, lanes: int) -> list[tirx.Stmt]:
    """Leave the sum of all lanes in each. Their number is a power of two."""
    steps = []
    for bit in range(lanes.bit_length() - 1):
        whole = [tirx.Ramp(index(0), index(1), lanes)]
        values = tirx.BufferLoad(vector, whole)
        partners = tirx.Shuffle([values], [tirx.const(lane ^ (1 << bit), "int32") for lane in range(lanes)])
        steps.append(tirx.BufferStore(vector, values + partners, whole))
    return steps


def _nested(extents: Sequence[int], body: Body, *outer: tirx.Var) -> tirx.Stmt:
    if not extents:
        return body(*outer)
    return _loop(extents[0], lambda variable: _nested(extents[1:], body, *outer, variable))


def _loop(extent: int, body: Body, kind: int = tirx.ForKind.SERIAL) -> tirx.Stmt:
    variable = tirx.Var("i", "int64")
    return tirx.For(variable, index(0), index(extent), kind, body(variable))


def _vector(lanes: int, body: Body) -> tirx.Stmt:
    return _loop(lanes, body, tirx.ForKind.VECTORIZED if lanes > 1 else tirx.ForKind.SERIAL)


def _steps(*steps: tirx.Stmt) -> tirx.Stmt:
    flat = [part for step in steps for part in (step.seq if isinstance(step, tirx.SeqStmt) else [step])]
    return tirx.SeqStmt(flat) if len(flat) > 1 else flat[0]


def _load(buffer: tirx.Var, place: Sequence[Index]) -> tirx.Expr:
    return tirx.BufferLoad(buffer, list(map(index, place)))


def _store(buffer: tirx.Var, place: Sequence[Index], value: tirx.Expr) -> tirx.Stmt:
    return tirx.BufferStore(buffer, value, list(map(index, place)))


def _add(buffer: tirx.Var, place: Sequence[Index], value: tirx.Expr) -> tirx.Stmt:
    return _store(buffer, place, _load(buffer, place) + value)


def _local(shape: Sequence[int]) -> tirx.Var:
    return tirx.decl_buffer(list(map(index, shape)), "float32", "scratch", scope="local")


def _span(start: Index, extent: int) -> tvm.ir.Range:
    return tvm.ir.Range.from_min_extent(index(start), index(extent))


def _region(buffer: tirx.Var, *spans: tuple[Index, int]) -> tvm.ir.TensorRegion:
    return tirx.BufferRegion(buffer, [_span(*span) for span in spans])
