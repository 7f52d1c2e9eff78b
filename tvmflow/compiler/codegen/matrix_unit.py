"""Intel's matrix unit, AMX. A whole reduction over a tile of sums becomes instructions on tile registers.

Registers 0 to 3 hold the sums, 4 and 5 hold 16 rows of inputs each, and 6 and 7 a panel of weights each.
"""

import itertools

import tvm
import tvm_ffi
from tvm import tirx

from tvmflow.compiler.codegen.words import importing, is_mark, operand_starts
from tvmflow.compiler.expressions import calls_in, substitute, variables_in
from tvmflow.compiler.narrow import instruction_of
from tvmflow.domain.instructions import Instruction
from tvmflow.runtime.host import ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA
from tvmflow.runtime.needs import TILES_DENIED

_ROW_BYTES = 64
_SHAPES = bytes([1, *[0] * 15, *[_ROW_BYTES, 0] * 8, *[0] * 16, *[16] * 8, *[0] * 8])
"""The first palette, with eight tiles of 16 rows."""
SUPPORT = f"""
@tvmflow_tile_shapes = private constant [64 x i8] [{", ".join(f"i8 {byte}" for byte in _SHAPES)}], align 64
@tvmflow_has_tiles = private global i32 0
define i32 @tvmflow_shape_tiles() alwaysinline {{
    call void @llvm.x86.ldtilecfg(ptr @tvmflow_tile_shapes)
    ret i32 0
}}
define i32 @tvmflow_ask_for_tiles() alwaysinline {{
    %known = load atomic i32, ptr @tvmflow_has_tiles monotonic, align 4
    %is_new = icmp eq i32 %known, 0
    br i1 %is_new, label %ask, label %done
done:
    ret i32 1
ask:
    %error = call i64 asm sideeffect "syscall", "={{ax}},{{ax}},{{di}},{{si}},~{{cx}},~{{r11}},~{{memory}}"(
        i64 {ARCH_PRCTL}, i64 {REQUEST_PERMISSION}, i64 {TILE_DATA})
    %is_granted = icmp eq i64 %error, 0
    %granted = zext i1 %is_granted to i32
    store atomic i32 %granted, ptr @tvmflow_has_tiles monotonic, align 4
    ret i32 %granted
}}"""
"""Linux ends a process that uses a tile unasked. So each kernel asks, whichever program has loaded it."""


def on_tiles(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """A reduction that a schedule has arranged in any other way keeps its plain form."""
    instruction = instruction_of(function)
    if not (instruction.uses_tiles and any(map(is_mark, calls_in(function.body)))):
        return function
    shape_tiles = tirx.Evaluate(tirx.call_extern("int32", "tvmflow_shape_tiles"))

    def visit(loop: tirx.For, mutator: tvm_ffi.StructuralMutator) -> tirx.Stmt:
        if (replaced := _reduction(loop, instruction)) is not None:
            return replaced
        loop = mutator.default_mutate(loop)
        if loop.kind != tirx.ForKind.PARALLEL:
            return loop
        # Each thread has tile registers of its own.
        return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, _after(shape_tiles, loop.body))

    def guard(scope: tirx.AttrStmt) -> tirx.Stmt:
        if scope.attr_key != "compute_scope":
            return scope
        body = tvm_ffi.structural_mutate(scope.body, (tirx.For, visit))
        is_granted = tirx.call_extern("int32", "tvmflow_ask_for_tiles") != 0
        message = tvm.ir.StringImm(f"This kernel can't run here: {TILES_DENIED}.")
        asking = tirx.AssertStmt(is_granted, tvm.ir.StringImm("RuntimeError"), [message])
        return _after(
            asking, tirx.AttrStmt(scope.node, scope.attr_key, scope.value, _after(shape_tiles, body))
        )

    return function.with_body(
        importing(SUPPORT, tvm_ffi.structural_map(function.body, (tirx.AttrStmt, guard)))
    )


def tile_instruction(name: str, *operands: int | tirx.Expr) -> tirx.Stmt:
    """A plain number names a register."""
    arguments = (tirx.const(each, "uint8") if isinstance(each, int) else each for each in operands)
    return tirx.Evaluate(tirx.call_llvm_intrin("void", f"llvm.x86.{name}", *arguments))


def _reduction(outermost: tirx.For, instruction: Instruction) -> tirx.Stmt | None:
    """Take loops over taps, words and rows, around an update for each vector of a row."""
    loops, body = [], outermost
    while isinstance(body, tirx.For):
        loops.append(body)
        body = body.body
    updates = list(body.seq) if isinstance(body, tirx.SeqStmt) else [body]
    if len(loops) < 2 or len(updates) > 2 or not all(is_mark(getattr(one, "value", None)) for one in updates):
        return None
    *taps, words, rows = loops
    starts = [operand_starts(update.value, instruction) for update in updates]
    sums = [_first_of(update.value.args[0]) for update in updates]
    if (
        int(rows.extent) not in (instruction.rows, 2 * instruction.rows)
        or int(words.extent) % instruction.words
    ):
        return None
    if variables_in(sums) & {loop.loop_var for loop in (*taps, words)} or not all(starts):
        return None
    inputs, panels = next(filter(None, starts))[0], [start[1] for start in starts if start]
    strides = [
        _stride(inputs, rows),
        _stride(sums[0], rows),
        _stride(inputs, words),
        _stride(panels[0], words),
    ]
    if None in strides or strides[2:] != [4, _ROW_BYTES]:
        return None
    input_stride, sum_stride, _, panel_stride = (tirx.const(stride, "int64") for stride in strides)

    def address(load: tvm.ir.TensorLoad, band: int = 0) -> tirx.Expr:
        row = tirx.const(band * instruction.rows, rows.loop_var.ty.dtype)
        places = {rows.loop_var: row, words.loop_var: words.loop_var * instruction.words}
        return tirx.address_of(substitute(load, places))

    bands = range(int(rows.extent) // instruction.rows)
    tiles = list(itertools.product(bands, range(len(updates))))
    step = [
        *(tile_instruction("tileloadd64", 4 + band, address(inputs, band), input_stride) for band in bands),
        *(tile_instruction("tileloadd64", 6 + n, address(one), panel_stride) for n, one in enumerate(panels)),
        *(tile_instruction(instruction.code, 2 * band + n, 4 + band, 6 + n) for band, n in tiles),
    ]
    nest = tirx.For(
        words.loop_var, words.min, words.extent // instruction.words, words.kind, tirx.SeqStmt(step)
    )
    for loop in reversed(taps):
        nest = tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, nest)
    # The sums start from what the buffer holds, so it doesn't matter which part of a reduction this is.
    loading, storing = (
        [tile_instruction(name, 2 * band + n, address(sums[n], band), sum_stride) for band, n in tiles]
        for name in ("tileloadd64", "tilestored64")
    )
    return tirx.SeqStmt([*loading, nest, *storing])


def _first_of(vector: tvm.ir.TensorLoad) -> tvm.ir.TensorLoad:
    return tirx.BufferLoad(vector.source, [getattr(vector.indices[-1], "base", vector.indices[-1])])


def _stride(load: tvm.ir.TensorLoad, loop: tirx.For) -> int | None:
    """Return by how many bytes a load moves with each step of a loop, if that is always the same."""
    offset, dtype = load.indices[-1], tvm.DataType(str(load.source.dtype))
    change = tvm.sym.Analyzer().simplify(substitute(offset, {loop.loop_var: loop.loop_var + 1}) - offset)
    return int(change) * dtype.bits * dtype.lanes // 8 if isinstance(change, tirx.IntImm) else None


def _after(first: tirx.Stmt, rest: tirx.Stmt) -> tirx.Stmt:
    return tirx.SeqStmt([first, *(rest.seq if isinstance(rest, tirx.SeqStmt) else [rest])])
