import dataclasses
import random

import pytest

from tests.support.synthetic_run import SyntheticRun
from tests.support.tracked import history_of, without
from tvmflow.journal import events
from tvmflow.report.arms import Arm, Spread, arms_table
from tvmflow.report.comparison import compare_runs
from tvmflow.report.comparison_views import comparison_page
from tvmflow.report.run_digest import RunDigest

RUN = SyntheticRun(tasks=6, trials=120)


def digest(edit=list, **changes):
    return RunDigest.of("run", history_of(edit(dataclasses.replace(RUN, **changes).story("0"))))


def with_other_schedules(run):
    return dataclasses.replace(run, schedules={})


def verdicts(*runs):
    return [task.changes["B"].verdict for task in compare_runs(runs).tasks]


def test_tasks_are_ranked_by_their_effect_on_the_model():
    comparison = compare_runs([digest(), with_other_schedules(digest(slowdown=1.5))])
    changes = [task.changes["B"] for task in comparison.tasks]
    assert [change.effect_ms for change in changes] == sorted((c.effect_ms for c in changes), reverse=True)
    assert changes
    assert all(change.verdict == "slower" and change.change == pytest.approx(0.5) for change in changes)
    assert comparison.runs[1].against_first.change == pytest.approx(0.5)
    assert comparison.warnings == ()


def test_the_same_difference_is_noise_on_a_noisy_machine():
    for noise, verdict in ((0.001, "faster"), (0.5, "within noise")):
        slow, fast = digest(noise=noise, slowdown=1.15), with_other_schedules(digest(noise=noise))
        assert set(verdicts(slow, fast)) == {verdict}
        assert compare_runs([slow, fast]).runs[1].against_first.verdict == verdict


def test_tasks_with_the_same_schedule_measure_the_drift_between_runs():
    drifted = digest(slowdown=1.4)
    drifted.schedules.popitem()
    assert sorted(verdicts(digest(), drifted)) == ["same schedule"] * 5 + ["within noise"]


def test_a_model_of_the_same_schedules_is_called_slower_only_under_other_libraries():
    first, drifted = digest(), digest(slowdown=1.4)
    comparison = compare_runs([first, drifted])
    assert "B has all the same schedules as A" in comparison_page(comparison, [first, drifted])
    assert comparison.gate_failures(0.05)[0].endswith("though within noise.")
    upgraded = dataclasses.replace(drifted, start=drifted.start.model_copy(update={"versions": {"tvm": "9"}}))
    assert compare_runs([first, upgraded]).runs[1].against_first.verdict == "slower"


def test_a_machine_that_slowed_the_reference_too_fails_no_gate():
    old = digest()
    slowed = old.timing.model_copy(update={"seconds": 1.4 * old.timing.seconds})
    assert compare_runs([old, dataclasses.replace(old, timing=slowed)]).gate_failures(0.05) == []
    other_reference = dataclasses.replace(old, timing=slowed, reference="unscheduled")
    assert "40.0% slower" in compare_runs([old, other_reference]).gate_failures(0.05)[0]


def test_a_run_without_a_latency_passes_no_gate():
    comparison = compare_runs([digest(), digest(without(events.ModelTimed))])
    assert comparison.runs[1].against_first.basis == "sum of kernels"
    assert "has no latency" in comparison.gate_failures(0.05)[0]


def test_tasks_that_only_some_runs_have():
    runs = [digest(trials=0), digest(trials=0, tasks=5), digest(trials=0, tasks=7)]
    comparison = compare_runs(runs)
    frame = comparison.as_frame()
    (removed,), (added,) = (
        frame[frame[c] == v].itertuples() for c, v in (("verdict_B", "removed"), ("verdict_C", "added"))
    )
    assert (removed.effect_ms_B, added.effect_ms_C) == (-removed.ms_A, added.ms_C)
    assert frame.ms_A.isna().sum() == 1
    assert "only in C" in comparison_page(comparison, runs)


def test_runs_with_no_times_and_no_environment_still_compare():
    bare = digest(without(events.Trial, events.ModelTimed, events.RunEnded), environment=None)
    comparison = compare_runs([digest(), bare])
    assert set(verdicts(digest(), bare)) == {"not timed"}
    assert "no time in common" in comparison_page(comparison, [digest(), bare])
    assert [warning.split()[0] for warning in comparison.warnings] == ["Different", "B"]


@pytest.mark.parametrize("size", [2, 3, 5, 8, 20])
def test_an_interval_holds_the_median_as_often_as_it_says(size):
    draw = random.Random(size)
    spreads = [Spread.of(draw.lognormvariate(0, 1) for _ in range(size)) for _ in range(2000)]
    held = sum(spread.low <= 1 <= spread.high for spread in spreads) / len(spreads)
    assert held == pytest.approx(spreads[0].confidence, abs=0.03)


def test_an_arm_leaves_failed_runs_out_and_says_so():
    failed = digest(lambda story: [*story, events.RunEnded(exit_status=1)], slowdown=9)
    runs = [digest(slowdown=factor) for factor in (3, 1, 2)]
    arm = Arm.of({"strategy": "descent"}, [*runs, failed], repeats=4)
    assert (arm.latency_ms.low, arm.latency_ms.median, arm.latency_ms.high) == tuple(
        runs[index].summary.latency_ms for index in (1, 2, 0)
    )
    assert arms_table([arm]).rows[0][:2] == ["strategy=descent", "3 (and 1 failed)"]


def test_runs_that_cut_one_model_differently_say_so_and_a_large_gap_is_a_factor():
    first, other = digest(), digest(slowdown=12)
    renamed = {
        f"other-{key}": dataclasses.replace(row, task=f"other-{key}") for key, row in other.tasks.items()
    }
    timing = other.timing.model_copy(
        update={"seconds": 12 * first.timing.seconds, "speedup": first.timing.speedup / 12}
    )
    runs = [first, dataclasses.replace(other, tasks=renamed, schedules={}, timing=timing)]
    page = comparison_page(compare_runs(runs), runs)
    assert "They cut the model differently" in page
    assert "12.0 times as long" in page
