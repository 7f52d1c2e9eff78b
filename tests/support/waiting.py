import time

import psutil


def wait_until(condition, seconds=120):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still waiting after {seconds} s."
        time.sleep(0.01)
    return value


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_known_dead(pid):
    """Whether its parent has reaped it, or is this process and could."""
    try:
        process = psutil.Process(pid)
        return has_ended(pid) and process.num_threads() == 1 and process.ppid() == psutil.Process().pid
    except psutil.NoSuchProcess:
        return True
