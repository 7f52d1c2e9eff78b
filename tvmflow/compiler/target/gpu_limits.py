"""Whether a schedule can run on a GPU. TVM builds some that can't, without a word."""

import contextlib
import math
import os
from collections.abc import Iterator

import tvm
import tvm_ffi
from tvm import s_tir, tirx
from tvm.target import Target

from tvmflow.compiler.expressions import nodes_in
from tvmflow.compiler.target import cuda_math  # noqa: F401
from tvmflow.compiler.zeros import with_hidden_zeros

MOST_GRID_BLOCKS = {"blockIdx.x": 2**31 - 1, "blockIdx.y": 65535, "blockIdx.z": 65535}
SOURCE_ONLY = "TVM_COMPILE_FORCE_FALLBACK"


class DeviceLimitError(ValueError):
    pass


def build_for_gpu(module: tvm.IRModule, target: Target) -> tvm.runtime.Module:
    """Generate the source of scheduled kernels, and raise DeviceLimitError unless the device can run all."""
    for func in module.functions.values():
        if buffer := written_by_host(func.body):
            raise DeviceLimitError(
                f"No loop around the stage that writes `{buffer}` is bound to a GPU thread, "
                "so the host would touch the device's memory."
            )
    watcher = _Watcher()
    # StorageRewrite would put the float32 sums in a float16 tile's memory, which a later pass refuses.
    # This setting leaves the reuse of shared memory to a pass that can mix types.
    config = {"tirx.merge_static_smem": any(map(uses_tensor_cores, module.functions.values()))}
    functions = {name: with_hidden_zeros(func) for name, func in module.functions.items()}
    with _source_only(), target, tvm.transform.PassContext(instruments=[watcher], config=config):
        built = tvm.tirx.build(tvm.IRModule(functions, attrs=module.attrs), target)
    for func in watcher.device_functions:
        if problem := next(_problems(func, target), None):
            raise DeviceLimitError(problem)
    return built


@contextlib.contextmanager
def _source_only() -> Iterator[None]:
    """Where a GPU's runtime loads, TVM would compile the source at once, and open a context on the GPU."""
    before, os.environ[SOURCE_ONLY] = os.environ.get(SOURCE_ONLY), "1"
    try:
        yield
    finally:
        os.environ[SOURCE_ONLY] = before or "0"


def uses_tensor_cores(func: tirx.PrimFunc) -> bool:
    scopes = (each.scope() for block in nodes_in(func.body, s_tir.SBlock) for each in block.alloc_buffers)
    return any(scope.startswith(("wmma.", "m16n8k8.")) for scope in scopes)


def launches(node: tirx.Stmt) -> bool:
    if isinstance(node, tirx.For):
        return node.thread_binding is not None
    return isinstance(node, tirx.AttrStmt) and node.attr_key == "thread_extent"


def is_launched(func: tirx.PrimFunc) -> bool:
    """Say whether a kernel was written with its launches, and not as loops that a schedule binds."""
    return any(map(launches, nodes_in(func.body, tirx.AttrStmt)))


def written_by_host(body: tirx.Stmt) -> str | None:
    """Name a buffer that is written outside of every launch."""
    written = []

    def visit(node: tirx.Stmt) -> tvm_ffi.WalkResult | None:
        if isinstance(node, tirx.BufferStore) and node.buffer.scope() == "global":
            written.append(str(node.buffer.name))
        return tvm_ffi.WalkResult.SKIP if launches(node) else None

    tvm_ffi.structural_walk(body, ((tirx.For, tirx.AttrStmt, tirx.BufferStore), visit), order="pre")
    return written[0] if written else None


@tvm.instrument.pass_instrument
class _Watcher:
    def __init__(self) -> None:
        self.device_functions: list[tirx.PrimFunc] = []

    def run_after_pass(self, module: tvm.IRModule, info: tvm.transform.PassInfo) -> None:
        if info.name.endswith("MakePackedAPI"):
            self.device_functions = [
                func
                for func in module.functions.values()
                if func.attrs.get("calling_conv") == tvm.ir.CallingConv.DEVICE_KERNEL_LAUNCH
            ]


def _problems(func: tirx.PrimFunc, target: Target) -> Iterator[str]:
    scopes = nodes_in(func.body, tirx.AttrStmt)
    extents = {str(s.node.thread_tag): int(s.value) for s in scopes if launches(s) and _is_fixed(s.value)}
    threads = math.prod(n for tag, n in extents.items() if tag.startswith("threadIdx"))
    if threads > (most := int(target.attrs["max_threads_per_block"])):
        yield f"The kernel uses {threads} threads a block, and max_threads_per_block is {most}."
    for tag, most in MOST_GRID_BLOCKS.items():
        if target.kind.name == "cuda" and extents.get(tag, 1) > most:
            yield f"The kernel launches {extents[tag]} blocks along {tag}, and the device allows {most}."

    buffers = [node.buffer for node in nodes_in(func.body, tirx.AllocBuffer)]
    shared = sum(_bytes(buffer) for buffer in buffers if buffer.scope().startswith("shared"))
    if shared > (most := int(target.attrs["max_shared_memory_per_block"])):
        yield f"The kernel uses {shared} bytes of shared memory, and max_shared_memory_per_block is {most}."
    for buffer in buffers:
        if buffer.scope() == "global":
            yield f"Cannot allocate global memory for {buffer.name} inside a GPU kernel."
    checkable = all(_is_fixed(scope.value) for scope in scopes if launches(scope))
    if checkable and not s_tir.analysis.verify_gpu_code(func, {"max_vthread": 8, "max_vector_bytes": 16}):
        yield "The kernel's threads disagree on an extent, or it uses vectors wider than 16 bytes."


def _is_fixed(extent: object) -> bool:
    return isinstance(extent, int | tirx.IntImm)


def _bytes(buffer: tirx.Var) -> int:
    dtype = tvm.DataType(str(buffer.dtype))
    elements: int = math.prod(int(n) for n in buffer.shape if _is_fixed(n))
    return elements * ((int(dtype.bits) * int(dtype.lanes) + 7) // 8)
