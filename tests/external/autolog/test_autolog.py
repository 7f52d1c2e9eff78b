"""`autolog` around MetaSchedule's real loop, in this process."""

import logging

import mlflow
import pytest
import tvm
from tvm import te
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms

from tests.external.autolog.stand_ins import StandInRunner, WarmBuilder
from tests.support.site import copy_store
from tests.support.waiting import wait_until
from tvmflow.compiler.external.tasks import operators_in
from tvmflow.compiler.frontend.lone_kernel import wrap_kernel
from tvmflow.compiler.lowering.tasks import find_tasks
from tvmflow.compiler.search.space import Space
from tvmflow.compiler.target.describe import describe_target
from tvmflow.compiler.workload import as_module
from tvmflow.domain.jobs import DescribeTarget
from tvmflow.domain.plan import Plan
from tvmflow.journal.file import read_state
from tvmflow.journal.folder import RunFolder
from tvmflow.workflows.autolog import autolog

ENVIRONMENT = describe_target(DescribeTarget(target="llvm", threads=1, measure="none"))


@pytest.fixture(autouse=True)
def client(tmp_path, store_template, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", copy_store(store_template, tmp_path))
    yield mlflow.MlflowClient()
    autolog(disable=True)


def doubling(size):
    source = te.placeholder((size,), name="source")
    return te.create_prim_func([source, te.compute((size,), lambda i: source[i] * 2, name="doubled")])


def tune(sizes, trials, **options):
    """Its contexts come from `Space`, which spares the slow import of tensor intrinsics."""
    spaces = [Space(as_module(doubling(size)), Plan(), ENVIRONMENT, 0) for size in sizes]
    return ms.tune_tasks(
        tasks=[space.context(ms.search_strategy.ReplayTrace()) for space in spaces],
        task_weights=[3.0] * len(sizes),
        work_dir="",
        max_trials_global=trials,
        num_trials_per_iter=2,
        builder=WarmBuilder(),
        database="memory",
        cost_model="random",
        **{"runner": StandInRunner()} | options,
    )


def state_of(run):
    return read_state(RunFolder.of(run.info.run_id).journal)


def test_a_users_run_and_callbacks_stay_theirs_and_a_later_error_reaches_the_script(client):
    batches = []

    @derived_object
    class Counting(ms.measure_callback.PyMeasureCallback):
        def apply(self, scheduler, index, candidates, builds, runs):
            batches.append(len(candidates))
            if len(batches) == 2:
                raise RuntimeError("the script's own")

    autolog()
    with mlflow.start_run() as run:
        tune([64], 2, measure_callbacks=[Counting()], runner=StandInRunner(failing={1}))
        with pytest.raises(RuntimeError, match="the script's own"):
            tune([64], 2, measure_callbacks=[Counting()])
        assert mlflow.active_run().info.run_id == run.info.run_id
        assert client.get_run(run.info.run_id).info.status == "RUNNING"
    (task,) = state_of(run).tasks.values()
    (stock,) = find_tasks(wrap_kernel(doubling(64)).module, {}, ENVIRONMENT).tasks
    assert (task.task.key, task.task.calls, task.seconds) == (stock.key, 3, pytest.approx(98e-6))
    assert (task.trials[0].trial.kind, task.trials[0].trial.message) == ("run_error", "the device went away")
    (child,) = client.search_runs(["0"], f"tags.mlflow.parentRunId = '{run.info.run_id}'")
    assert (batches, child.info.status, state_of(child).trials) == ([2, 2], "FAILED", 2)


@pytest.mark.scenario
def test_a_task_that_the_budget_never_reached_gets_a_record():
    autolog(resolve=True)
    database = tune([64, 128], 2)
    assert mlflow.active_run() is None
    first, second = state_of(mlflow.last_active_run()).tasks.values()
    assert (first.status, second.attempts[0].failure.kind, second.status) == ("ok", "starved", "fallback")
    target = tvm.target.Target("llvm")
    assert database.query_tuning_record(as_module(doubling(128)), target, "main") is not None


def test_a_broken_store_costs_a_warning_and_no_retry(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://store")
    autolog(resolve=True)
    with caplog.at_level(logging.WARNING, "tvmflow"):
        assert len(tune([64, 128], 2)) == 3
    assert "This tuning isn't tracked" in caplog.text


def test_disabling_stops_the_logging(client):
    autolog()
    autolog(disable=True)
    assert len(tune([64], 2)) == 2
    assert client.search_runs(["0"]) == []


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("fused_conv2d12_add3_tir_sigmoid1_multiply", ("conv2d", "add", "sigmoid", "multiply")),
        ("fused_transpose1_max_pool2d2_concatenate", ("permute_dims", "max_pool2d", "concat")),
        ("fused_conv2d_transpose1_cast", ("conv2d_transpose", "astype")),
    ],
)
def test_a_kernels_name_gives_its_operators(name, operators):
    assert operators_in(name) == operators


@pytest.mark.scenario
def test_a_retrys_wrong_schedule_never_reaches_the_database(monkeypatch):
    def spoilt(module, environment):
        schedule = tvm.s_tir.Schedule(module)
        schedule.cache_write(schedule.get_sblock("doubled"), 0, "global")
        schedule.unsafe_set_dtype(schedule.get_sblock("doubled"), 0, "int8")
        return schedule

    monkeypatch.setattr("tvmflow.compiler.external.tuning.fallback_schedule", spoilt)
    autolog(resolve=True)
    database = tune([64, 128], 2)
    _, second = state_of(mlflow.last_active_run()).tasks.values()
    assert (second.status, second.attempts[-1].failure.kind) == ("unresolved", "wrong_result")
    assert not database.has_workload(as_module(doubling(128)))


def test_a_batch_reaches_the_store_before_the_other_tasks_have_had_their_turn(client, capsys, monkeypatch):
    @derived_object
    class Waiting(ms.runner.PyRunner):
        def run(self, inputs):
            run_id = mlflow.active_run().info.run_id
            assert run_id in printed.setdefault("link", capsys.readouterr().err)
            wait_until(lambda: client.get_run(run_id).data.metrics.get("trials/total") == own.count, 20)
            return own.run(inputs)

    monkeypatch.setattr("tvmflow.tracking.background_sync.PUSH_SECONDS", 0.05)
    own, printed = StandInRunner(failing={3}), {}
    autolog()
    tune([64, 128, 256], 6, runner=Waiting())
    state = state_of(mlflow.last_active_run())
    assert [
        [row.trial.type for row in task.trials].count("trial_passed") for task in state.tasks.values()
    ] == [2, 1, 2]
    assert state.trials == 6
