"""The working time of past work. A log that was added to a week later didn't search for a week."""

from collections.abc import Iterable

LONGEST_SILENCE = 30 * 60
"""Seconds. A tuner writes something far more often, so a longer gap is a pause."""


class Clock:
    def __init__(self, stamps: Iterable[tuple[float, float]]) -> None:
        """Each stamp comes with how long the work had taken that ended then."""
        self.seconds = 0.0
        self.pauses: list[float] = []
        self._elapsed: dict[float, float] = {}
        before = None
        for stamp, taken in sorted(stamps):
            if before is not None and stamp - before <= LONGEST_SILENCE + taken:
                self.seconds += stamp - before
            else:
                self.seconds += taken
                self.pauses += [] if before is None else [stamp - before - taken]
            self._elapsed[stamp], before = self.seconds, stamp

    def at(self, stamp: float | None) -> float:
        """Of a trial with no stamp of its own, all that is known is that it was over by the end."""
        return self._elapsed.get(stamp or 0, self.seconds)
