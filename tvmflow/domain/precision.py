"""Lower precision: what it is asked to be, what it needs to know of the samples, and what it costs."""

import math
from typing import Literal

from tvmflow.domain.frozen import Frozen

Precision = Literal["model", "float16", "bfloat16", "int8", "auto"]
Lower = Literal["float16", "bfloat16", "int8"]
Choices = dict[str, Lower]
"""A precision for each task or node that doesn't keep the model's own."""

AUTO_BUDGET = 0.01
UNBOUNDED = 1e4
"""It stands for an error without bound, as from a NaN, since JSON has no infinity."""
ENOUGH_SAMPLES = 16
ENOUGH_LOSSES = 3
"""Samples among which a model would lose so many show none only once in twenty times."""
INHERITED = (
    "The version doesn't hold its samples, so its error is the one that was measured when it was tuned. "
    "To measure it again, pass --data FOLDER."
)


class Range(Frozen):
    """What int8 covers of a product's input. It is coarse, so that it gives no sample's value away."""

    low: float
    high: float
    boosts: str
    """A letter for each channel. The values of one with the nth letter are first multiplied by 2^(n/2)."""
    small_pairs: bool = False
    """The weights' steps are so large that two neighbouring channels' add up to a byte at most."""


class Mix(Frozen):
    """A precision for each task, as ONNX Runtime computed it on the samples that choose."""

    tasks: Choices
    error: float


class Accuracy(Frozen):
    """What a model lost against its source."""

    error: float
    samples: int
    real: bool
    """They were the user's own, and not generated."""
    held_out: bool
    """They had no part in calibrating or choosing."""
    simulated: bool
    """ONNX Runtime computed the model's arithmetic, in place of the compiled model."""
    measure: str | None = None
    """The name of the user's own function."""

    def exceeds(self, budget: float | None) -> bool:
        return self.error >= UNBOUNDED or (budget is not None and self.error > budget)

    def sentence(self, budget: float | None) -> str:
        kind = "held-out " if self.real and self.held_out else "" if self.real else "generated "
        samples = f"{self.samples} {kind}sample{'s' * (self.samples != 1)}"
        limit = (
            ""
            if budget is None
            else f", {'over' if self.exceeds(budget) else 'within'} its budget of {percent(budget)}"
        )
        by = f" by `{self.measure}`" if self.measure else ""
        return f"Its error{by} is {percent(self.error)} on {samples}{limit}."

    def doubt(self, budget: float | None) -> str | None:
        """Say why new samples may show a greater error."""
        if not self.real:
            return (
                "The error comes from generated samples, and real ones may differ. "
                "Pass them with --data FOLDER."
            )
        total, needed = self.error * self.samples, ENOUGH_SAMPLES // 2
        # A measure such as lost accuracy counts whole samples.
        if self.measure and budget and math.isclose(total, round(total), abs_tol=1e-9):
            needed = max(needed, math.ceil(ENOUGH_LOSSES / budget))
        if self.samples >= needed:
            return None
        unjudged = "" if self.held_out else ", and none was held out"
        return (
            f"There are too few samples to trust the error{unjudged}. "
            f"Pass a folder of at least {2 * needed:,} with --data."
        )


def percent(error: float) -> str:
    if error >= UNBOUNDED:
        return "unbounded"
    return f"{float(f'{100 * error:.3g}'):g}%"
