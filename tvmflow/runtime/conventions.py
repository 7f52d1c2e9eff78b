"""`--signature source`: what the `predict` of MLflow's own flavors takes and gives. MLflow brings pandas."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .errors import CallError
from .model import CompiledModel


def as_onnx(model: CompiledModel, given: Any) -> Any:
    """A frame is the one input, or has a column for each. Its answer has a column for each output."""
    pandas, names = importlib.import_module("pandas"), [spec.name for spec in model.inputs]
    if not isinstance(given, pandas.DataFrame):
        named = given if isinstance(given, Mapping) or len(names) != 1 else {names[0]: given}
        outputs = model(_narrowed(model, named))
        return {name: y.tolist() if _is_sequence(y) else y for name, y in outputs.items()}
    columns = {name: given[name].to_numpy() for name in names if name in given}
    outputs = model(_narrowed(model, {names[0]: given.to_numpy()} if len(names) == 1 else columns))
    return pandas.DataFrame({name: y.reshape(-1) for name, y in outputs.items()})


def as_pytorch(model: CompiledModel, given: Any) -> Any:
    """An array gives an array, and a frame gives a frame with the same index."""
    pandas, name = importlib.import_module("pandas"), model.inputs[0].name
    is_frame = isinstance(given, pandas.DataFrame)
    if not (is_frame or issubclass(type(given), np.ndarray)):
        raise CallError(f"Pass a data frame or an array, as to its source, not a {type(given).__name__}.")
    (result,) = model(_narrowed(model, {name: given.to_numpy(np.float32) if is_frame else given})).values()
    return pandas.DataFrame(result, index=given.index) if is_frame else result


def _narrowed(model: CompiledModel, named: Any) -> Any:
    """A frame's numbers and a request's have 64 bits."""
    if not isinstance(named, Mapping):
        return named
    singles = {spec.name for spec in model.inputs if spec.dtype == "float32"}
    return {
        name: x.astype(np.float32) if name in singles and getattr(x, "dtype", None) == np.float64 else x
        for name, x in named.items()
    }


def _is_sequence(output: Any) -> bool:
    return bool(output.dtype == object and output.size and not isinstance(output.flat[0], str))


BY_FLAVOR: dict[str, Callable[[CompiledModel, Any], Any]] = {"onnx": as_onnx, "pytorch": as_pytorch}
