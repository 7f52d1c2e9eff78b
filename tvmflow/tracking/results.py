"""A run's model as the store has it now. Its journal knows only what became of it at the time."""

import math

from mlflow import MlflowClient
from mlflow.entities import Metric

from tvmflow.config.model_address import logged_model_id
from tvmflow.domain.outcome import Registration
from tvmflow.journal.state import RunState
from tvmflow.tracking.metrics import RESULTS, current_values
from tvmflow.tracking.queries import get_run, if_visible
from tvmflow.tracking.store import reaching_store


def link_metrics(client: MlflowClient, run_id: str, state: RunState) -> None:
    """Show the run's results on its logged model's page."""
    model_id = _model_id(client, run_id, state.registration) if state.registration else None
    if model_id is None or if_visible(client.get_logged_model, model_id) is None:
        return
    linked = []
    for key, value in current_values(state).items():
        # MLflow gives a model's point to the run as well, unless the run has exactly that one.
        history = client.get_metric_history(run_id, key) if key in RESULTS else []
        if points := [
            (one.step, one.timestamp, one.value) for one in history if math.isclose(one.value, value)
        ]:
            step, timestamp, stored = max(points)
            linked.append(Metric(key, stored, timestamp, step, model_id=model_id))
    client.log_batch(run_id, metrics=linked)


def bring_up_to_date(state: RunState) -> None:
    """Correct a state that is about to be shown: its model may be gone, or its aliases may have moved."""
    registration = state.registration
    if registration is None or state.start is None:
        return
    with reaching_store() as client:
        model_id = _model_id(client, state.start.run_id, registration)
        if model_id and registration.name:
            aliases = sorted(client.get_model_version(registration.name, str(registration.version)).aliases)
            if aliases == sorted(registration.aliases):
                return
            held = ", ".join(f"@{alias}" for alias in aliases) or "no alias"
            news = f"Aliases have moved since the run ended. Version {registration.version} holds {held}."
        elif model_id and if_visible(client.get_logged_model, model_id):
            return
        else:
            news = f"{registration.model_uri} has been deleted or renamed since the run ended."
            state.registration = None
    outdated = (registration.alias_note or "").splitlines()
    state.notices = [*(notice for notice in state.notices if notice not in outdated), news]


def stored_address(run_id: str, registration: Registration) -> str | None:
    """Return the address of a run's own model, which outlives its version as a logged model."""
    with reaching_store() as client:
        if registration.name and _model_id(client, run_id, registration):
            return registration.model_uri
        run = get_run(client, run_id)
        outputs = sorted(run.outputs.model_outputs if run and run.outputs else (), key=lambda one: one.step)
        last = logged_model_id(registration.model_uri) or (outputs[-1].model_id if outputs else None)
        return f"models:/{last}" if last and if_visible(client.get_logged_model, last) else None


def _model_id(client: MlflowClient, run_id: str, registration: Registration) -> str | None:
    """None where the version is gone. A name that was deleted and used again gives its numbers out again."""
    address = registration.model_uri
    if registration.name:
        version = if_visible(client.get_model_version, registration.name, str(registration.version))
        if version is None or version.run_id != run_id:
            return None
        address = version.model_id or version.source
    return logged_model_id(address) or address
