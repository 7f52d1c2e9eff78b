"""The loop's choices for a GPU, on the simulated machine."""

from tests.tuner.simulation import BEST, ENVIRONMENT, Machine
from tvmflow.domain import jobs
from tvmflow.domain.candidate import Origin

GPU = ENVIRONMENT.model_copy(update={"kind": "cuda"})


def test_search_descends_from_the_constructed_schedule_and_then_samples(tmp_path):
    machine = Machine({"a": 0.01})
    state = machine.tune(tmp_path, GPU, trials=40)
    first, *later = (row.trial.candidate for row in state.tasks["a"].trials)
    assert (state.graph.pipeline, first.origin) == ("stock", Origin.CONSTRUCTED)
    is_sampled = [not candidate.decisions for candidate in later]
    assert is_sampled == sorted(is_sampled) and any(is_sampled)
    assert BEST in [candidate.decisions for candidate in later]
    assert not any(each.decisions for job in machine.done(jobs.Propose) for each, _ in job.history)


def test_no_budget_starves_no_task(tmp_path):
    machine = Machine({"a": 0.01, "b": 0.02})
    state = machine.tune(tmp_path, GPU, trials=0)
    assert [task.status for task in state.tasks.values()] == ["ok", "ok"]
    assert not machine.done(jobs.Propose)
