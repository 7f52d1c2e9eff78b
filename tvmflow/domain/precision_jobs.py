"""Jobs that find out what lower precision costs."""

from dataclasses import dataclass
from pathlib import Path

from tvmflow.domain.environment import Environment
from tvmflow.domain.jobs import Job, Lane, Result
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import Compiled
from tvmflow.domain.precision import Lower, Mix

Option = tuple[str, Lower]
"""A task in one precision."""


@dataclass(frozen=True, kw_only=True)
class OnSamples(Job[Result]):
    lane = Lane.MODEL
    timeout: float = 3600
    model: ModelFiles
    samples: tuple[Path, ...]
    environment: Environment
    measure: str | None = None
    """`FILE.py:FUNCTION` of the user's own measure of error."""


@dataclass(frozen=True, kw_only=True)
class ObserveRanges(OnSamples[dict[tuple[str, int], tuple[list[float], list[float]]]]):
    """Find the least and the greatest finite value in each channel of some of the exact model's tensors."""

    tensors: tuple[tuple[str, int], ...]
    """Each with the axis of its channels."""


@dataclass(frozen=True, kw_only=True)
class SimulateError(OnSamples[float]):
    """Compare the prepared model with its source, both in ONNX Runtime."""


@dataclass(frozen=True, kw_only=True)
class MeasureError(OnSamples[float]):
    """Compare a compiled model with its source."""

    compiled: Compiled


@dataclass(frozen=True)
class Tried:
    harms: dict[str, dict[Lower, float]]
    mixes: tuple[Mix, ...]


@dataclass(frozen=True, kw_only=True)
class TryMixes(OnSamples[Tried]):
    """Look for the mix that gains most while its error stays within `target`."""

    switchable: Path
    """The exact model, with one more input for each option, in the order of `gains`, that turns it on."""
    gains: dict[Option, float]
    harms: dict[str, dict[Lower, float]]
    """The error of each option alone, where it is known already."""
    target: float
