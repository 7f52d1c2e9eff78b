"""What a kernel's code says about it: its size, its work, and whether it can run alone."""

import math

import tvm
from tvm import relax, s_tir, tirx

from tvmflow.compiler.expressions import element_bytes, nodes_in


def is_static(func: tirx.PrimFunc) -> bool:
    """Say whether a kernel takes only tensors of fixed shapes, as it must to be run on its own."""
    return all(
        isinstance(param.ty, tirx.BufferType) and all(isinstance(n, tirx.IntImm) for n in param.shape)
        for param in func.params
    )


def flop_of(func: tirx.PrimFunc) -> int | None:
    try:
        flop = s_tir.analysis.estimate_tir_flops(tvm.IRModule({"main": func}))
    except Exception:  # It can't count loops of unknown extent, or a formula that names its values.
        return None
    return int(flop) if flop > 0 else None


def steps_of(func: tirx.PrimFunc) -> int:
    """Return how often its blocks run, whatever they compute. An axis of unknown extent counts once."""
    return sum(
        math.prod(
            int(axis.dom.extent) for axis in block.iter_vars if isinstance(axis.dom.extent, tirx.IntImm)
        )
        for block in nodes_in(func.body, s_tir.SBlock)
        if block.iter_vars
    )


def bytes_of(param: tirx.Var) -> int:
    return math.prod(int(n) for n in param.shape) * element_bytes(param)


def accesses(statement: tirx.Stmt, buffers: list[tirx.Var]) -> tuple[set[int], set[int]]:
    """Return the positions of the buffers that a statement uses in any way, and of those that it writes."""
    positions = {hash(buffer): index for index, buffer in enumerate(buffers)}
    used = {hash(variable) for variable in nodes_in(statement, tirx.Var)}
    written = {hash(store.buffer) for store in nodes_in(statement, tirx.BufferStore)}
    written |= {hash(region.source) for block in nodes_in(statement, s_tir.SBlock) for region in block.writes}
    return {positions[h] for h in used & positions.keys()}, {positions[h] for h in written & positions.keys()}


def tensor_type(buffer: tirx.Var) -> relax.TensorType:
    return relax.TensorType([int(n) for n in buffer.shape], str(buffer.dtype))
