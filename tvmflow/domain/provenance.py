"""`provenance.json`: how a stored model was made. A stored format: only add fields with defaults."""

import hashlib
from typing import Literal

from tvmflow.domain.build_plan import BuildPlan
from tvmflow.domain.environment import Environment
from tvmflow.domain.frozen import Frozen
from tvmflow.domain.model import ModelInfo
from tvmflow.domain.outcome import Library, Timing, Verification
from tvmflow.domain.precision import Accuracy

FORMAT_VERSION = 2
"""In format 1, `library` has inputs and outputs in place of entries."""


class Provenance(Frozen):
    format_version: int = FORMAT_VERSION
    name: str
    """What it is registered as, or would be."""
    model: ModelInfo
    environment: Environment
    library: Library
    verification: Verification | None = None
    timing: Timing | None = None
    accuracy: Accuracy | None = None
    """What lower precision cost."""
    source: str | None = None
    """The source model's file in `source/`. None for a model that a user's own script built."""
    function: str | None = None
    """The function to call in a Python source."""
    reference: str | None = None
    """The function of `--reference`, whose file is stored with the source."""
    settings: dict[str, str] = {}
    """The options that decide its kernels, and so which records apply, and its generated samples."""
    plan: BuildPlan | None = None
    """None for a version of the first release, and for a model that a user's own script built."""
    samples: Literal["generated", "given", "unusable"] | None = None
    """What the stored samples are. `unusable` ones are generated, and can't drive the model.

    None for a version of the first release, which stored the arrays of `--data` without saying so.
    """

    @property
    def verified(self) -> bool:
        return self.verification is not None and self.verification.verifies

    @property
    def failed(self) -> bool:
        return self.verification is not None and not self.verification.passed

    @property
    def is_over_budget(self) -> bool:
        return self.accuracy is not None and self.accuracy.exceeds(self.build_plan.max_error)

    @property
    def build_plan(self) -> BuildPlan:
        return self.plan or BuildPlan.first(self.model.inputs, self.settings.get("precision"))

    @property
    def shapes_text(self) -> str:
        return (
            self.build_plan if self.build_plan.inputs else BuildPlan.first(self.library.inputs, None)
        ).shapes_text

    @property
    def precision(self) -> str:
        return self.build_plan.precision if self.build_plan.lowers else "model"

    @property
    def identity(self) -> str:
        """Equal for two builds exactly when they have the same graph, weights, input shapes and precision."""
        digest = self.model.sha256
        if self.library.module_hash is not None:
            digest = hashlib.sha256(f"{digest} {self.library.module_hash}".encode()).hexdigest()
        return f"{digest}-{self.build_plan.arithmetic}".removesuffix("-")
