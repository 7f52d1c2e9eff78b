"""The timing engine: contenders get short bursts of calls in alternating rounds, so that drift cancels.

It compares kernels and models, here and over RPC. It needs no TVM.
"""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tvmflow.domain.speedup import FEWEST_ROUNDS, Speedup

WHOLE = ""
"""The part that is a whole call."""
LEAST_SECONDS = 1e-9
MOST_CALLS_A_BURST = 200
SHORT_BURST, LONG_BURST = 0.005, 0.12
"""Contenders that share a pool of threads can alternate quickly. Others must first wait for idle cores."""
LONGEST_SETTLING = 0.6

Burst = Callable[[], Mapping[str, float]]
"""Makes some calls, and gives the seconds of one, part by part."""


@dataclass
class Rounds:
    bursts: Mapping[str, Burst]
    pause: Callable[[], object] | None = None
    """Called whenever the contender changes."""
    times: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """By contender and part, the seconds in each round."""
    count: int = 0

    def __len__(self) -> int:
        return self.count

    def play(self, rounds: int = FEWEST_ROUNDS, seconds: float = 0, enough: float = math.inf) -> "Rounds":
        """Add at least so many rounds, for so long or until there are `enough`.

        Whoever ends one round begins the next.
        """
        names, last, deadline = list(self.bursts), self.count + rounds, time.perf_counter() + seconds
        while self.count < last or (time.perf_counter() < deadline and self.count < enough):
            start = -self.count % len(names)
            for place, name in enumerate(names[start:] + names[:start]):
                if self.pause and len(names) > 1 and (place or not self.count):
                    self.pause()
                for part, taken in self.bursts[name]().items():
                    self.times.setdefault(name, {}).setdefault(part, []).append(taken)
            self.count += 1
        return self

    def seconds(self, name: str, part: str = WHOLE) -> float:
        return statistics.median(self.times[name][part])

    def ratios(self, name: str, over: str, part: str = WHOLE) -> list[float]:
        """Return how many times faster `name` was than `over` in each round."""
        return [
            other / own for own, other in zip(self.times[name][part], self.times[over][part], strict=True)
        ]

    def speedup(self, name: str, over: str, part: str = WHOLE) -> Speedup:
        return Speedup.of(self.ratios(name, over, part))

    def quartiles(self, name: str, over: str) -> tuple[float, float, float]:
        low, middle, high = statistics.quantiles(self.ratios(name, over), n=4, method="inclusive")
        return low, middle, high


def calls_for(seconds: float, one_call: float) -> int:
    return min(math.ceil(seconds / max(one_call, LEAST_SECONDS)), MOST_CALLS_A_BURST)


def clocked(call: Callable[[], object]) -> Callable[[], float]:
    def timed() -> float:
        start = time.perf_counter()
        call()
        return max(time.perf_counter() - start, LEAST_SECONDS)

    return timed


def alternate(
    timers: Mapping[str, Callable[[], float]],
    seconds: float | None = None,
    share_threads: bool = False,
    calls: int = 1,
    effort: float = 1,
) -> Rounds:
    """Time whole models. Each timer makes so many calls, and gives the seconds of one.

    By default this takes between one second for small models and seven for large ones.
    """
    warm = {name: calls * _warm_up(timer) for name, timer in timers.items()}
    length = SHORT_BURST if share_threads else LONG_BURST
    bursts = {name: _burst(timer, warm[name], length) for name, timer in timers.items()}
    rounds = Rounds(bursts, None if share_threads else settle)
    rounds.play(seconds=effort * seconds_for(sum(warm.values())) if seconds is None else seconds)
    return replace(rounds, bursts={})  # The times needn't keep the models alive.


def seconds_for(one_round: float) -> float:
    return min(max(100 * one_round, 1.0), 7.0)


def settle() -> None:
    """Wait until this process is idle. Thread pools spin after their work, on the next contender's cores."""
    pause, deadline = 0.01, time.perf_counter() + LONGEST_SETTLING
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return


def _warm_up(timer: Callable[[], float]) -> float:
    first = timer()
    return first if first > 2 else min(timer(), timer())


def _burst(timer: Callable[[], float], expected: float, length: float) -> Burst:
    def burst() -> dict[str, float]:
        if expected < LONG_BURST:
            timer()  # Wakes its threads and refills the caches.
        return {WHOLE: statistics.median(timer() for _ in range(calls_for(length, expected)))}

    return burst
