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
    """Whether its pool can tell: it can be reaped or, if a template forked it, has been."""
    try:
        process = psutil.Process(pid)
        is_fork = "fork_on_request" in " ".join(psutil.Process(process.ppid()).cmdline())
        return has_ended(pid) and process.num_threads() == 1 and not is_fork
    except psutil.NoSuchProcess:
        return True
