"""The multiply-add as data. Lowering, packing, tiles, code generation and the roofline read these records.

A word is the 32 bits of a row that one lane multiplies at once. It holds one, two or four steps of the
reduction, so every instruction has the same loops, and weights that are packed in the same way.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

ATTRIBUTE = "tvmflow.instruction"
"""A kernel's function names its instruction under this key."""
GREATEST_PAIR = 128
"""Of the sum of two neighbouring channels' weights. With inputs of 255, a greater one needs over 16 bits."""


@dataclass(frozen=True, kw_only=True)
class Instruction:
    name: str
    precision: str
    left: str
    """The type of the values that are broadcast. A uint16 holds a bfloat16, which TVM would rewrite."""
    right: str
    """The type of the packed weights."""
    total: str
    steps: int = 1
    """Of the reduction, in a word."""
    rows: int = 1
    words: int = 1
    lanes: int | None = None
    """None for plain arithmetic, which fits any vector."""
    features: frozenset[str] = frozenset()
    speed: float = 1
    """Its peak as a multiple of float32's, on the CPUs where it does best."""
    scratch_registers: int = 0
    multiplications: int = 1
    """How often it occupies a multiplier."""
    needs_small_pairs: bool = False
    """It adds two products of bytes in 16 bits, so it is exact only for weights within `GREATEST_PAIR`."""
    code: str = ""
    """LLVM IR that makes `%result` of `%sum`, `%word` in every lane, and `%weights`.

    For an instruction of several rows, it is the name of LLVM's intrinsic.
    """

    @property
    def uses_tiles(self) -> bool:
        """It runs on Intel's matrix unit, whose tile registers a process must ask for."""
        return self.rows > 1


FLOAT32 = Instruction(name="float32", precision="float32", left="float32", right="float32", total="float32")
_INT8 = Instruction(name="plain_int8", precision="int8", left="uint8", right="int8", total="int32")
_BFLOAT16 = replace(FLOAT32, name="plain_bfloat16", precision="bfloat16", right="uint16")
"""Its sums are as slow as float32's, but its weights are half the size."""


def _in_pairs(feature: str, lanes: int, intrinsic: str) -> Instruction:
    """Without VNNI the product of bytes saturates. That of 16-bit values doesn't."""
    halves, sums = f"<{2 * lanes} x i16>", f"<{lanes} x i32>"
    code = f"""
        %left = bitcast {sums} %word to {halves}
        %right = sext <{2 * lanes} x i8> %weights to {halves}
        %pairs = call {sums} @llvm.x86.{intrinsic}({halves} %left, {halves} %right)
        %result = add {sums} %sum, %pairs"""
    return _on(feature, _INT8, feature, lanes, code, left="int16", steps=2, speed=2, scratch_registers=1)


def _in_bytes(feature: str, lanes: int, of_bytes: str, of_halves: str) -> Instruction:
    """It takes three operations for four steps, where pairs take four."""
    quads, halves, sums = f"<{4 * lanes} x i8>", f"<{2 * lanes} x i16>", f"<{lanes} x i32>"
    code = f"""
        %left = bitcast {sums} %word to {quads}
        %pairs = call {halves} @llvm.x86.{of_bytes}({quads} %left, {quads} %weights)
        %fours = call {sums} @llvm.x86.{of_halves}({halves} %pairs, {halves} splat (i16 1))
        %result = add {sums} %sum, %fours"""
    fields = {"steps": 4, "speed": 2, "scratch_registers": 2, "multiplications": 2, "needs_small_pairs": True}
    return _on(f"{feature}_bytes", _INT8, feature, lanes, code, **fields)


def _in_fours(name: str, feature: str, lanes: int, intrinsic: str, left: str = "uint8") -> Instruction:
    quads, sums = f"<{4 * lanes} x i8>", f"<{lanes} x i32>"
    code = f"""
        %left = bitcast {sums} %word to {quads}
        %result = call {sums} @llvm.{intrinsic}({sums} %sum, {quads} %left, {quads} %weights)"""
    return _on(name, _INT8, feature, lanes, code, left=left, steps=4, speed=4)


def _on(name: str, plain: Instruction, feature: str, lanes: int, code: str, **fields: object) -> Instruction:
    return replace(plain, name=name, features=frozenset({feature}), lanes=lanes, code=code, **fields)  # type: ignore[arg-type]


_DOT_BFLOAT16 = """
    %left = bitcast <16 x i32> %word to <32 x bfloat>
    %right = bitcast <32 x i16> %weights to <32 x bfloat>
    %result = call <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(
        <16 x float> %sum, <32 x bfloat> %left, <32 x bfloat> %right)"""
_TILE = {"rows": 16, "words": 16}

INSTRUCTIONS = {
    each.name: each
    for each in (
        _in_fours("avx512_vnni", "avx512vnni", 16, "x86.avx512.vpdpbusd.512"),
        _in_fours("avx_vnni", "avxvnni", 8, "x86.avx512.vpdpbusd.256"),
        _in_fours("arm_dot", "dotprod", 4, "aarch64.neon.sdot.v4i32.v16i8", left="int8"),
        _in_bytes("avx512bw", 16, "avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
        _in_bytes("avx2", 8, "avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
        _in_pairs("avx512bw", 16, "avx512.pmaddw.d.512"),
        _in_pairs("avx2", 8, "avx2.pmadd.wd"),
        _in_pairs("sse2", 4, "sse2.pmadd.wd"),
        _INT8,
        _on("amx_int8", _INT8, "amx-int8", 16, "tdpbusd", steps=4, speed=32, **_TILE),
        _on("avx512_bf16", _BFLOAT16, "avx512bf16", 16, _DOT_BFLOAT16, left="uint16", steps=2, speed=2),
        _BFLOAT16,
        _on("amx_bf16", _BFLOAT16, "amx-bf16", 16, "tdpbf16ps", left="uint16", steps=2, speed=16, **_TILE),
        FLOAT32,
    )
}
"""Of each precision, a task starts with the first that its target has."""


def lanes_of(features: Collection[str]) -> int:
    """Return how many sums a vector register holds."""
    return 16 if "avx512f" in features else 8 if "avx" in features else 4


def instructions_for(
    precision: str, features: Collection[str], *, has_small_pairs: bool = False
) -> list[Instruction]:
    """Return those worth timing: the vector unit's best, and the matrix unit's, which must first beat it."""
    usable = [
        each
        for each in INSTRUCTIONS.values()
        if each.precision == precision
        and each.features.issubset(features)
        and each.lanes in (None, lanes_of(features))
        and (has_small_pairs or not each.needs_small_pairs)
    ]
    # On Intel's cores the dot product of bfloat16 is slower than float32's multiply-add.
    return [each for each in usable if each is usable[0] or each.uses_tiles or each is _BFLOAT16]


def gains_from_small_pairs(features: Collection[str]) -> bool:
    return instructions_for("int8", features, has_small_pairs=True)[0].needs_small_pairs


def gains(precision: str, features: Collection[str]) -> bool:
    return any(each.speed > 1 for each in instructions_for(precision, features))
