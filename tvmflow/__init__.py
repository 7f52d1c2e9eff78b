"""Tune models with Apache TVM; track, verify and register them with MLflow."""

import pkgutil
from typing import TYPE_CHECKING

from tvmflow.config.telemetry import turn_telemetry_off
from tvmflow.errors import InputError, MachineError, TvmflowError

if TYPE_CHECKING:
    from tvmflow.domain.summary import Summary
    from tvmflow.workflows.autolog import autolog
    from tvmflow.workflows.compare import compare
    from tvmflow.workflows.export import export
    from tvmflow.workflows.get_run import Run, get_run
    from tvmflow.workflows.history import history
    from tvmflow.workflows.importing import import_logs
    from tvmflow.workflows.loading import load_model
    from tvmflow.workflows.promote import promote, rollback
    from tvmflow.workflows.rebuild import rebuild
    from tvmflow.workflows.resume import resume
    from tvmflow.workflows.saving import log_model, save_model
    from tvmflow.workflows.sweep import sweep
    from tvmflow.workflows.tune import tune
    from tvmflow.workflows.verify import verify

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "MachineError",
    "Run",
    "Summary",
    "TvmflowError",
    "autolog",
    "compare",
    "export",
    "get_run",
    "history",
    "import_logs",
    "load_model",
    "log_model",
    "promote",
    "rebuild",
    "resume",
    "rollback",
    "save_model",
    "sweep",
    "tune",
    "verify",
]

# Loaded on first use, since TVM and MLflow each take seconds to import.
_MODULES = {
    "Run": "workflows.get_run",
    "Summary": "domain.summary",
    "autolog": "workflows.autolog",
    "compare": "workflows.compare",
    "export": "workflows.export",
    "get_run": "workflows.get_run",
    "history": "workflows.history",
    "import_logs": "workflows.importing",
    "load_model": "workflows.loading",
    "log_model": "workflows.saving",
    "promote": "workflows.promote",
    "rebuild": "workflows.rebuild",
    "resume": "workflows.resume",
    "rollback": "workflows.promote",
    "save_model": "workflows.saving",
    "sweep": "workflows.sweep",
    "tune": "workflows.tune",
    "verify": "workflows.verify",
}

turn_telemetry_off()


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_MODULES[name]}:{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
