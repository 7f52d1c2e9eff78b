"""Jobs that run a whole compiled model, each in a fresh process."""

from dataclasses import dataclass, field
from pathlib import Path

from tvmflow.domain.environment import Environment
from tvmflow.domain.jobs import Job, Lane
from tvmflow.domain.model import ModelFiles, TensorSpec
from tvmflow.domain.outcome import Library, Timing, Verification
from tvmflow.runtime.manifest import Manifest
from tvmflow.runtime.needs import Needs


@dataclass(frozen=True)
class Compiled:
    folder: Path
    library: Library

    def manifest(self, environment: Environment) -> Manifest:
        return Manifest.joining(self.library, self.needs(environment))

    def needs(self, environment: Environment) -> Needs:
        needs = Needs.of(dict(environment)).with_cuda_code(self.library.cuda_compiler)
        return needs.with_tiles() if self.library.uses_tiles else needs


@dataclass(frozen=True)
class Given:
    """Stands for the source of a model that a user's own script built."""

    samples: Path | None
    """An `.npz` of inputs, by name."""
    outputs: Path | None
    """An `.npz` of what they should give, by name."""
    private = False
    """A script hands these over in order to have them stored."""


@dataclass(frozen=True, kw_only=True)
class CheckModel(Job[Verification]):
    """Compare the outputs with the given ones, or with those of the first reference that runs the source."""

    lane = Lane.MODEL
    compiled: Compiled
    model: ModelFiles | Given
    environment: Environment
    trail: Path | None = None
    """Gets each kernel's function name just before it runs, so that a crash can be traced to it."""
    loader: Path | None = None
    """The package that a stored model carries, which reads the manifest that was stored with it.

    Without it, the model is loaded as a new one would be.
    """
    awkward: bool = True
    """Whether to go on from the samples to awkward inputs."""
    more_samples: tuple[Path, ...] = ()
    """Those of the model's sample set that are checked too."""


@dataclass(frozen=True, kw_only=True)
class TimeModel(Job[Timing]):
    lane = Lane.MODEL
    exclusive: bool = True
    compiled: Compiled
    model: ModelFiles | Given
    environment: Environment
    rival: Compiled | None = None
    """The reference to alternate with, in place of ONNX Runtime."""
    rival_environment: Environment | None = None
    """Of a rival that is to run on its own number of threads."""
    rival_first: bool = False
    """Load the rival first. The order decides where each lies in memory."""
    by_task: bool = False
    """Also compare each task with the rival's, inside the two models."""
    effort: float = 1
    """The share of the usual time that its rounds get."""


@dataclass(frozen=True, kw_only=True)
class ProfileModel(Job[dict[str, float]]):
    """Time each task's kernels inside the running model: seconds a call, by task."""

    lane = Lane.MODEL
    exclusive: bool = True
    compiled: Compiled
    model: ModelFiles | Given
    environment: Environment
    calls: dict[str, float] = field(default_factory=dict)
    """How often the model calls each task. Without it, as often as the task's busiest kernel."""


@dataclass(frozen=True, kw_only=True)
class DescribeOutputs(Job[tuple[TensorSpec, ...]]):
    """Run a library once to see what it returns. Raises InputError if it refuses the samples."""

    lane = Lane.MODEL
    compiled: Compiled
    samples: Path
    environment: Environment


@dataclass(frozen=True, kw_only=True)
class FindBatch(Job[tuple[str, ...]]):
    """Find the inputs that may be split along their first axis without a change to any result."""

    lane = Lane.MODEL
    compiled: Compiled
    model: ModelFiles | Given
    environment: Environment
    runs_library: bool
    """Whether the library may be run here, for a model that has no ONNX source."""
    flop: int = 0
    """Of one call. A cheap model is tried with a larger batch."""


@dataclass(frozen=True, kw_only=True)
class WriteExpected(Job[str]):
    """Put samples and the reference's outputs in a file beside a library, and give the file's name."""

    lane = Lane.MODEL
    timeout: float = 3600
    compiled: Compiled
    model: ModelFiles | Given
    environment: Environment


@dataclass(frozen=True, kw_only=True)
class WriteCases(Job[None]):
    """Put inputs for each entry, and the reference's outputs, in the file that a standalone export checks."""

    lane = Lane.MODEL
    timeout: float = 3600
    compiled: Compiled
    model: ModelFiles | Given
    environment: Environment
    file: Path


@dataclass(frozen=True, kw_only=True)
class HashModule(Job[str | None]):
    """Give the hash of what a Python source returned. It is run only if that isn't stored yet."""

    lane = Lane.MODEL
    model: ModelFiles
