"""The parts of a model that run in ONNX Runtime. Only a model that has some needs that package."""

import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import CallError, IncompatibleModelError

Part = Callable[..., list[Any]]
"""Takes and gives ONNX Runtime's values: arrays, and lists for sequences."""


def open_session(model: Path | bytes, threads: int, optimise: bool = True) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        onnxruntime = importlib.import_module("onnxruntime")
    except ImportError as error:
        raise IncompatibleModelError(
            "A part of this model runs in ONNX Runtime, which isn't installed. Run: pip install onnxruntime"
        ) from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Its threads would go on spinning on the cores of the next step's kernels.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI, its quick products of bytes saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no base class of their own.
        raise IncompatibleModelError(
            f"ONNX Runtime {onnxruntime.__version__} can't load it: {error}"
        ) from error


def open_part(model: Path | bytes, threads: int, optimise: bool = True) -> Part:
    session = open_session(model, threads, optimise)
    names = [value.name for value in session.get_inputs()]

    def run(*values: Any) -> list[Any]:
        try:
            return list(session.run(None, dict(zip(names, values, strict=True))))
        except Exception as error:
            raise CallError(f"ONNX Runtime refused the values: {' '.join(str(error).split())}") from None

    return run


def as_array(value: Any) -> NDArray[Any]:
    """A sequence, such as a classifier's dict for each row, becomes a vector of objects."""
    return np.fromiter(value, object, len(value)) if isinstance(value, list) else np.asarray(value)
