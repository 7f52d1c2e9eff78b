"""Keeps small buffers on the stack. Only there does LLVM see that nothing else points at a tile of sums.

TVM takes a buffer of 1 KiB or more from the heap, and 16 vectors of AVX-512 are that large. After any other
store, prefetch or load of bytes, such sums would be written to memory in each step of the reduction.
"""

import math

import tvm_ffi
from tvm import tirx

from tvmflow.compiler.expressions import element_bytes

MOST_BYTES = 4096
"""That holds the sums of any register tile, those of a matrix unit too."""


def with_small_buffers_on_stack(function: tirx.PrimFunc) -> tirx.PrimFunc:
    def visit(allocation: tirx.AllocBuffer) -> tirx.AllocBuffer:
        buffer = allocation.buffer
        extents = [getattr(extent, "value", MOST_BYTES + 1) for extent in buffer.shape]
        if math.prod(extents) * element_bytes(buffer) * buffer.dtype.lanes > MOST_BYTES:
            return allocation
        on_stack = {"disable_lower_builtin": tirx.const(1, "int32")}
        return tirx.AllocBuffer(buffer, annotations={**allocation.annotations, **on_stack})

    return function.with_body(tvm_ffi.structural_map(function.body, (tirx.AllocBuffer, visit)))
