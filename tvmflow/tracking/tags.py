"""A run's tags and params. Later runs search by these names, so they are a stored format."""

from collections.abc import Mapping
from typing import Any

from tvmflow.journal.state import RunState
from tvmflow.report import description, verdict
from tvmflow.report.text import setting, shorten

FORMAT_VERSION = "1"
MAX_LENGTH = description.MAX_LENGTH
MAX_PARAM_LENGTH = 6000

PARENT = "mlflow.parentRunId"
SOURCE = "mlflow.source.name"
RUN_NAME = "mlflow.runName"
DESCRIPTION = "mlflow.note.content"
TABLES = "mlflow.loggedArtifacts"

FORMAT = "tvmflow.format"
"""Marks the runs that have a journal."""
JOURNAL_ENTRIES = "tvmflow.journal_entries"
"""How much of the journal the store holds."""
ENDING = "tvmflow.ending"
"""The real ending: `mlflow run` overwrites the status of an interrupted run."""
SETTINGS = "tvmflow.settings"
"""Lets a run be resumed that was killed before its journal began."""
MODEL = "tvmflow.model"
MODEL_URI = "tvmflow.model_uri"
FUNCTION = "tvmflow.function"
"""Of a Python source, with its arguments."""
TARGET = "tvmflow.target_name"
DEVICE, THREADS = "tvmflow.device", "tvmflow.threads"
VERSION = "tvmflow.version"
"""Each library's name follows it."""
VERIFIED = "tvmflow.verified"
TUNED_BY = "tvmflow.source"
"""Marks the runs that TVM's own tuners made: `autolog`, or the kind of file that was imported."""
RETRY = "tvmflow.retry"
SWEEP = "tvmflow.sweep"
REUSE_KIND = "tvmflow.reuse.target_kind"
REUSE_ENVIRONMENT = "tvmflow.reuse.environment"
REUSE_GRAPH = "tvmflow.reuse.graph"
REUSE_REMEDIES = "tvmflow.reuse.remedies"


def as_params(settings: Mapping[str, Any]) -> dict[str, str]:
    """Each argument is a param of its own, so that MLflow can sort and plot by it."""
    params = {**settings, **{f"arg.{name}": value for name, value in (settings.get("arg") or {}).items()}}
    return {name: shorten(setting(value), MAX_PARAM_LENGTH) for name, value in params.items()}


def run_tags(state: RunState) -> dict[str, str]:
    values: dict[str, Any] = {
        FORMAT: FORMAT_VERSION,
        ENDING: verdict.ending(state),
        DESCRIPTION: description.describe(state),
    }
    values[VERIFIED] = bool(state.verification and state.verification.verifies)
    if start := state.start:
        values[MODEL] = start.model.name
        values[FUNCTION] = start.model.call
        values["tvmflow.model_sha256"] = start.model.sha256
        values["tvmflow.weights"] = start.model.weights
        values["tvmflow.training_run_id"] = start.model.training_run_id
        values["tvmflow.hub_commit"] = start.model.hub_commit
        values |= {f"{VERSION}.{library}": version for library, version in start.versions.items()}
        if environment := start.environment:
            values[TARGET] = environment.target_name
            values["tvmflow.target"] = environment.target
            values[DEVICE], values[THREADS] = environment.device, environment.threads
            values |= {f"tvmflow.gpu.{name}": value for name, value in environment.gpu_state}
    if state.verification:
        values["tvmflow.reference"] = state.verification.reference
    if state.registration:
        values[MODEL_URI] = state.registration.model_uri
    for number, resume in enumerate(state.resumes, start=1):
        values |= {
            f"tvmflow.resume.{number}.{name}": setting(value) for name, value in resume.changes.items()
        }
    return {key: shorten(setting(value), MAX_LENGTH) for key, value in values.items() if value is not None}
