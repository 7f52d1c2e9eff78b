"""Where a CPU tells of each feature, as the words that `files/src/machine.h` reads and a bit in one."""

from tvmflow.errors import InputError

X86_64 = (
    {"sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23, "avx": 28}
    | {"f16c": 29},
    {"sse": 25, "sse2": 26},
    {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "adx": 19, "avx512ifma": 21}
    | {"avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
    {"avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11, "avx512bitalg": 12}
    | {"avx512vpopcntdq": 14},
    {"avx512vp2intersect": 8, "amx-bf16": 22, "avx512fp16": 23, "amx-tile": 24, "amx-int8": 25},
    {"avxvnni": 4, "avx512bf16": 5, "amx-fp16": 21, "avxifma": 23},
    {"avxvnniint8": 4, "avxneconvert": 5, "amx-complex": 8, "avxvnniint16": 10},
    {"lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
    {"avx": 2, "avx512f": 7},
)
"""CPUID's leaves 1, 7 and 0x80000001, and then XCR0."""
AARCH64 = (
    {"fp-armv8": 0, "neon": 1, "lse": 8, "fullfp16": 10, "rdm": 12, "complxnum": 14, "rcpc": 15, "sha3": 17}
    | {"dotprod": 20, "sve": 22, "fp16fml": 23},
    {"sve2": 1, "fptoint": 8, "i8mm": 13, "bf16": 14, "sme": 23, "cssc": 34, "sve2p1": 36, "sme2": 37}
    | {"sme2p1": 38, "mops": 43, "hbc": 44, "sve-b16b16": 45, "faminmax": 50},
)
"""Linux's HWCAP and HWCAP2."""
WORDS: dict[str, tuple[dict[str, int], ...]] = {"x86_64": X86_64, "aarch64": AARCH64}


def bits_of(features: tuple[str, ...], architecture: str) -> list[tuple[str, int, int]]:
    """Return each feature's name, word and bit. A feature may need several."""
    words = WORDS[architecture]
    bits = [(name, n, word[name]) for name in features for n, word in enumerate(words) if name in word]
    if unknown := sorted({*features} - {name for name, _, _ in bits}):
        raise InputError(
            f"A standalone export can't ask a CPU for {', '.join(unknown)}. Make a version without that, "
            "as with `tvmflow rebuild MODEL_URI --target x86-64-v4`, and export it."
        )
    return bits
