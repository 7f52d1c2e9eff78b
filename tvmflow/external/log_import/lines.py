"""A file's lines, however it was saved or captured."""

import json
import re
from pathlib import Path

from tvmflow.errors import InputError

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|\ufeff|\x1a|\x00")
_TYPOGRAPHY = str.maketrans("\xa0\u2018\u2019\u201c\u201d", " ''\"\"")
"""A page or a mail that a log was pasted from has no-break spaces and curly quotes."""


def read_lines(path: Path) -> list[str]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}.") from None
    text = _TERMINAL_CODES.sub("", content.decode(json.detect_encoding(content), errors="replace"))
    return [line for line in re.split(r"[\r\n]+", text.translate(_TYPOGRAPHY)) if line.strip()]
