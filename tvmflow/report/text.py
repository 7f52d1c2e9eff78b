"""Figures and users' text, written the same way wherever they appear."""

import hashlib
import json
import re
from dataclasses import dataclass

from tvmflow.config.secrets import redact

MISSING = "n/a"
_MARKDOWN_SYNTAX = r"[&<>\\`*\[\]|#~$@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])"


@dataclass(frozen=True)
class TextTable:
    header: list[str]
    rows: list[list[str]]


def number(value: float | None) -> str:
    """Three significant digits, or all whole digits, and never an exponent for everyday sizes."""
    if value is None or value != value:
        return MISSING
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value else "0"


def milliseconds(value: float | None) -> str:
    return MISSING if value is None or value != value else f"{number(value)} ms"


def ratio(value: float | None) -> str:
    return MISSING if value is None else f"{value:.2f}x"


def percent(fraction: float | None, signed: bool = False) -> str:
    if fraction is None or fraction != fraction:
        return MISSING
    return f"{fraction:+.1%}" if signed else f"{fraction:.1%}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def size(amount: int) -> str:
    unit, bytes_each = ("GB", 1e9) if amount >= 1e9 else ("MB", 1e6) if amount >= 1e6 else ("kB", 1e3)
    return f"{number(amount / bytes_each)} {unit}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def setting(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or value == {} or value == []:
        return "none"
    return redact(value if isinstance(value, str) else json.dumps(value))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def markdown(text: str) -> str:
    """Keep a text literal inside one line, or one table cell, of Markdown."""
    line = " ".join(redact(text).split())
    return re.sub(_MARKDOWN_SYNTAX, lambda special: f"&#{ord(special[0])};", line)


def safe_name(text: str, limit: int = 200) -> str:
    """Return a name that is valid as a file name and a metric key, and differs for texts that differ."""
    name = re.sub(r"[^A-Za-z0-9_.-]|^\.|\.$|\.(?=\.)", "_", text)
    if name == text and 0 < len(name) <= limit:
        return name
    return f"{name[: limit - 9]}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"
