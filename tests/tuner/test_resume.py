"""A run that is stopped after any entry of its journal goes on without a loss or a repeat."""

import shutil
from pathlib import Path

import pytest

from tests.tuner.harness import events_in, settings_of
from tests.tuner.simulation import Machine, task_of
from tvmflow.domain import jobs
from tvmflow.domain.candidate import Origin
from tvmflow.domain.failure import Fault
from tvmflow.journal import events
from tvmflow.journal.records import best_records
from tvmflow.tuner import problem


class Killed(BaseException):
    pass


def troubled_machine():
    """Its tasks need a second layout, a search and a remedy."""
    machine = Machine(
        {"a": 2e-3, "b": 1e-3, "odd": 1e-3}, lanes=0.1, other_layout=0.5, variants={"other": 0.9}
    )
    fault = Fault(ending="exception", message="No.", error_type="InternalError")

    def interfere(job):
        constructed = isinstance(job, jobs.Build) and job.candidate and job.candidate.decisions
        return fault if constructed and task_of(job) == "odd" else None

    machine.interfere = interfere
    return machine


def test_a_kill_after_any_entry_loses_and_repeats_nothing(tmp_path):
    options = {"trials": 14, "layout": "auto"}
    whole = troubled_machine().tune(tmp_path / "whole", **options)
    entries = len(events_in(tmp_path / "whole", object))
    assert entries > 30 and whole.tasks["odd"].status == "resolved"

    for last in range(2, entries + 1):
        root, machine = tmp_path / str(last), troubled_machine()

        def kill(entry, last=last):
            if entry.number == last:
                raise Killed

        with pytest.raises(Killed):
            machine.tune(root, listener=kill, **options)
        state = machine.tune(root, **options)

        trials = [
            (each.workload, repr(each.candidate), each.candidate.trace)
            for each in events_in(root, events.Trial)
        ]
        assert len(set(trials)) == len(trials), last
        assert (state.trials, state.graph.layout, state.tasks["odd"].status) == (
            14,
            "channels_first",
            "resolved",
        )
        assert problem(state, settings_of()) is None
        assert state.timing.seconds == machine.model_seconds(root / "compiled")
        assert state.timing.seconds == sum(machine.true_seconds(each.trace) for each in best_records(state))


def test_a_finished_run_does_nothing_more_until_it_is_given_more(tmp_path):
    machine = Machine({"a": 1e-3})
    before = machine.tune(tmp_path, trials=1)
    machine.jobs.clear()
    machine.tune(tmp_path, trials=1)
    assert machine.jobs == []

    machine.now += 86400
    after = machine.tune(tmp_path, time=before.search_seconds + 60)
    assert after.trials > 1 and after.timing.seconds < before.timing.seconds


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"cut")], ids=["lost", "cut"])
def test_harmed_weights_are_written_again(tmp_path, harm):
    machine = Machine({"a": 1e-3})
    weights = tmp_path / "compiled/weights.npz"
    machine.tune(tmp_path, trials=1)
    whole = weights.read_bytes()
    harm(weights)
    machine.tune(tmp_path, trials=1)
    assert weights.read_bytes() == whole


def test_a_lost_library_is_compiled_again_with_no_new_trial(tmp_path):
    machine = Machine({"a": 1e-3})
    before = machine.tune(tmp_path, trials=4)
    shutil.rmtree(tmp_path / "compiled")
    machine.jobs.clear()
    after = machine.tune(tmp_path, trials=4)

    assert not machine.done(jobs.Measure)
    assert (tmp_path / "compiled/model.so").exists() and after.library == before.library
    assert after.verification.passed
    assert after.tasks["a"].chosen[0].trial.candidate.origin is Origin.SEARCH
