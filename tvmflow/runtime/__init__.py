"""Load and call a compiled model.

Each logged model carries a copy of this package under another name. So it needs only TVM and numpy,
imports its own modules relatively, and knows nothing of the rest of tvmflow.
"""

from .errors import CallError, IncompatibleModelError
from .manifest import Manifest, Tensor
from .model import CompiledModel, load
from .pyfunc import _load_pyfunc

__all__ = [
    "CallError",
    "CompiledModel",
    "IncompatibleModelError",
    "Manifest",
    "Tensor",
    "_load_pyfunc",
    "load",
]
