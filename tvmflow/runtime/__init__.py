"""Load and call a compiled model: `load` turns a folder into a `CompiledModel`.

The folder's `manifest` holds a `program`, which is a list of entries and their steps, and the `needs` that a
machine must meet. `format1` converts what the first release stored. Loading has `guard` check the machine
and the files, and `self_check` test a model that was never verified.

In a call, `arguments` and `sizes` choose the entries. The `interpreter` runs their steps: on TVM's virtual
machine with the model's `weights`, or as `parts` in ONNX Runtime. `pyfunc` is what MLflow calls, in our way
or by one of its `conventions`.

Each logged model carries a copy of this package under another name. So it needs only TVM and numpy,
imports its own modules relatively, and knows nothing of the rest of tvmflow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import CallError, IncompatibleModelError

if TYPE_CHECKING:
    from .manifest import Manifest
    from .model import CompiledModel, load
    from .program import Tensor
    from .pyfunc import _load_pyfunc

_MODULES = {
    "CompiledModel": "model",
    "Manifest": "manifest",
    "Tensor": "program",
    "_load_pyfunc": "pyfunc",
    "load": "model",
}

__all__ = [
    "CallError",
    "CompiledModel",
    "IncompatibleModelError",
    "Manifest",
    "Tensor",
    "_load_pyfunc",
    "load",
]


def __getattr__(name: str) -> Any:
    """Import on first use, since `tvmflow --help` imports `program` and must not wait for numpy."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
