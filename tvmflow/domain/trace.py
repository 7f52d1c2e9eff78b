"""What a trace from a store may hold. Others can write there, and a trace can carry code into a library."""

import json
import re
from collections.abc import Iterator
from typing import Any

LOOP_PRAGMAS = re.compile(r"pragma_(auto_unroll_max_step|unroll(_explicit)?|vectorize|loop_partition_hint)")
"""Others, such as `pragma_import_llvm`, bring in code or name a file of it."""
WORD = re.compile(r'"?[\w.-]*"?', re.ASCII)
"""Names end up in generated source, where anything else could be code."""
ARITHMETIC = re.compile(
    r"None|bool|int|float|ffi\.(Array|String)|ir\.(PrimType|Var|IntImm|FloatImm)|tirx\.IndexMap|prim\.\w+"
)
"""The nodes that an index map needs. A call is none of them."""


def why_no_schedule(trace: str) -> str | None:
    """Name the first part of a trace that does more than arrange loops and buffers, if any does."""
    try:
        for kind, inputs, attributes, _ in json.loads(trace)[0]:
            if problem := next(_problems(kind, inputs, attributes), None):
                return problem
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return "its trace can't be read"
    return None


def _problems(kind: str, inputs: list[Any], attributes: list[Any]) -> Iterator[str]:
    if kind == "GetSBlock":  # It only looks a name up.
        return
    subject = (
        f"its annotation {attributes[0]!r:.80}" if kind == "Annotate" else f"its instruction {kind!r:.80}"
    )
    is_pragma = kind == "Annotate" and attributes[0].startswith("pragma_")
    if (is_pragma and not LOOP_PRAGMAS.fullmatch(attributes[0])) or not _is_plain([inputs, attributes]):
        yield f"{subject} can bring in code"
    if kind.startswith("Unsafe"):
        yield f"{subject} gets round TVM's checks of memory accesses"


def _is_plain(value: Any) -> bool:
    if isinstance(value, str) and value.startswith("{"):
        value = json.loads(value)
    if isinstance(value, dict):  # An object of TVM's, as `save_json` writes it.
        nodes = value["nodes"]
        names = [node["data"] for node in nodes if node["type"] == "ffi.String"]
        return all(ARITHMETIC.fullmatch(node["type"]) for node in nodes) and all(map(WORD.fullmatch, names))
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return not isinstance(value, str) or bool(WORD.fullmatch(value))
