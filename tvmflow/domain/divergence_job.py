"""The job that tells a model that TVM imports wrongly from one that was lowered or scheduled wrongly."""

from dataclasses import dataclass

from tvmflow.domain.environment import Environment
from tvmflow.domain.jobs import Job, Lane
from tvmflow.domain.model import ModelFiles


@dataclass(frozen=True)
class Divergence:
    node: str
    operator: str
    problem: str

    def __str__(self) -> str:
        return f"{self.node!r} ({self.operator}): {self.problem}"


@dataclass(frozen=True, kw_only=True)
class FindDivergence(Job[Divergence | None]):
    """Find the first node whose value, imported and built with no schedule, differs from ONNX Runtime's.

    None when they all agree, so that the import isn't to blame, or when the model isn't ONNX.
    """

    lane = Lane.MODEL
    timeout: float = 1800
    model: ModelFiles
    environment: Environment
