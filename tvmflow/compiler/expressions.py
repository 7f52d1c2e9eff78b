"""Small tools for TVM's scalar expressions."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

import tvm
import tvm_ffi
from tvm import tirx

Index: TypeAlias = tirx.Expr | int


def index(value: Index) -> tirx.Expr:
    return tirx.IntImm("int64", value) if isinstance(value, int) else value


def is_branch(expr: tirx.Expr) -> bool:
    return isinstance(expr, tvm.ir.Call) and str(getattr(expr.op, "name", "")).endswith(".if_then_else")


def is_tensor_load(expr: tirx.Expr) -> bool:
    """In a TE formula, a load is a call whose arguments are the tensor and the indices."""
    return isinstance(expr, tvm.ir.Call) and getattr(expr.op, "name", "") == "te.tensor_load"


def nodes_in(root: object, *kinds: type, order: Literal["pre", "post"] = "post") -> list[Any]:
    """Return the nodes of these kinds. With the order `pre`, each comes before those inside it."""
    nodes: list[Any] = []
    tvm_ffi.structural_walk(root, (kinds, nodes.append), order=order)
    return nodes


def calls_in(root: tvm_ffi.Object) -> list[tvm.ir.Call]:
    return nodes_in(root, tvm.ir.Call)


def tensor_loads_in(root: tvm_ffi.Object) -> list[tvm.ir.Call]:
    return [call for call in calls_in(root) if is_tensor_load(call)]


def loads_in(root: tvm_ffi.Object) -> list[tvm.ir.TensorLoad]:
    return nodes_in(root, tvm.ir.TensorLoad)


def variables_in(root: tvm_ffi.Object) -> set[tirx.Var]:
    return set(nodes_in(root, tirx.Var))


def substitute(expr: tirx.Expr, values: Mapping[tirx.Var, tirx.Expr]) -> tirx.Expr:
    return tvm_ffi.structural_map(expr, (tirx.Var, lambda variable: values.get(variable, variable)))


def analyzer_over(axes: Iterable[tuple[tirx.Var, int]]) -> tvm.sym.Analyzer:
    """Return an analyzer that knows each variable to run from 0 up to its extent."""
    analyzer = tvm.sym.Analyzer()
    for variable, extent in axes:
        zero, end = (tirx.const(bound, variable.ty.dtype) for bound in (0, extent))
        analyzer.bind(variable, tvm.ir.Range(zero, end))
    return analyzer


def element_bytes(buffer: tirx.Var) -> int:
    return (int(tvm.DataType(str(buffer.dtype)).bits) + 7) // 8
