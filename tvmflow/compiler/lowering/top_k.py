"""TopK of long rows on a CPU. A heap holds the best so far, and most values are dismissed a run at a time."""

import math

import tvm
from tvm import relax, te, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as build

from tvmflow.compiler.expressions import Index, index
from tvmflow.compiler.lowering.calls import mutated, operator_name, uses
from tvmflow.compiler.schedules.template import LEAST_WORK_FOR_THREADS

LONG_ROW = 256
RUN = 32
_LAST = 2**31 - 1


def select_from_long_rows(module: tvm.IRModule) -> tvm.IRModule:
    """The importer has made int32 keys of float32 values. Other calls are left to TVM's sort."""
    return mutated(module, _Mutator(module)) if uses(module, "relax.topk") else module


@relax.expr_functor.mutator
class _Mutator(relax.PyExprMutator):  # type: ignore[misc]
    def visit_call_(self, call: relax.Call) -> relax.Expr:
        call = self.visit_expr_post_order(call)
        if operator_name(call) != "relax.topk":
            return call
        keys, wanted = call.args[0].ty, call.attrs
        shape = list(getattr(keys.shape, "values", ()))
        if not (shape and all(isinstance(extent, tirx.IntImm) and extent.value for extent in shape)):
            return call
        is_usual = (str(keys.dtype), str(wanted.dtype), str(wanted.ret_type)) == ("int32", "int64", "both")
        is_last = int(wanted.axis) % len(shape) == len(shape) - 1
        if not (
            is_usual and is_last and 0 < wanted.k <= int(shape[-1]) and LONG_ROW <= int(shape[-1]) < _LAST
        ):
            return call
        return self.builder_.call_te(
            _top_k, call.args[0], int(wanted.k), bool(wanted.largest), primfunc_name_hint="topk"
        )


def _top_k(keys: te.Tensor, count: int, largest: bool) -> list[te.Tensor]:
    *outer, length = map(int, keys.shape)
    rows = math.prod(outer)
    each_row = build.parallel if rows > 1 and rows * length >= LEAST_WORK_FOR_THREADS else build.serial

    def body(inputs: list[tirx.Var], outputs: list[tirx.Var]) -> tirx.Stmt:
        with IRBuilder() as builder:
            source, values, places = map(build.buffer_proxy, (*inputs, *outputs))
            with each_row(index(0), index(rows)) as row:
                _Row(source, values, places, row, length, count, largest).select()
            return builder.get()

    results: list[te.Tensor] = te.extern(
        [(*outer, count)] * 2, [keys], body, dtype=["int32", "int64"], name="topk"
    )
    return results


class _Row:
    """An entry is a key and its place in one integer, so that of equal keys the first is the greatest.

    The heap has its least entry on top, and lies in the row of the places until they are known.
    """

    def __init__(
        self,
        source: tirx.Var,
        values: tirx.Var,
        places: tirx.Var,
        row: tirx.Var,
        length: int,
        count: int,
        largest: bool,
    ) -> None:
        self.source, self.values, self.places = source, values, places
        self.first, self.top, self.length, self.count = row * length, row * count, length, count
        self.flip = tirx.const(0 if largest else -1, "int32")
        self.at, self.child, self.entry = (build.decl_buffer([1], "int64", scope="local") for _ in range(3))
        self.best = build.decl_buffer([1], "int32", scope="local")

    def select(self) -> None:
        count, heap, top = self.count, self.places, self.top
        with build.serial(index(0), index(count)) as at:
            heap[top + at] = self._entry(at)
        with build.serial(index(0), index(count // 2)) as step:
            build.buffer_store(self.entry, heap[top + count // 2 - 1 - step], [0])
            self._sink(count // 2 - 1 - step, count)
        runs, rest = divmod(self.length - count, RUN)
        with build.serial(index(0), index(runs)) as run:
            self._offer(count + run * RUN, RUN)
        self._offer(self.length - rest, rest)
        with build.serial(index(0), index(count - 1)) as step:
            build.buffer_store(self.entry, heap[top + count - 1 - step], [0])
            heap[top + count - 1 - step] = heap[top]
            self._sink(0, count - 1 - step)
        with build.serial(index(0), index(count)) as at:
            self.values[top + at] = (heap[top + at] >> 32).astype("int32") ^ self.flip
            heap[top + at] = _LAST - (heap[top + at] & _LAST)

    def _key(self, at: Index) -> tirx.Expr:
        return self.source[self.first + at] ^ self.flip

    def _entry(self, at: Index) -> tirx.Expr:
        return self._key(at).astype("int64") << 32 | (_LAST - index(at))

    def _offer(self, start: Index, size: int) -> None:
        least = self.places[self.top]
        build.buffer_store(self.best, tirx.min_value("int32"), [0])
        with build.serial(index(0), index(size)) as at:
            build.buffer_store(self.best, tirx.max(self.best[0], self._key(start + at)), [0])
        with (
            build.If(self.best[0].astype("int64") > least >> 32),
            build.Then(),
            build.serial(index(0), index(size)) as at,
            build.If(self._entry(start + at) > least),
            build.Then(),
        ):
            build.buffer_store(self.entry, self._entry(start + at), [0])
            self._sink(0, self.count)

    def _sink(self, start: Index, size: Index) -> None:
        """Put `entry` at `start` or below it, in a heap of this size."""
        heap, top, at, child, size = self.places, self.top, self.at, self.child, index(size)
        build.buffer_store(at, index(start), [0])
        build.buffer_store(child, index(start) * 2 + 1, [0])
        with build.While(child[0] < size):
            sibling = tirx.min(child[0] + 1, size - 1)
            build.buffer_store(
                child, child[0] + (heap[top + sibling] < heap[top + child[0]]).astype("int64"), [0]
            )
            with build.If(heap[top + child[0]] < self.entry[0]):
                with build.Then():
                    heap[top + at[0]] = heap[top + child[0]]
                    build.buffer_store(at, child[0], [0])
                    build.buffer_store(child, child[0] * 2 + 1, [0])
                with build.Else():
                    build.buffer_store(child, size, [0])
        heap[top + at[0]] = self.entry[0]
