"""What this machine offers, found without running any generated code."""

import contextlib
import ctypes
import functools
import importlib
import math
import os
import platform
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from . import cpu_features

CPUINFO = "/proc/cpuinfo"
PROCESS = Path("/proc/self")
QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
"""Where cgroup v2 and v1 keep a group's CPU time and the period that it is for."""

ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA = 158, 0x1023, 18
"""Linux's numbers on x86-64."""

ARCHITECTURE_NAMES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}


def architecture(name: str | None = None) -> str:
    """Return the usual spelling of an architecture's name. By default that is this machine's."""
    name = (name or platform.machine()).lower()
    return ARCHITECTURE_NAMES.get(name, name)


def system() -> str:
    return platform.system().lower()


def missing_features(needed: tuple[str, ...]) -> list[str]:
    """Return those of LLVM's features that this CPU can't be shown to have."""
    flags = _linux_flags()
    # An emulator shows its host's flags, and numpy has asked the CPU itself.
    detected = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    known = cpu_features.LINUX_FLAGS.get(architecture(), {})
    if any(flag in flags and detected.get(flag.replace("_", "").upper()) is False for flag in known.values()):
        flags = frozenset()
    return cpu_features.lacking(needed, architecture(), flags, _llvm_features)


def ask_for_tiles() -> bool:
    """Ask for the registers of Intel's matrix unit, for all of this process's threads."""
    if (architecture(), system()) != ("x86_64", "linux"):
        return False
    return bool(
        ctypes.CDLL(None).syscall(*map(ctypes.c_long, (ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA))) == 0
    )


@functools.cache
def _llvm_features() -> frozenset[str]:
    """What the CPU says of itself, and beyond that what its model has. Empty where TVM has no LLVM."""
    tvm = importlib.import_module("tvm")
    ask = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures", allow_missing=True)
    if ask is None:
        return frozenset()
    codegen = tvm.target.codegen
    model = {
        "kind": "llvm",
        "mtriple": codegen.llvm_get_system_triple(),
        "mcpu": codegen.llvm_get_system_cpu(),
    }
    features = dict.fromkeys(map(str, codegen.llvm_get_cpu_features(tvm.target.Target(model))), True)
    features |= {str(name): bool(present.value) for name, present in ask().items()}
    return frozenset(name for name, present in features.items() if present)


@functools.cache
def _linux_flags() -> frozenset[str]:
    try:
        with Path(CPUINFO).open(encoding="utf-8", errors="replace") as lines:
            # The first processor's flags are enough, and Linux is slow to describe many.
            return next(filter(None, map(cpu_features.flags_in, lines)), frozenset())
    except OSError:
        return frozenset()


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
    return min(cores, _cpu_quota() or cores)


def _cpu_quota() -> int | None:
    """The smallest quota of this process's control groups and of those above them, in whole cores."""
    try:
        folders = list(_cpu_groups())
    except (OSError, ValueError):
        return None
    return min(filter(None, map(_quota_of, folders)), default=None)


def _cpu_groups() -> Iterator[Path]:
    own: dict[str, str] = {}
    for line in os.fsdecode((PROCESS / "cgroup").read_bytes()).splitlines():
        _, controllers, group = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), group)  # cgroup v2 names no controller.
    for line in os.fsdecode((PROCESS / "mountinfo").read_bytes()).split("\n"):
        mount, _, system = line.partition(" - ")
        is_v1 = system.startswith("cgroup ") and "cpu" in system.split()[-1].split(",")
        if is_v1 or system.startswith("cgroup2 "):
            root, top = map(_unescaped, mount.split()[3:5])
            # A container's mount starts at its own group, whether or not it sees the host's name for that.
            path = Path(own.get("cpu" if is_v1 else "", root))
            inner = path.relative_to(root) if path.is_relative_to(root) else Path()
            yield from (top / each for each in (inner, *inner.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)


def _quota_of(group: Path) -> int | None:
    for files in QUOTA_FILES:
        # Without a quota, v2 says "max" and v1 says -1.
        with contextlib.suppress(OSError, ValueError):
            quota, period = (int(word) for file in files for word in (group / file).read_bytes().split())
            return math.ceil(quota / period) if quota > 0 else None
    return None
