"""Generates the code of scheduled CPU kernels: TVM's passes, with some of ours before and after them."""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import tirx
from tvm.target import Target

from tvmflow.compiler.codegen.alignment import without_assumed_alignment
from tvmflow.compiler.codegen.matrix_unit import on_tiles
from tvmflow.compiler.codegen.prefetch import with_prefetches
from tvmflow.compiler.codegen.stack import with_small_buffers_on_stack
from tvmflow.compiler.codegen.strides import with_dense_loads
from tvmflow.compiler.codegen.thread_pool import with_even_loops
from tvmflow.compiler.codegen.vectoriser import safe_target
from tvmflow.compiler.codegen.words import marked, with_instruction
from tvmflow.compiler.lowering.calls import kernels
from tvmflow.compiler.narrow import instruction_of
from tvmflow.compiler.zeros import with_hidden_zeros

PIPELINE = "tvmflow"


def build_for_cpu(module: tvm.IRModule, target: Target) -> tvm.runtime.Module:
    functions = {
        name: marked(with_prefetches(with_hidden_zeros(function)))
        for name, function in module.functions.items()
    }
    prepared = without_assumed_alignment(tvm.IRModule(functions, attrs=module.attrs))
    config = {
        # Named subexpressions would hide a matrix unit's strides. LLVM finds them by itself.
        "tirx.disable_cse_tir": uses_tiles(module),
        # Its side effect is that no two buffers share memory. Sums that share theirs can't be registers.
        "tirx.merge_static_smem": True,
    }
    with tvm.transform.PassContext(config=config):
        return tirx.build(prepared, safe_target(module, target), PIPELINE)


def uses_tiles(module: tvm.IRModule) -> bool:
    return any(instruction_of(function).uses_tiles for function in kernels(module).values())


def _pipeline() -> tuple[Any, ...]:
    lower, finish_host, finish_device = tirx.get_tir_pipeline("default")
    before = _as_pass(lambda function: with_small_buffers_on_stack(with_instruction(on_tiles(function))))
    after = _as_pass(lambda function: with_even_loops(with_dense_loads(function)))
    return lower, lambda: tvm.transform.Sequential([before, finish_host(), after]), finish_device


def _as_pass(change: Callable[[tirx.PrimFunc], tirx.PrimFunc]) -> Any:
    return tirx.transform.prim_func_pass(lambda function, *_: change(function), opt_level=0, name=PIPELINE)


tirx.register_tir_pipeline(PIPELINE, _pipeline)
