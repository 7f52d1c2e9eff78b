"""Jobs that run a whole compiled model, each in a fresh process."""

from dataclasses import dataclass
from pathlib import Path

from tvmflow.domain.environment import Environment
from tvmflow.domain.jobs import Job, Lane
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.outcome import Library, Timing, Verification


@dataclass(frozen=True)
class Compiled:
    folder: Path
    library: Library


@dataclass(frozen=True, kw_only=True)
class CheckModel(Job[Verification]):
    """Compare the outputs with ONNX Runtime's or, for a Python source, with the unscheduled build's."""

    lane = Lane.MODEL
    compiled: Compiled
    model: ModelFiles
    environment: Environment
    trail: Path | None = None
    """Gets each kernel's function name just before it runs, so that a crash can be traced to it."""


@dataclass(frozen=True, kw_only=True)
class TimeModel(Job[Timing]):
    lane = Lane.MODEL
    exclusive: bool = True
    compiled: Compiled
    model: ModelFiles
    environment: Environment
    rival: Compiled | None = None
    """The reference to alternate with, in place of ONNX Runtime."""


@dataclass(frozen=True, kw_only=True)
class ProfileModel(Job[dict[str, float]]):
    """Time each task's kernels inside the running model: seconds a call, by task."""

    lane = Lane.MODEL
    exclusive: bool = True
    compiled: Compiled
    model: ModelFiles
    environment: Environment
