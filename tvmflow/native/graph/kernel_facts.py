"""What a kernel's code says about it: its size, its work, and whether it can run alone."""

import math

import tvm
from tvm import s_tir, tirx


def is_static(func: tirx.PrimFunc) -> bool:
    """Say whether a kernel takes only tensors of fixed shapes, as it must to be run on its own."""
    return all(
        isinstance(param.ty, tirx.BufferType) and all(isinstance(n, tirx.IntImm) for n in param.shape)
        for param in func.params
    )


def flop_of(func: tirx.PrimFunc) -> int | None:
    try:
        flop = s_tir.analysis.estimate_tir_flops(tvm.IRModule({"main": func}))
    except Exception:  # It counts only loops whose extents it can work out.
        return None
    return int(flop) if flop > 0 else None


def bytes_of(param: tirx.Var) -> int:
    return math.prod(int(n) for n in param.shape) * ((int(tvm.DataType(str(param.dtype)).bits) + 7) // 8)
