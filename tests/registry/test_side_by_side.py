"""Timing in many processes, on made-up timings."""

import math
import random
from types import SimpleNamespace

import pytest

from tests.support.synthetic_run import SyntheticRun
from tests.support.tracked import history_of
from tvmflow.domain.model_jobs import TimeModel
from tvmflow.domain.outcome import Timing
from tvmflow.domain.speedup import Speedup
from tvmflow.registry.paired_timing import Contender, time_contenders
from tvmflow.registry.side_by_side import time_side_by_side
from tvmflow.report.comparison import compare_runs
from tvmflow.report.comparison_views import verdicts
from tvmflow.report.run_digest import RunDigest

DIGESTS = [RunDigest.of("run", history_of(SyntheticRun(tasks=2, seed=seed).story("id"))) for seed in (0, 1)]
CHANGED, OTHER = DIGESTS[0].tasks


def measured(slowdown, seed):
    """Each process is off by a few percent, and whichever model it loads first gains 4%."""
    draw = random.Random(seed)

    def run(job):
        own, theirs = ({CHANGED: each, OTHER: 1.0} for each in (job.compiled, job.rival))
        luck = (1 / 1.04 if job.rival_first else 1.04) * math.exp(draw.gauss(0, 0.025))
        ratio = luck * sum(theirs.values()) / sum(own.values())
        return Timing(
            seconds=sum(own.values()),
            reference_seconds=sum(theirs.values()),
            speedup=ratio,
            speedup_interval=(ratio, ratio),
            rounds=5,
            tasks={key: Speedup.of([luck * theirs[key] / own[key]]) for key in own},
            task_seconds=(own, theirs),
        )

    baseline, other = (Contender("", seconds, None, None) for seconds in (1.0, 1 + 2 * slowdown))
    return compare_runs(DIGESTS, [time_contenders(SimpleNamespace(run=run), baseline, other)])


@pytest.mark.parametrize(("slowdown", "verdict"), [(0, "level"), (0.05, "slower"), (-0.05, "faster")])
def test_five_percent_are_told_from_none_whichever_is_loaded_first(slowdown, verdict):
    changes = [measured(slowdown, seed).runs[1].against_first for seed in range(30)]
    assert sum(change.verdict == verdict for change in changes) >= 27
    assert sum(change.change for change in changes) / 30 == pytest.approx(slowdown, abs=0.006)


def test_the_gate_and_the_tasks_use_the_new_timing():
    comparison = measured(0.1, 0)
    assert comparison.gate_failures(0.05) and not comparison.gate_failures(0.15)
    top = comparison.tasks[0]
    assert (top.task, top.total_ms) == (CHANGED, pytest.approx({"A": 1000, "B": 1200}))
    assert (top.changes["B"].verdict, top.changes["B"].change) == ("slower", pytest.approx(0.2, abs=0.03))
    assert "B is slower than A (side by side" in verdicts(comparison)[0]


@pytest.mark.parametrize(("spread", "wins"), [(1.02, True), (1.2, False)])
def test_when_time_is_short_one_pair_decides_by_its_rounds(spread, wins):
    orders = []

    def run(job):
        orders.append(job.rival_first)
        ratio = 1.21 if job.rival_first else 1.0
        interval = (ratio / spread, ratio * spread)
        return Timing(seconds=1, reference_seconds=ratio, speedup=ratio, speedup_interval=interval, rounds=5)

    job = TimeModel(compiled=None, model=None, environment=None)
    found = time_side_by_side(SimpleNamespace(run=run), job, seconds=0).speedup
    assert (orders, found.ratio, found.wins) == ([False, True], pytest.approx(1.1), wins)
