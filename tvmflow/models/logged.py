"""The `models:/` or `runs:/` address of an ONNX or a PyTorch model in MLflow, or its folder."""

import json
import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from textwrap import shorten
from typing import Any

from pydantic import BaseModel, ValidationError

from tvmflow.config.model_address import (
    LoggedModel,
    ModelOfRun,
    RegisteredModel,
    has_scheme,
    parse_model_address,
)
from tvmflow.config.secrets import redact_error
from tvmflow.config.settings import Settings
from tvmflow.config.values import meant
from tvmflow.config.yaml_file import parse_yaml
from tvmflow.domain.build_plan import Convention
from tvmflow.errors import InputError, MachineError
from tvmflow.models import pytorch
from tvmflow.models.onnx_file import Found, read_onnx

NOT_FOUND = {"RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE", "NOT_FOUND", "BAD_REQUEST"}


class _Description(BaseModel):
    """What is read of an `MLmodel` file. MLflow's own reader would expand any number of YAML aliases."""

    flavors: dict[str, dict[str, Any]] = {}
    run_id: str | None = None
    signature: dict[str, str | None] | None = None
    metadata: dict[str, Any] | None = None


def from_mlflow(settings: Settings) -> Found:
    address = settings.model
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # By default, a dead server takes minutes.
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    name, run_id = _name_and_run(address)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = _download(address, folder) if has_scheme(address) else Path(address).expanduser()
        if path.is_file():
            return Found(read_onnx(path), path.stem, address, run_id)
        if not (path / "MLmodel").is_file():
            raise InputError(f"{address} holds no MLflow model. Log one with mlflow.onnx.log_model.")
        logged = _describe(path / "MLmodel", address)
        if "onnx" in logged.flavors:
            found = Found(read_onnx(path / str(logged.flavors["onnx"].get("data"))), name, address)
        elif "pytorch" in logged.flavors:
            found = pytorch.from_logged(path, settings, may_unpickle=has_scheme(address))
        else:
            fix = "Tune the model that it was built from" if "tvm" in logged.flavors else "Export it to ONNX"
            raise InputError(
                f"{address} is no ONNX or PyTorch model: its flavors are {', '.join(logged.flavors)}. {fix}."
            )
    if settings.signature == "source" and (logged.signature or {}).get("params"):
        raise InputError(f"The signature of {address} has params, which a compiled model can't take.")
    # Under the trained model's own name, the compiled one would take over its versions and its aliases.
    return replace(
        found,
        name=f"{name}-tvm",
        source=address,
        training_run_id=logged.run_id or run_id,
        convention=Convention(
            flavor="onnx" if "onnx" in logged.flavors else "pytorch", signature=logged.signature
        ),
        metadata=json.loads(json.dumps(meant(logged.metadata or {}), default=str)),
    )


def _name_and_run(address: str) -> tuple[str, str | None]:
    if not has_scheme(address):
        return Path(address).name, None
    match parse_model_address(address):
        case ModelOfRun(run_id, path):
            return (path or run_id).rpartition("/")[2], run_id
        case RegisteredModel(name) | LoggedModel(name):
            return name, None
    return "model", None  # MLflow takes more forms, such as those that name a Databricks profile.


def _describe(file: Path, address: str) -> _Description:
    name = f"The MLmodel file of {address}"
    try:
        return _Description.model_validate(parse_yaml(file.read_bytes(), name))
    except ValidationError:
        raise InputError(f"{name} is damaged. Log the model again with mlflow.onnx.log_model.") from None


def _download(address: str, folder: str) -> Path:
    from mlflow.artifacts import download_artifacts

    try:
        return Path(download_artifacts(address, dst_path=folder))
    except Exception as error:
        text = str(error)
        is_absent = getattr(error, "error_code", None) in NOT_FOUND or re.search(
            "No such (file|artifact)|path is correct|Not a proper|not found", text
        )
        if is_absent and "API request to" not in text:
            raise InputError(
                f"The store has no model at {address}. Addresses look like models:/NAME/3, "
                "models:/NAME@ALIAS and runs:/RUN_ID/NAME; check this one, and MLFLOW_TRACKING_URI."
            ) from error
        raise MachineError(
            f"Can't download {address}: {shorten(redact_error(text), 400)} "
            "Check that the MLflow store is up, and that you may read it."
        ) from None  # Its text may hold the store's password.
