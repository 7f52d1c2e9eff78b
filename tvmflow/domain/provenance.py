"""`provenance.json`: how a stored model was made. A stored format: only add fields with defaults."""

import hashlib

from tvmflow.domain.environment import Environment
from tvmflow.domain.frozen import Frozen
from tvmflow.domain.model import ModelInfo
from tvmflow.domain.outcome import Library, Timing, Verification

FORMAT_VERSION = 1


class Provenance(Frozen):
    format_version: int = FORMAT_VERSION
    name: str
    """What it is registered as, or would be."""
    model: ModelInfo
    environment: Environment
    library: Library
    verification: Verification | None = None
    timing: Timing | None = None
    source: str | None = None
    """The source model's file in `source/`. None for a model that a user's own script built."""
    function: str | None = None
    """The function to call in a Python source."""
    settings: dict[str, str] = {}
    """The options that decide how the source is cut into kernels, and so which records apply."""

    @property
    def verified(self) -> bool:
        return self.verification is not None and self.verification.passed

    @property
    def identity(self) -> str:
        """Equal for two builds exactly when they have the same graph, weights and input shapes."""
        if self.library.module_hash is None:
            return self.model.sha256
        return hashlib.sha256(f"{self.model.sha256} {self.library.module_hash}".encode()).hexdigest()
