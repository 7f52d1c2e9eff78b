"""`FILE.py:NAME`, the address of something that a user's Python file defines."""

import re
from typing import NamedTuple

_ADDRESS = re.compile(r"(?P<file>.+\.py)(?::(?P<name>[^/\\]*))?", re.DOTALL)


class PythonAddress(NamedTuple):
    file: str
    name: str
    """Empty where only the file was given."""


def python_address(text: str) -> PythonAddress | None:
    """Return None for anything but a Python file. Its path may hold colons, as after a drive letter."""
    found = _ADDRESS.fullmatch(text)
    return PythonAddress(found["file"], found["name"] or "") if found else None
