"""Keeps a formula's loads inside their tensors: a kernel's spare lanes and rows read past the real ends."""

import tvm
import tvm_ffi
from tvm import tirx

from tvmflow.native.expressions import index, is_branch, is_tensor_load


def in_bounds(expr: tirx.Expr, analyzer: tvm.sym.Analyzer) -> tirx.Expr:
    """Simplify the indices and branches, and clamp each index that can't be shown to be in range."""

    def load(call: tvm.ir.Call, mutator: tvm_ffi.StructuralMutator) -> tirx.Expr:
        tensor, *indices = call.args
        places = []
        for original, extent in zip(indices, tensor.shape, strict=True):
            place = analyzer.simplify(mutator.mutate(original).astype("int64"))
            bound = analyzer.const_int_bound(place)
            if bound.max_value >= int(extent):
                place = tirx.min(place, extent - 1)
            places.append(tirx.max(place, index(0)) if bound.min_value < 0 else place)
        return tensor(*places)

    def branch(call: tvm.ir.Call, mutator: tvm_ffi.StructuralMutator) -> tirx.Expr:
        condition = analyzer.simplify(mutator.mutate(call.args[0]))
        if isinstance(condition, tirx.IntImm):
            return mutator.mutate(call.args[1 if condition.value else 2])
        opposite = analyzer.simplify(tirx.Not(condition))
        with analyzer.constraint_scope(condition):
            taken = mutator.mutate(call.args[1])
        with analyzer.constraint_scope(opposite):
            other = mutator.mutate(call.args[2])
        if isinstance(condition, tirx.LE):
            # TVM sees that all lanes agree on `16 * vector + lane < 32`, but not on its opposite.
            return tirx.if_then_else(opposite, other, taken)
        return tirx.if_then_else(condition, taken, other)

    def visit(call: tvm.ir.Call, mutator: tvm_ffi.StructuralMutator) -> tirx.Expr:
        if is_tensor_load(call):
            return load(call, mutator)
        return branch(call, mutator) if is_branch(call) else mutator.default_mutate(call)

    return tvm_ffi.structural_mutate(expr, (tvm.ir.Call, visit))


def with_clamped_tail(expr: tirx.Expr, analyzer: tvm.sym.Analyzer, before_tail: tirx.Expr) -> tirx.Expr:
    """As `in_bounds`, but only the last vector pays for clamps, which turn a vector's load into many."""
    whole = in_bounds(expr, analyzer)
    if not _clamps(whole):
        return whole
    with analyzer.constraint_scope(before_tail):
        body = in_bounds(expr, analyzer)
    return tirx.if_then_else(before_tail, body, whole) if _clamps(body) < _clamps(whole) else whole


def _clamps(expr: tirx.Expr) -> int:
    found: list[tirx.Min] = []
    tvm_ffi.structural_walk(expr, (tirx.Min, found.append))
    return len(found)
