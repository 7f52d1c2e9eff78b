"""The result of a paired timing, and the one rule for a win: of a kernel, a task, a model or a version."""

import math
import statistics
from collections.abc import Iterable
from typing import Self

from tvmflow.domain.frozen import Frozen

SMALLEST_WIN = 1.02
"""Two copies of one build can differ by nearly this much, through where they lie in memory."""
CHANCE = 0.05
"""How often the true ratio may lie below an interval, and how often above it."""
FEWEST_ROUNDS = 5
"""With fewer, chance alone puts one side ahead in all of them more often than that."""


class Speedup(Frozen):
    """How many times faster one side was than the other: the median of the rounds, and its 90% interval."""

    ratio: float
    low: float
    high: float

    @classmethod
    def of(cls, ratios: Iterable[float]) -> Self:
        """The interval is the sign test's, which assumes nothing about the noise."""
        ordered = sorted(ratios)
        count, outside, ways = len(ordered), -1, 0
        while (ways := ways + math.comb(count, outside + 1)) * round(1 / CHANCE) <= 2**count:
            outside += 1
        if outside < 0:
            return cls(ratio=statistics.median(ordered), low=min(ordered[0], 1), high=max(ordered[-1], 1))
        return cls(ratio=statistics.median(ordered), low=ordered[outside], high=ordered[-1 - outside])

    @property
    def wins(self) -> bool:
        return self.ratio >= SMALLEST_WIN and self.low > 1

    @property
    def inverse(self) -> "Speedup":
        """Of the other side."""
        return Speedup(ratio=1 / self.ratio, low=1 / self.high, high=1 / self.low)

    def then(self, later: "Speedup") -> "Speedup":
        """Return the speed-up of two steps together."""
        return Speedup(ratio=self.ratio * later.ratio, low=self.low * later.low, high=self.high * later.high)


class SideBySide(Frozen):
    """A model and a baseline that were timed against each other. Each pair has the baseline first."""

    speedup: Speedup
    """Of the model over the baseline."""
    seconds: tuple[float, float]
    tasks: dict[str, Speedup]
    task_seconds: tuple[dict[str, float], dict[str, float]]
    """Of all of each task's calls, inside its model."""
    was_busy: bool = False


NO_SPEEDUP = Speedup(ratio=1, low=1, high=1)
"""Of a model over itself."""
