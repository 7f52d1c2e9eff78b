"""Gives freed memory back to the system."""

import ctypes
import sys


def release_freed_memory() -> None:
    """glibc keeps the tens of megabytes that writing a report frees, so a long run would grow in steps."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
