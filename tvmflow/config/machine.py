"""What a machine has to offer."""

import contextlib
import platform
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

from tvmflow.runtime import host

CAPACITY = "/sys/devices/system/cpu/cpu{}/cpu_capacity"
"""Linux's estimate of a core's speed, where a machine's cores differ."""
LEAST_CAPACITY = 0.6
"""Of the fastest core's. A call would wait for the last piece of work that a slower one took."""

Read = Callable[[str], str]
"""Returns a file of a machine, or nothing if it has no such file."""


def usable_cores() -> int:
    """Count the physical cores that this process may use, within its container's quota."""
    return cores_to_use(host.most_threads(), psutil.cpu_count(logical=False))


def cores_to_use(allowed: int, physical: int | None) -> int:
    """`allowed` counts the processors that a process may use, and `physical` the machine's cores."""
    # A small virtual machine shows its two processors as one core's threads, and both are worth using.
    return min(allowed, max(physical or allowed, 2))


def default_threads() -> int:
    """Count the usable cores, without those that are much slower than the others."""
    return min(usable_cores(), max(len(host.usable_cpus()) - slow_cores_here(), 1))


def slow_cores_here() -> int:
    if platform.system() == "Darwin":  # Level 1 holds the efficiency cores of Apple silicon.
        return int(sysctl("hw.perflevel1.physicalcpu") or 0)
    return slow_cores(host.usable_cpus(), read_here)


def slow_cores(cpus: Iterable[int], read: Read) -> int:
    capacities = [int(text) for cpu in cpus if (text := read(CAPACITY.format(cpu)).strip()).isdecimal()]
    return sum(capacity < LEAST_CAPACITY * max(capacities) for capacity in capacities)


def read_here(path: str) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text(encoding="utf-8", errors="replace")
    return ""


def sysctl(name: str) -> str:
    """Return one of macOS's facts, or nothing if it has no such fact."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(["sysctl", "-n", name], stderr=subprocess.DEVNULL, text=True).strip()
    return ""
