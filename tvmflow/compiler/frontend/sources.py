"""Any model that a user gives, as an unscheduled Relax module."""

from collections.abc import Iterator

import onnx

from tvmflow.compiler.frontend.importer import Imported, ImportedEntry, import_entry, import_onnx
from tvmflow.compiler.frontend.returned import import_returned
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import HashModule


def import_model(files: ModelFiles) -> Imported:
    """Return the model with its weights bound, as a `main` that takes the inputs in order."""
    return (
        import_returned(files, files.function) if files.function else import_onnx(onnx.load(files.prepared))
    )


def import_entries(files: ModelFiles) -> Iterator[ImportedEntry]:
    """One at a time, since each has its own copy of the weights."""
    if files.function:
        imported = import_model(files)
        yield ImportedEntry(imported.inputs, imported.outputs, imported.facts, (imported,))
    else:
        yield from map(import_entry, (files.prepared, *files.other_entries))


def hash_module(job: HashModule) -> str | None:
    return import_model(job.model).module_hash
