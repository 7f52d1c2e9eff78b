"""From a name, a path or an address to a checked and repaired model with sample inputs."""

from tvmflow.models.loading import accuracy_of, is_repaired_copy, load, prepare_again, reopen
from tvmflow.models.python_file import module_hash
from tvmflow.models.saved import LoadedModel, derived_files, is_current, saved_files

__all__ = [
    "LoadedModel",
    "accuracy_of",
    "derived_files",
    "is_current",
    "is_repaired_copy",
    "load",
    "module_hash",
    "prepare_again",
    "reopen",
    "saved_files",
]
