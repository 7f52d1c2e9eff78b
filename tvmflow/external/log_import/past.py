"""Past tuning work, as far as its files tell of it."""

import hashlib
import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from tvmflow.domain.failure import FailureKind, Step
from tvmflow.domain.task import Decisions, Workload

Source = Literal["work folder", "console log", "AutoTVM log", "auto_scheduler log", "pasted error"]


@dataclass(frozen=True)
class PastTrial:
    seconds: float | None = None
    error: str | None = None
    """Set when it failed."""
    step: Step | None = None
    kind: FailureKind | None = None
    """Set where the file gives a code in place of the error's text."""
    decisions: Decisions = field(default_factory=dict)
    trace: str | None = None
    listing: str | None = None
    time: float | None = None
    """When it ended, in seconds since the Unix epoch."""


@dataclass
class PastTask:
    name: str | None
    """The tuner's own name for it."""
    shapes: tuple[tuple[int, ...], ...] = ()
    identity: str | None = None
    """Tells it from other tasks of the same name and shapes."""
    calls: int | None = None
    flop: int | None = None
    trials: list[PastTrial] = field(default_factory=list)
    counted: int = 0
    """Further trials, of which only the number is known."""
    rejections: dict[str, int] = field(default_factory=dict)
    """How many samples each postprocessor refused."""
    picked: bool | None = None
    """Whether the task scheduler ever picked it. None where the log doesn't show."""
    script: str | None = None
    """The digest of its module's text, as `script_digest` makes it."""
    workload: Workload | None = None
    # The digest that tells whether work was imported before is made of the fields above.
    gflops: float | None = field(default=None, repr=False)
    """Its best speed, where a console gives that."""
    number: int = field(default=0, repr=False)
    """Its place among the tuner's tasks."""
    folder: str = field(default="", repr=False)
    """The subfolder that it was found in."""

    @property
    def best_seconds(self) -> float | None:
        return min((trial.seconds for trial in self.trials if trial.seconds), default=None)

    @property
    def key(self) -> str:
        """For a task whose kernel can't be read: as like the key of one that can as the files allow."""
        name = re.sub(r"[^A-Za-z0-9_]", "_", self.name or "")[:100].strip("_") or "kernel"
        ends = dict.fromkeys(
            "x".join(map(str, shape)) or "scalar" for shape in self.shapes[:1] + self.shapes[-1:]
        )
        digest = [hashlib.sha256(self.identity.encode()).hexdigest()[:6]] if self.identity else []
        return "-".join([name, *ends, *digest])


@dataclass(frozen=True)
class PastError:
    """The error that ended the work."""

    kind: FailureKind
    text: str
    details: str = field(default="", repr=False, compare=False)
    """Its traceback."""


@dataclass
class PastWork:
    source: Source
    tasks: list[PastTask]
    targets: list[str] = field(default_factory=list)
    """One, if the files name it."""
    tvm_version: str | None = None
    stamps: set[tuple[float, float]] = field(default_factory=set)
    """The times at which something ended, each with how long it had taken, where that is known."""
    seconds: float | None = None
    """How long it took, where a console without time stamps says so."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many lines weren't used, by reason."""
    notes: list[str] = field(default_factory=list)
    error: PastError | None = None
    culprit: PastTask | None = None
    """The task that the tuner was busy with when that error came."""
    rank: int | None = None
    """Where the files have several targets: 0 for the commonest."""

    @property
    def digest(self) -> str:
        """Equal for the same work, in any encoding or place."""
        more = [*(task.gflops for task in self.tasks if task.gflops), *filter(None, [self.error])]
        return hashlib.sha256(repr((self.source, self.targets, self.tasks, *more)).encode()).hexdigest()


def mean_seconds(times: Sequence[float]) -> float:
    """Raise ValueError or TypeError for anything but a list of times."""
    seconds = statistics.fmean(times)
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{seconds} is no time")
    return seconds
