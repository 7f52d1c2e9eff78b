"""From a name, a path or an address to a checked and repaired model with sample inputs."""

from tvmflow.models.loading import load
from tvmflow.models.saved import LoadedModel, saved_files

__all__ = ["LoadedModel", "load", "saved_files"]
