"""What another trial of a task is likely to gain, and what it costs."""

import statistics
from dataclasses import dataclass

from tvmflow.domain.candidate import Origin
from tvmflow.domain.environment import Roofline
from tvmflow.journal.events import TrialPassed
from tvmflow.journal.task_state import TaskState

NEAR_PEAK = 0.92
STALLED_NEAR_PEAK = 8
"""Trials in a row without a win."""
NEGLIGIBLE = 0.0005
"""A task that can't save this share of the model's time isn't searched."""

_RECENT = 12
_LEAST_HEADROOM = 0.1
_OTHER_ALGORITHM_HEADROOM = 0.3
_UNKNOWN_HEADROOM = 0.5
_TIMING_OVERHEAD = 0.05
_CALLS_A_TIMING = 8


@dataclass(frozen=True)
class Prospect:
    saving: float
    """The most seconds that the model could gain."""
    recent_wins: int
    recent_trials: int
    since_win: int
    trial_seconds: float

    def rate(self, queued: int) -> float:
        """The expected gain of a second of search, after `queued` more trials without a win."""
        success = (1 + 2 * self.recent_wins) / (3 + self.recent_trials + queued)
        return self.saving * success / (1 + (self.since_win + queued) / _RECENT) / self.trial_seconds


def prospect(task: TaskState, roofline: Roofline | None, builders: int) -> Prospect:
    seconds = task.seconds or 0.0
    attempt, workloads = (
        len(task.attempts) - 1,
        {each.hash for v in task.task.variants for each in v.workloads},
    )
    wins = [
        isinstance(row.trial, TrialPassed) and row.trial.wins
        for row in task.trials
        if row.attempt == attempt
        and row.trial.candidate.origin is Origin.SEARCH
        and row.trial.workload in workloads
    ]
    builds = [row.trial.build_seconds for row in task.trials[-_RECENT:] if row.trial.build_seconds]
    since_win = wins[::-1].index(True) if True in wins else len(wins)
    return Prospect(
        saving=task.task.calls * seconds * _headroom(task, roofline, since_win),
        recent_wins=sum(wins[-_RECENT:]),
        recent_trials=len(wins[-_RECENT:]),
        since_win=since_win,
        trial_seconds=statistics.fmean(builds or [1.0]) / builders
        + _TIMING_OVERHEAD
        + _CALLS_A_TIMING * seconds,
    )


def _headroom(task: TaskState, roofline: Roofline | None, since_win: int) -> float:
    if roofline is None or not task.seconds:
        return _UNKNOWN_HEADROOM
    headroom = 1 - roofline.least_seconds(task.task) / task.seconds
    # Another algorithm may need fewer operations than the task counts, so the peak doesn't bound it.
    if len(task.task.variants) > 1:
        return max(headroom, _OTHER_ALGORITHM_HEADROOM)
    # The peak may have been read low, so one timing alone doesn't end a task's search.
    near_peak = NEAR_PEAK * roofline.peak_of(task.task)
    if since_win >= STALLED_NEAR_PEAK and _fastest_gflops(task, since_win) >= near_peak:
        return 0.0
    # A kernel whose data stays in cache beats the memory's bandwidth, and may still be improved.
    return max(headroom, _LEAST_HEADROOM)


def _fastest_gflops(task: TaskState, since_win: int) -> float:
    """Each trial times the best schedule again. Noise only adds time, so the fastest shows what it can do."""
    trials = (row.trial for row in task.trials[-since_win:]) if len(task.chosen) == 1 else ()
    again = (trial.holder_seconds for trial in trials if isinstance(trial, TrialPassed))
    return (task.task.flop or 0) / min(filter(None, [task.seconds, *again])) / 1e9
