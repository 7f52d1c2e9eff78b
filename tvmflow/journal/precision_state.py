"""All that a journal says about the choice of precisions."""

from dataclasses import dataclass, field

from tvmflow.domain.precision import Accuracy, Choices, Lower, Mix
from tvmflow.domain.precision_jobs import Option
from tvmflow.domain.speedup import Speedup


@dataclass
class PrecisionState:
    """Its tasks are those of the model as it was before the choice."""

    nodes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The products of each task that has any."""
    gains: dict[Lower, dict[str, float]] = field(default_factory=dict)
    """The share of the model's time that each task saves."""
    are_gains_timed: bool = False
    harms: dict[str, dict[Lower, float]] = field(default_factory=dict)
    mixes: list[Mix] = field(default_factory=list)
    judged: list[tuple[Choices, Accuracy]] = field(default_factory=list)
    """Each mix that was held to the samples that judge."""
    is_trying: bool = False
    """The build plan in force only serves to time one precision."""
    is_settled: bool = False
    accuracy: Accuracy | None = None
    """Of the build plan in force."""
    speedup: Speedup | None = None
    """Of that plan's model over the exact one, both with their first schedules."""

    @property
    def options(self) -> dict[Option, float]:
        """Those that gain."""
        gains = self.gains.items()
        return {(task, kind): gain for kind, tasks in gains for task, gain in tasks.items() if gain > 0}

    def by_node(self, tasks: Choices) -> Choices:
        return {node: precision for task, precision in tasks.items() for node in self.nodes[task]}

    def gain_of(self, tasks: Choices) -> float:
        return sum(self.gains.get(precision, {}).get(task, 0) for task, precision in tasks.items())
