"""The arms of a sweep: each one's repeats, as medians with intervals."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Self

from tvmflow.domain.frozen import Frozen
from tvmflow.report import text
from tvmflow.report.run_digest import RunDigest
from tvmflow.report.text import TextTable

WANTED_CONFIDENCE = 0.9


class Spread(Frozen):
    median: float
    low: float
    high: float
    confidence: float
    """The chance that the interval holds the true median, whatever the distribution."""

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Self | None:
        """Take the narrowest pair of order statistics that is confident enough, or else the whole range."""
        ordered = sorted(value for value in values if value is not None)
        if not ordered:
            return None
        cut = 0
        while _confidence(len(ordered), cut + 1) >= WANTED_CONFIDENCE:
            cut += 1
        median, confidence = statistics.median(ordered), _confidence(len(ordered), cut)
        return cls(median=median, low=ordered[cut], high=ordered[-1 - cut], confidence=confidence)


class Arm(Frozen):
    name: str
    settings: dict[str, str]
    run_ids: tuple[str, ...]
    finished: int
    failed: int
    """Its runs that didn't end with exit status 0. They are left out of the figures."""
    median_run_id: str | None
    latency_ms: Spread | None
    speedup: Spread | None
    estimated_latency_ms: Spread | None
    trials: Spread | None
    search_seconds: Spread | None

    @classmethod
    def of(cls, settings: dict[str, str], runs: Sequence[RunDigest], repeats: int) -> Self:
        good = [run for run in runs if run.summary.exit_status == 0]
        good.sort(key=lambda run: run.summary.latency_ms or run.estimated_ms or math.inf)
        return cls(
            name=arm_name(settings) or "all",
            settings=settings,
            run_ids=tuple(run.summary.run_id for run in runs),
            finished=len(good),
            failed=repeats - len(good),
            median_run_id=good[(len(good) - 1) // 2].summary.run_id if good else None,
            latency_ms=Spread.of(run.summary.latency_ms for run in good),
            speedup=Spread.of(run.summary.speedup for run in good),
            estimated_latency_ms=Spread.of(run.estimated_ms for run in good),
            trials=Spread.of(run.summary.trials.total for run in good),
            search_seconds=Spread.of(run.summary.search_seconds for run in good),
        )


def arm_name(settings: dict[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


def arms_table(arms: Sequence[Arm]) -> TextTable:
    header = ["Arm", "Runs", "Latency ms", "Speed-up", "Sum of kernels ms", "Confidence", "Trials", "Search"]
    rows = [
        [
            arm.name,
            str(arm.finished) + (f" (and {arm.failed} failed)" if arm.failed else ""),
            _interval(arm.latency_ms),
            _interval(arm.speedup),
            _interval(arm.estimated_latency_ms),
            f"{arm.trials.confidence:.0%}" if arm.trials and arm.trials.confidence else text.MISSING,
            f"{arm.trials.median:,.0f}" if arm.trials else text.MISSING,
            text.duration(arm.search_seconds.median) if arm.search_seconds else text.MISSING,
        ]
        for arm in arms
    ]
    return TextTable(header, rows)


def _confidence(size: int, cut: int) -> float:
    """Of the interval that leaves out the `cut` lowest and the `cut` highest of `size` values."""
    return float(1 - 2 * sum(math.comb(size, below) for below in range(cut + 1)) / 2**size)


def _interval(spread: Spread | None) -> str:
    if spread is None:
        return text.MISSING
    bounds = f" ({text.number(spread.low)} to {text.number(spread.high)})" if spread.confidence else ""
    return text.number(spread.median) + bounds
