"""What this machine has to offer."""

import math
import os
from pathlib import Path

import psutil

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """Count the physical cores that this process may use, within its container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    physical = psutil.cpu_count(logical=False) or allowed
    # A small virtual machine shows its two processors as one core's threads, and both are worth using.
    return max(1, min(allowed, max(physical, 2), _quota() or allowed))


def _quota() -> int | None:
    try:
        runtime, period = CPU_QUOTA.read_text().split()
        return math.ceil(int(runtime) / int(period))
    except (OSError, ValueError):  # No such file, or "max".
        return None
