"""Puts a kernel's instruction in the place of its plain form, where the schedule has made whole vectors.

Records hold only the plain form. So plain TVM can apply them, and no stored trace ever brings in code.
"""

import functools
import re

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tvmflow.compiler.expressions import calls_in, is_branch, loads_in
from tvmflow.compiler.narrow import instruction_of, word_product
from tvmflow.domain.instructions import Instruction

MARK = "tvmflow.word_product"
"""A call that TVM's passes carry along. It takes the sum, each step of the word, and each step's weight."""
IMPORT = "pragma_import_llvm"
_LLVM_TYPES = {"float32": "float", "int32": "i32", "int8": "i8", "uint16": "i16"}

tvm.ir.register_op_attr(MARK, "TVectorizable", True)
tvm.ir.register_op_attr(MARK, "TCallEffectKind", 1)  # It is pure.


def marked(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Mark the update of a scheduled core, before TVM's simplifier rearranges its arithmetic."""
    instruction = instruction_of(function)
    if not instruction.code:
        return function

    def mark(store: tirx.BufferStore) -> tirx.BufferStore:
        own, *operands = loads_in(store.value) or [None]
        left, right = operands[::2], operands[1::2]
        if not (len(operands) == 2 * instruction.steps and own.source.same_as(store.buffer)):
            return store
        if any(map(is_branch, calls_in(store.value))) or not _is_word(left, instruction.left):
            return store
        return tirx.BufferStore(
            store.buffer, tirx.call_intrin(instruction.total, MARK, own, *left, *right), store.indices
        )

    def visit(block: s_tir.SBlock) -> s_tir.SBlock:
        is_update = re.fullmatch(r"core(_\d+)?_update", block.name_hint)
        return tvm_ffi.structural_map(block, (tirx.BufferStore, mark)) if is_update else block

    return function.with_body(tvm_ffi.structural_map(function.body, (s_tir.SBlock, visit)))


def with_instruction(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Replace each mark of a lowered function."""
    instruction = instruction_of(function)
    if not instruction.code:
        return function

    def replace(call: tvm.ir.Call) -> tirx.Expr:
        if not is_mark(call):
            return call
        total, *operands = call.args
        if instruction.uses_tiles or (starts := operand_starts(call, instruction)) is None:
            halves = operands[: instruction.steps], operands[instruction.steps :]
            return total + word_product(str(total.ty.dtype), *halves)
        word = _run_from(starts[0], "int32", 1)
        weights = _run_from(starts[1], instruction.right, (instruction.lanes or 1) * instruction.steps)
        return tirx.call_pure_extern(str(total.ty.dtype), f"tvmflow_{instruction.name}", total, word, weights)

    body = tvm_ffi.structural_map(function.body, (tvm.ir.Call, replace))
    return function.with_body(body if instruction.uses_tiles else importing(definition(instruction), body))


def is_mark(expr: tirx.Expr) -> bool:
    return isinstance(expr, tvm.ir.Call) and getattr(expr.op, "name", "") == MARK


def operand_starts(mark: tvm.ir.Call, instruction: Instruction) -> list[tvm.ir.TensorLoad] | None:
    """Return the first value of the word and of the weights, if they lie as the instruction reads them."""
    left, right = mark.args[1], mark.args[1 + instruction.steps]
    if not (isinstance(left, tirx.Broadcast) and isinstance(left.value, tvm.ir.TensorLoad)):
        return None
    if isinstance(right, tvm.ir.TensorLoad) and right.source.dtype == f"uint32x{instruction.lanes}":
        return [left.value, right]  # TVM has made a buffer of vectors of the packed words.
    ramp = right.indices[-1] if isinstance(right, tvm.ir.TensorLoad) else None
    found = [getattr(getattr(ramp, part, None), "value", None) for part in ("stride", "lanes")]
    if ramp is None or found != [
        1 if right.source.dtype == "uint32" else instruction.steps,
        instruction.lanes,
    ]:
        return None
    return [left.value, tirx.BufferLoad(right.source, [ramp.base])]


def _run_from(first: tvm.ir.TensorLoad, dtype: str, lanes: int) -> tirx.Expr:
    """LLVM knows only of TVM's own loads that they miss the sums. After any other, it stores those."""
    source, (place,) = first.source, first.indices
    length = tvm.DataType(dtype).bits * lanes // (source.dtype.bits * source.dtype.lanes)
    run = tirx.Ramp(place, tirx.const(1, place.ty.dtype), length) if length > 1 else place
    return tirx.reinterpret(f"{dtype}x{lanes}" if lanes > 1 else dtype, tirx.BufferLoad(source, [run]))


def importing(code: str, body: tirx.Stmt) -> tirx.Stmt:
    return tirx.AttrStmt(0, IMPORT, tvm.ir.StringImm(code), body)


@functools.cache
def definition(instruction: Instruction) -> str:
    lanes = instruction.lanes or 1
    sums, words = f"<{lanes} x {_LLVM_TYPES[instruction.total]}>", f"<{lanes} x i32>"
    weights = f"<{lanes * instruction.steps} x {_LLVM_TYPES[instruction.right]}>"
    return f"""
    define {sums} @tvmflow_{instruction.name}({sums} %sum, i32 %one, {weights} %weights) alwaysinline {{
        %first = insertelement {words} poison, i32 %one, i32 0
        %word = shufflevector {words} %first, {words} poison, {words} zeroinitializer
        {instruction.code}
        ret {sums} %result
    }}"""


def _is_word(loads: list[tvm.ir.TensorLoad], dtype: str) -> bool:
    first, analyzer = loads[0], tvm.sym.Analyzer()
    return str(first.source.dtype) == dtype and all(
        load.source.same_as(first.source)
        and tvm_ffi.structural_equal(list(load.indices[:-1]), list(first.indices[:-1]))
        and analyzer.can_prove_equal(load.indices[-1], first.indices[-1] + step)
        for step, load in enumerate(loads)
    )
