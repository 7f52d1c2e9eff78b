"""Work for the processes that hold TVM, and its results. All of it is plain data."""

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import ClassVar, Generic, Literal, TypeVar

from tvmflow.domain.candidate import Candidate, Record
from tvmflow.domain.environment import Environment, Roofline
from tvmflow.domain.model import ModelFiles, TensorSpec
from tvmflow.domain.outcome import Library
from tvmflow.domain.plan import GraphPlan, Plan
from tvmflow.domain.task import Task, Variant, Workload

Result = TypeVar("Result")


class Lane(Enum):
    """Which kind of worker takes a job."""

    KERNEL = "kernel"
    """Any of the warm workers that search and build. They hold no weights."""
    DEVICE = "device"
    """The warm worker that runs kernels."""
    MODEL = "model"
    """A process that serves this one job and ends, so that weights and loaded code go with it."""


@dataclass(frozen=True, kw_only=True)
class Job(Generic[Result]):
    lane: ClassVar[Lane] = Lane.KERNEL
    timeout: float = 600
    """Seconds from when a started worker takes the job up."""
    exclusive: bool = False
    """Nothing else may build or run on this machine meanwhile. Every job that times sets it."""
    waits: bool = False
    """It mostly waits for another machine, so it needn't keep other runs here from timing."""
    affinity: str | None = None
    """Jobs with the same affinity go to the same worker while it lives, to find its caches warm."""


@dataclass(frozen=True, kw_only=True)
class DescribeTarget(Job[Environment]):
    """Resolve what the user typed. Raises InputError for a target that is malformed or can't run here."""

    target: str
    threads: int | None
    """None for all of the device's cores."""
    measure: str


@dataclass(frozen=True)
class Finding:
    """The result of one check of the machine."""

    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    """What was found and, unless all is well, the fix."""


@dataclass(frozen=True, kw_only=True)
class Probe(Job[tuple[Finding, ...]]):
    """Check the versions and the linker; then build, load, run and delete a tiny kernel."""

    environment: Environment
    scratch: Path


@dataclass(frozen=True, kw_only=True)
class MeasureRoofline(Job[Roofline]):
    lane = Lane.DEVICE
    exclusive: bool = True
    environment: Environment


@dataclass(frozen=True)
class Extracted:
    tasks: tuple[Task, ...]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    given: dict[str, Candidate] = field(default_factory=dict)
    """The user's own schedules, by workload hash."""
    declined: str | None = None
    """Why tvmflow's own lowering doesn't take this graph, as a sentence. There are then no tasks."""


@dataclass(frozen=True, kw_only=True)
class ExtractTasks(Job[Extracted]):
    lane = Lane.MODEL
    model: ModelFiles
    graph: GraphPlan
    environment: Environment


@dataclass(frozen=True, kw_only=True)
class SplitWorkload(Job[Variant | None]):
    """Cut a variant's workloads into one kernel for each stage. None when there is nothing to cut."""

    variant: Variant
    environment: Environment


TRACE_REPLAY = "trace replay"
"""Stands for a postprocessor in the count of samples that never became a schedule."""


@dataclass(frozen=True)
class Proposed:
    candidates: tuple[Candidate, ...]
    rejections: dict[str, int] = field(default_factory=dict)
    """How many samples each postprocessor refused. Filled when there is no candidate."""
    hidden_error: str | None = None
    """What lowering a refused sample really raises."""
    refused: Candidate | None = None
    """One refused sample."""


@dataclass(frozen=True, kw_only=True)
class Propose(Job[Proposed]):
    """Ask a MetaSchedule strategy for new candidates."""

    workload: Workload
    plan: Plan
    environment: Environment
    history: tuple[tuple[Candidate, float | None], ...]
    """Every candidate that this plan has proposed so far, with its seconds if it has any."""
    count: int
    seed: int


@dataclass(frozen=True)
class Built:
    library: bytes = field(repr=False)
    trace: str = field(repr=False)
    listing: str = field(repr=False)
    """The trace as Python."""
    fingerprint: str
    """Equal for candidates that give the same code."""
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Build(Job[Built]):
    workload: Workload
    candidate: Candidate | None
    """None builds the unscheduled kernel, which candidates are checked against."""
    plan: Plan
    environment: Environment
    scratch: Path
    trace_only: bool = False
    """Make the schedule and stop, to get the trace of one whose build fails or hangs."""
    serial: bool = False
    """The trace is another device's. Its GPU threads, if it has any, become plain loops."""


CodeForm = Literal["tir", "llvm", "asm", "cuda"]


@dataclass(frozen=True, kw_only=True)
class ShowCode(Job[str]):
    """Give the text of a scheduled kernel. Nothing is linked or run, so any target will do."""

    workload: Workload
    trace: str
    environment: Environment
    form: CodeForm


@dataclass(frozen=True)
class Kernel:
    workload: Workload
    library: bytes = field(repr=False)


@dataclass(frozen=True)
class Measured:
    seconds: float | None
    """None when the output was wrong."""
    mismatch: str | None = None
    best_seconds: float | None = None
    """The best schedule's time in the same rounds."""
    wins: bool = False
    """It is right and, where there is a best schedule, it beat that again in a second, longer timing."""


@dataclass(frozen=True, kw_only=True)
class Measure(Job[Measured]):
    """Check a kernel's output, then time it in rounds that alternate with the task's best schedule."""

    lane = Lane.DEVICE
    exclusive: bool = True
    kernel: Kernel
    reference: bytes = field(repr=False)
    """The library of the same workload, unscheduled."""
    best: Kernel | None
    """The task's best schedule so far, which may be of another variant."""
    model_bytes: int = 0
    """What one call of the whole model reads and writes. It decides how cold the weights are kept."""
    environment: Environment
    scratch: Path


@dataclass(frozen=True, kw_only=True)
class Compile(Job[Library]):
    """Lower the model with the records' variants, apply the records, and export it."""

    lane = Lane.MODEL
    timeout: float = 3600
    model: ModelFiles
    graph: GraphPlan
    records: tuple[Record, ...]
    environment: Environment
    folder: Path
    """Gets the library."""
    module_file: Path | None = None
    """Gets the unscheduled module that the records apply to."""
    archive: bool = False
    """Export a `.tar` of objects, which needs no linker. Done anyway for a target that has none here."""
    scratch: Path | None = None
    """Where `Build` left its objects, which are linked rather than generated again."""
