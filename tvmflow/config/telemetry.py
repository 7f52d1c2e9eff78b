"""The switches that stop tvmflow's dependencies from reporting usage."""

import os

TELEMETRY_OFF = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


def turn_telemetry_off() -> None:
    """Call before those libraries are imported. A choice that the user has made stands."""
    for name, value in TELEMETRY_OFF.items():
        os.environ.setdefault(name, value)
