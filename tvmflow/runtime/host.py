"""What this machine offers, found without running any generated code."""

import functools
import importlib
import math
import os
import platform
from importlib import metadata
from pathlib import Path

ARCHITECTURE_NAMES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}

# The extensions that LLVM may use for tensor code: its name for each, and Linux's. Targets list many
# more (random numbers, ciphers, tuning hints), which hypervisors often hide and kernels never use.
X86_FEATURES = {
    **{name: name for name in ("ssse3", "sse4a", "popcnt", "movbe", "bmi2", "f16c", "fma", "fma4", "xop")},
    **{name: name for name in ("gfni", "avx", "avx2", "avx512f", "avx512bw", "avx512cd", "avx512dq")},
    **{name: name for name in ("avx512vl", "avx512ifma", "avx512vbmi")},
    **{
        f"avx512{name}": f"avx512_{name}" for name in ("vbmi2", "vnni", "bitalg", "vpopcntdq", "bf16", "fp16")
    },
    **{f"amx-{name}": f"amx_{name}" for name in ("tile", "int8", "bf16")},
    "sse3": "pni",
    "sse4.1": "sse4_1",
    "sse4.2": "sse4_2",
    "bmi": "bmi1",
    "lzcnt": "abm",
    "avxvnni": "avx_vnni",
}
ARM_FEATURES = {
    **{name: name for name in ("sve", "sve2", "sme", "sme2", "i8mm", "bf16")},
    "neon": "asimd",
    "fullfp16": "asimdhp",
    "fp16fml": "asimdfhm",
    "dotprod": "asimddp",
    "rdm": "asimdrdm",
    "lse": "atomics",
}
FEATURES = {"x86_64": X86_FEATURES, "aarch64": ARM_FEATURES}


def architecture() -> str:
    machine = platform.machine().lower()
    return ARCHITECTURE_NAMES.get(machine, machine)


def system() -> str:
    return platform.system().lower()


def missing_features(needed: tuple[str, ...]) -> list[str]:
    """Return those of LLVM's features that this CPU is known to lack."""
    known = FEATURES.get(architecture(), {})
    checked = [name for name in needed if name in known]
    if flags := _linux_flags():
        return [name for name in checked if known[name] not in flags]
    # Elsewhere numpy has asked the CPU, though about fewer extensions.
    detected = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return [name for name in checked if detected.get(known[name].replace("_", "").upper()) is False]


@functools.cache
def _linux_flags() -> frozenset[str]:
    try:
        with Path("/proc/cpuinfo").open(encoding="utf-8", errors="replace") as lines:
            line = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        return frozenset()
    return frozenset(line.partition(":")[2].split())


@functools.cache
def tvm_version() -> str:
    try:
        return metadata.version("apache-tvm")
    except metadata.PackageNotFoundError:
        return str(importlib.import_module("tvm").__version__)


def usable_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def most_threads() -> int:
    """How many threads can run at once, given this process's affinity and its container's quota."""
    cores = len(usable_cpus())
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text(encoding="ascii").split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return cores
