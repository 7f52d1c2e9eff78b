"""The table of rewrites, by operator."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Final

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.tensor import Tensor, Value


class _Expand(Enum):
    EXPAND = "expand"


EXPAND: Final = _Expand.EXPAND

Rewritten = Tensor | list[Tensor] | list[Value] | _Expand | None
"""The node's results; EXPAND to use ONNX's own definition of it; None to keep it as it is."""
Rewrite = Callable[[Node], Rewritten]

LACKING = "Rewrote {nodes}, which TVM's importer lacks."
FAULTY = "Rewrote {nodes}, which TVM's importer can get wrong."

OPTIONAL_RESULTS = frozenset({"MaxPool", "Dropout", "LayerNormalization"})
"""Operators that are simpler without the results that nothing reads."""


@dataclass(frozen=True)
class Rule:
    apply: Rewrite
    note: str | None
    """For the user. None when the rewrite only spells the same node another way."""


RULES: dict[str, Rule] = {}


def rule(*operators: str, note: str | None = FAULTY) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        RULES.update(dict.fromkeys(operators, Rule(rewrite, note)))
        return rewrite

    return register
