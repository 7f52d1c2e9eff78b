"""Curves and `search_speedup` on a simulated machine whose clock drifts by 40%."""

import json
import random

import pytest

from tests.tuner.harness import events_in
from tests.tuner.simulation import BEST, Machine
from tvmflow.compiler.measure.kernel import time_candidate
from tvmflow.domain import jobs
from tvmflow.domain.failure import Fault
from tvmflow.domain.model_jobs import TimeModel
from tvmflow.journal import events
from tvmflow.journal.file import Reader
from tvmflow.journal.folder import RunFolder
from tvmflow.journal.summary import summarise
from tvmflow.report import tables
from tvmflow.report.advice import advise
from tvmflow.report.description import describe
from tvmflow.report.history import History

FIRST = 1.2**2
"""What a first schedule costs, over the best."""
MANY = {f"task{number}": 1e-3 for number in range(40)}


class Drifting(Machine):
    """The real engine times its kernels, on a clock that wanders and jitters."""

    def _Measure(self, job):
        noise, drift = random.Random(len(self.jobs)), [self._random.uniform(1, 1.4)]

        def timer(kernel):
            def burst():
                drift[0] *= noise.uniform(0.995, 1.005)
                return drift[0] * noise.uniform(1, 1.01) * self.true_seconds(kernel.library)

            return burst

        return time_candidate(timer(job.kernel), job.best and timer(job.best))


def history_in(root):
    return History.of(Reader(RunFolder(root).journal).new_entries())


def values(curve):
    return [point.value for point in curve]


def test_a_search_with_no_real_win_draws_flat_curves(tmp_path):
    machine = Drifting({"a": 1e-3, "b": 2e-3})
    machine.true_seconds = lambda trace: 1e-3
    state = machine.tune(tmp_path)

    history = history_in(tmp_path)
    assert state.trials > 10 and summarise(state).search_speedup == 1
    assert [len(set(values(curve))) for curve in (history.estimated_ms, *history.task_gflops.values())] == [
        1,
        1,
        1,
    ]
    assert "found nothing" in describe(state)
    history.state.end = events.RunEnded(exit_status=0)
    assert "unlikely to pay" in " ".join(advise(history, tables.task_rows(state)))


def test_a_real_win_shows_at_its_size(tmp_path):
    state = Drifting({"a": 1e-3, "b": 2e-3}).tune(tmp_path)

    history = history_in(tmp_path)
    curve, task = values(history.estimated_ms), values(history.task_gflops["a"])
    assert curve[0] / curve[-1] == pytest.approx(FIRST) == task[-1] / task[0]
    assert summarise(state).search_speedup == pytest.approx(FIRST)
    assert f"{FIRST:.2f}x as fast" in describe(state)


def test_without_search_there_is_no_search_speedup(tmp_path):
    assert summarise(Machine({"a": 1e-3}).tune(tmp_path, trials=0)).search_speedup is None


def misled(seconds, in_model):
    """`in_model` is what share of its gain a task keeps there."""
    machine = Machine(seconds)

    def inside(trace):
        key = json.loads(trace)[1].split("/")[0]
        first = FIRST * seconds[key]
        return first - in_model.get(key, 1) * (first - machine.true_seconds(trace))

    machine.in_model = inside
    return machine


def test_a_win_that_the_model_rejects_moves_back_and_costs_no_other(tmp_path):
    machine = misled({"good": 1e-3, "half": 1e-3, "bad": 4e-3}, {"half": 0.5, "bad": -1})
    state = machine.tune(tmp_path)

    chosen = {key: task.chosen[0].trial.candidate.decisions == BEST for key, task in state.tasks.items()}
    assert chosen == {"good": True, "half": True, "bad": False}
    history = history_in(tmp_path)
    bad, half = values(history.task_gflops["bad"]), values(history.task_gflops["half"])
    assert bad[0] == bad[-1] < max(bad)
    assert half[-1] / half[0] == pytest.approx(FIRST / 1.22) and max(half) > half[-1]
    assert summarise(state).search_speedup == pytest.approx(
        6 * FIRST / machine.model_seconds(tmp_path / "compiled") / 1e3
    )
    assert history.estimated_ms[-1].value == 1e3 * state.estimated_seconds


def test_without_times_by_task_the_curve_still_ends_at_the_models_gain(tmp_path):
    machine = misled({"a": 1e-3, "b": 1e-3}, {"a": 0.5})
    machine.interfere = lambda job: isinstance(job, TimeModel) and machine._TimeModel(job).changed(tasks={})
    state = machine.tune(tmp_path)

    curve = values(history_in(tmp_path).estimated_ms)
    assert curve[0] / curve[-1] == pytest.approx(2 * FIRST / 2.22) == summarise(state).search_speedup


def test_a_model_whose_timing_failed_never_replaces_the_kept_one(tmp_path):
    machine, fault = Machine({"a": 1e-3}), Fault(ending="timeout", message="No result.")
    machine.interfere = lambda job: fault if isinstance(job, TimeModel) and job.rival else None
    state = machine.tune(tmp_path)

    assert machine.model_seconds(tmp_path / "compiled") == pytest.approx(FIRST * 1e-3)
    curve = values(history_in(tmp_path).estimated_ms)
    assert curve[0] == pytest.approx(curve[-1]) and summarise(state).search_speedup == 1


def test_search_ends_early_and_says_so_when_the_model_gains_nothing(tmp_path):
    state = misled(MANY, dict.fromkeys(MANY, 0)).tune(tmp_path, time=180)
    assert events_in(tmp_path, events.ModelCompared) and 36 <= state.search_seconds < 45
    assert any(text.startswith("Search ended early") for text in state.notices)


def test_a_budget_of_trials_is_spent_whatever_the_model_gains(tmp_path):
    assert misled(MANY, dict.fromkeys(MANY, 0)).tune(tmp_path, time=600, trials=300).trials == 300


def test_after_several_models_the_last_is_timed_against_the_first(tmp_path):
    machine = Machine(MANY)
    state = machine.tune(tmp_path, time=180)

    assert len(machine.done(jobs.Compile)) > 2 and len(events_in(tmp_path, events.SearchTimed)) == 1
    first = FIRST * sum(MANY.values())
    assert summarise(state).search_speedup == pytest.approx(
        first / machine.model_seconds(tmp_path / "compiled")
    )
    assert not (tmp_path / "first-model").exists()


def test_the_curve_starts_at_the_layout_that_won_which_is_no_gain_of_search(tmp_path):
    def start(layout):
        machine = Machine({"a": 1e-3}, lanes=0.1, other_layout=0.5)
        assert summarise(machine.tune(tmp_path / layout, layout=layout, trials=0)).search_speedup is None
        (only,) = values(history_in(tmp_path / layout).estimated_ms)
        return only

    assert start("channels_last") / start("auto") == pytest.approx(2)


def test_a_busy_machine_is_noticed(tmp_path):
    machine = Machine({"a": 1e-3})
    assert not machine.tune(tmp_path / "idle", trials=0).notices
    machine.interfere = lambda job: (
        isinstance(job, TimeModel) and machine._TimeModel(job).changed(busy_cores=1)
    )
    assert "machine was busy" in describe(machine.tune(tmp_path / "busy", trials=0))


def test_a_schedules_digest_differs_exactly_where_the_schedule_does(tmp_path):
    def digests(name, **options):
        state = Machine({"a": 1e-3, "b": 1e-3}).tune(tmp_path / name, **options)
        return {row.task: row.schedule for row in tables.task_rows(state)}

    first, searched = digests("first", trials=0), digests("searched", tasks="a")
    assert first["a"] != searched["a"] and first["b"] == searched["b"]
