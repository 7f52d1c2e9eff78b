"""Any model that a user gives, as an unscheduled Relax module."""

from tvmflow.domain.model import ModelFiles
from tvmflow.native.graph.importer import Imported, import_onnx
from tvmflow.native.graph.python_source import import_python


def import_model(files: ModelFiles) -> Imported:
    """Return the model with its weights bound, as a `main` that takes the inputs in order."""
    return import_onnx(files) if files.function is None else import_python(files.prepared, files.function)
