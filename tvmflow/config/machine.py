"""What this machine has to offer."""

import psutil

from tvmflow.runtime import host


def usable_cores() -> int:
    """Count the physical cores that this process may use, within its container's quota."""
    allowed = host.most_threads()
    physical = psutil.cpu_count(logical=False) or allowed
    # A small virtual machine shows its two processors as one core's threads, and both are worth using.
    return min(allowed, max(physical, 2))
