import json

import mlflow
import pytest

import tvmflow
from tests.external.log_import import samples
from tests.support.commands import run_command
from tests.support.site import copy_store
from tvmflow.domain.failure import FailureKind
from tvmflow.external import log_import
from tvmflow.external.log_import.work_folder import join
from tvmflow.journal.records import best_records
from tvmflow.journal.summary import summarise
from tvmflow.workflows.importing import import_path


@pytest.fixture
def client(tmp_path, store_template, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", copy_store(store_template, tmp_path))
    return mlflow.MlflowClient()


def import_work(path):
    (only,) = import_path(path, None, {})
    return only


def imported(folder, text, name="tuning.log", encoding="utf-8"):
    (folder / name).write_text(text, encoding=encoding)
    return import_work(folder / name)


def test_a_console_log_becomes_one_run_however_often_it_is_imported(tmp_path, client):
    first = imported(tmp_path, samples.CONSOLE)
    summary = summarise(first.state)
    assert (summary.trials.total, summary.trials.valid, summary.trials.failed) == (64, 1, 3)
    assert {failure.task: failure.kind for failure in summary.failures} == {
        "fused_reshape2_split1": FailureKind.NO_VALID_CANDIDATE,
        "softmax": FailureKind.STARVED,
    }
    assert summary.search_seconds == pytest.approx(90)
    assert summary.latency_ms is first.state.estimated_seconds is None

    again = imported(tmp_path, samples.CONSOLE, "a copy.txt", "utf-16")
    (run,) = client.search_runs(["0"])
    assert (first.is_new, again.is_new, again.state.start.run_id) == (True, False, run.info.run_id)
    assert (run.info.status, run.data.metrics["trials/total"]) == ("FINISHED", 64)


def test_an_old_work_folder_is_history_named_from_its_logs(tmp_path, client):
    state = import_work(samples.write_old_work_folder(tmp_path / "work")).state
    conv, split = state.tasks.values()
    assert conv.task.key.startswith("fused_conv2d_add_relu-1x8x16x16-1x4x16x16-")
    assert (conv.task.calls, conv.seconds, state.valid_trials, state.failed_trials) == (2, 0.0002, 2, 1)
    assert "VerifyGPUCode rejected 1024" in split.attempts[0].failure.cause
    assert any(notice.startswith("Skipped 1 line") for notice in state.notices)
    assert any("can't read 1 workload" in notice for notice in state.notices)


def test_an_autotvm_log_keeps_its_times_and_gives_no_records(tmp_path, client):
    state = imported(tmp_path, samples.AUTOTVM).state
    assert (state.estimated_seconds, state.trials, best_records(state)) == (0.002, 3, ())
    assert state.search_seconds == pytest.approx(60.4)


def test_a_task_whose_trials_all_failed_is_diagnosed_and_has_no_time(tmp_path, client):
    state = imported(tmp_path, samples.AUTO_SCHEDULER).state
    (failure,) = summarise(state).failures
    assert (failure.kind, state.failed_trials, state.estimated_seconds) == (FailureKind.RUN_ERROR, 3, None)
    assert "running failed on the device" in failure.cause


@pytest.mark.parametrize(
    ("paste", "kind", "opening", "evidence"),
    [
        (samples.PASTES["story B"][0], "graph_stage", "The model has too many branches", "too large"),
        (samples.STORY_C, "environment", "The system refused access to a file", "WinError 5"),
        (samples.PASTES["story D"][0], "graph_stage", "The script probably names an input", "input nodes"),
        (samples.PASTES["story E"][0], "build_error", "A stage that lies inside another", "is_zero"),
    ],
    ids="BCDE",
)
def test_the_end_of_a_console_is_a_run_with_one_diagnosed_failure(
    tmp_path, client, paste, kind, opening, evidence
):
    (failure,) = summarise(imported(tmp_path, paste).state).failures
    assert (failure.kind, failure.cause.startswith(opening)) == (kind, True), failure
    assert 0 < failure.cause.index("`tvmflow tune") < failure.cause.rindex(evidence)
    assert not imported(tmp_path, paste.replace("\n", "\r\n"), "again.txt", "utf-16").is_new


def test_a_traceback_is_the_failure_of_the_task_that_it_hit(tmp_path, client):
    start = "".join(samples.CONSOLE.splitlines(keepends=True)[:3])
    log = start + samples.traceback(error="ScheduleError: An error occurred in the primitive 'compute-at'.")
    *others, hit = summarise(imported(tmp_path, log).state).failures
    assert (hit.task, hit.kind, "compute-at" in hit.cause) == ("softmax", "search_exception", True)
    assert [failure.cause.startswith("An error ended the tuning") for failure in others] == [True, True]


def test_each_target_of_a_log_is_a_run_and_a_pause_is_no_search(tmp_path, client):
    week_later = samples.autotvm_row(4, [0.5], stamp=1_600_604_800.0)
    log = samples.AUTOTVM + samples.json_lines([week_later]) + samples.AUTOTVM.replace("llvm", "cuda")
    (tmp_path / "two.log").write_text(log)
    cpu, gpu = tvmflow.import_logs(tmp_path / "two.log", run_name="old", tags={"team": "a, b=c"})
    assert (cpu.trials.total, gpu.trials.total, cpu.search_seconds) == (4, 3, pytest.approx(60.8))
    assert any("1 pause" in notice for notice in cpu.notices)
    run = client.get_run(gpu.run_id)
    assert (run.info.run_name, run.data.tags["team"], run.data.params["target"]) == (
        "old-2",
        "a, b=c",
        "cuda -keys=cpu",
    )
    again = json.loads(run_command("import", tmp_path / "two.log", "--json"))
    assert [summary["run_id"] for summary in again] == [cpu.run_id, gpu.run_id]


def test_a_bars_best_speed_reaches_the_table_and_the_metrics(tmp_path, client):
    run = tvmflow.get_run(imported(tmp_path, samples.BARS).state.start.run_id)
    assert run.tasks.set_index("task").loc["task_1", ["status", "gflops", "trials"]].tolist() == [
        "ok",
        31.5,
        48,
    ]
    assert client.get_run(run.run_id).data.metrics["task_gflops/task_1"] == 31.5
    with pytest.raises(tvmflow.InputError, match="holds no kernel"):
        run.source("task_1", "asm")


def joined(folder):
    works = log_import.read(folder)
    for work in works:
        join(work, {})
    return works


def test_the_tasks_of_a_database_and_of_its_logs_count_once(tmp_path):
    samples.write_database(tmp_path, {"1": [200e-6, 300e-6], "2": [], "3": []})
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "tvm.meta_schedule.logging.task_scheduler.log").write_text(samples.CONSOLE)
    (work,) = joined(tmp_path)
    assert [(task.identity, task.name, len(task.trials)) for task in work.tasks] == [
        ("1", "fused_conv2d_add_relu", 2),
        ("2", "fused_reshape2_split1", 0),
        ("3", "softmax", 0),
    ]


def test_subfolders_and_targets_are_all_read_and_other_files_are_counted(tmp_path):
    samples.write_database(tmp_path, {"1": [0.1], "2": [(0.2, "cuda")]})
    samples.write_database(tmp_path / "again" / "deeper", {"1": [0.3], "3": [0.4, (0.5, "cuda")]})
    (tmp_path / "autotvm.log").write_text(samples.AUTOTVM)
    cpu, gpu = joined(tmp_path)
    times = [
        {task.identity: [one.seconds for one in task.trials] for task in work.tasks} for work in (cpu, gpu)
    ]
    assert times == [{"1": [0.1, 0.3], "3": [0.4]}, {"2": [0.2], "3": [0.5]}]
    assert "Skipped 1 other file in the folder, such as autotvm.log" in cpu.notes[0]
