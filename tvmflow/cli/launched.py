"""What differs when `mlflow run` starts the program."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from tvmflow.errors import InputError

RUN_VARIABLE = "MLFLOW_RUN_ID"


def parameters(arguments: Sequence[str]) -> dict[str, object]:
    """Read `-P key=value` parameters, which arrive as `--key value`, switches included."""
    keys, texts = arguments[::2], arguments[1::2]
    if len(keys) != len(texts) or not all(key.startswith("--") for key in keys):
        raise InputError("This command is for `mlflow run`. Use `tvmflow tune`.")
    return {key.removeprefix("--"): text for key, text in zip(keys, texts, strict=True)}


def callers_folder() -> Path:
    """Return where `mlflow run` was typed. It starts the program in the project's folder, through a shell."""
    with suppress(psutil.Error):
        for process in psutil.Process().parents():
            if process.environ().get(RUN_VARIABLE) != os.environ.get(RUN_VARIABLE):
                return Path(process.cwd())
    return Path.cwd()
