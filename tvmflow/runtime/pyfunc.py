"""What MLflow's `python_function` flavor asks of a loader."""

from pathlib import Path
from typing import Any

import numpy as np

from . import conventions, pickling
from .errors import CallError
from .model import CompiledModel, load


class PyfuncModel:
    def __init__(self, model: CompiledModel) -> None:
        self._model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        manifest = self._model.manifest
        if manifest.constant_inputs:
            model_input = _with_json_numbers(model_input)
        try:
            if manifest.convention:
                return conventions.BY_FLAVOR[manifest.convention](self._model, model_input)
            return self._model(model_input)
        except CallError as error:
            raise _for_mlflow(error) from None

    def get_raw_model(self) -> CompiledModel:
        return self._model

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.call_of(PyfuncModel, self._model)


def _for_mlflow(error: CallError) -> CallError:
    """MLflow's server tells its client the message of no exception but its own."""
    from mlflow.exceptions import BAD_REQUEST, MlflowException

    members = {"__reduce__": lambda _: error.__reduce__()}
    both: CallError = type(CallError.__name__, (MlflowException, CallError), members)(str(error), BAD_REQUEST)
    return both


def _with_json_numbers(given: Any) -> Any:
    """Such a model has no input schema, so MLflow's server reads each number of a request as 64 bits."""
    if isinstance(given, dict):
        return {name: _with_json_numbers(value) for name, value in given.items()}
    is_from_json = isinstance(given, np.ndarray) and given.dtype.name in ("float64", "int64") and given.size
    return given.tolist() if is_from_json else given


def _load_pyfunc(data_path: str, model_config: dict[str, Any] | None = None) -> PyfuncModel:
    threads = (model_config or {}).get("threads")
    return PyfuncModel(load(data_path, threads=threads, address=_address(Path(data_path).parent)))


def _address(root: Path) -> str:
    import yaml  # MLflow, the only caller, brings it.

    try:
        model_id = yaml.safe_load((root / "MLmodel").read_bytes()).get("model_id")
    except (OSError, AttributeError, yaml.YAMLError):
        model_id = None
    return f"models:/{model_id}" if model_id else str(root)
