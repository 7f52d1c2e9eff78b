"""Gives freed memory back to the system."""

import ctypes
import sys


def release_freed_memory() -> None:
    """glibc keeps what is freed amid memory in use, so a process that lives long would grow in steps."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
