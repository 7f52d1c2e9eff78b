"""`get_run`, `show`, `history` and `failures`."""

import dataclasses
import json
import shutil

import pandas as pd
import pytest

import tvmflow
from tests.support import workers
from tests.support.commands import run_command
from tests.support.site import ROOT
from tests.support.synthetic_run import ENVIRONMENT, SyntheticRun
from tests.support.tracked import HOSTILE, artifacts, open_run, sync_journal, table, track, with_hostile_names
from tvmflow.compiler.dispatch import handle
from tvmflow.domain.failure import Failure
from tvmflow.domain.jobs import ShowCode
from tvmflow.domain.plan import Plan
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.folder import RunFolder

RUN = SyntheticRun(tasks=3, trials=12)
RELEASED = ROOT / "tests/released/6a8e6ac"


@pytest.fixture(scope="module")
def runs(client):
    """None of them is at home, as if another machine had tuned them."""
    board = ENVIRONMENT.changed(device="Board")
    made = {
        "middle": track(RUN),
        "slow": track(dataclasses.replace(RUN, slowdown=2)),
        "board": track(dataclasses.replace(RUN, slowdown=0.1, environment=board)),
        "imported": track(dataclasses.replace(RUN, slowdown=0.01, environment=None)),
        "fast": track(dataclasses.replace(RUN, slowdown=0.5, seed=1)),
    }
    for run_id in made.values():
        shutil.rmtree(RunFolder.of(run_id).root)
    return made


@pytest.fixture(scope="module")
def released(client):
    """A run of the first release, whose table lacks today's columns."""
    run_id = open_run(RUN, run_name="first release")
    RunFolder.of(run_id).root.mkdir()
    shutil.copyfile(RELEASED / "journal.jsonl", RunFolder.of(run_id).journal)
    sync_journal(run_id)
    stored = {"columns": ["task", "latency_ms"], "data": [["timed by an older rule", 1]]}
    (artifacts(client, run_id) / "tasks.json").write_text(json.dumps(stored))
    shutil.rmtree(RunFolder.of(run_id).root)
    return run_id


def test_a_runs_frames_are_its_artifacts(client, runs):
    run, files = tvmflow.get_run(runs["fast"][:8]), artifacts(client, runs["fast"])
    assert run.summary.model_dump(mode="json") == json.loads((files / "summary.json").read_text())
    pd.testing.assert_frame_equal(run.tasks, table(files / "tasks.json"), check_dtype=False)
    pd.testing.assert_frame_equal(run.failures, table(files / "failures.json"))
    pd.testing.assert_frame_equal(run.trials, pd.read_parquet(files / "trials.parquet"), check_dtype=False)


def test_each_chart_of_the_report_is_a_figure(runs):
    run = tvmflow.get_run(runs["fast"])
    assert run.charts == ["progress", "time", "tasks", "roofline", "trials", "stages", "attempts"]
    assert all(run.plot(name).data for name in run.charts)
    assert run.plot("progress").data[0].y[-1] == pytest.approx(run.tasks.total_ms.sum())
    with pytest.raises(tvmflow.InputError, match="Did you mean 'progress'"):
        run.plot("progres")


def test_a_run_that_is_going_on_is_read_as_it_stands(client):
    run_id = open_run(dataclasses.replace(RUN, name="live"))
    with Journal(RunFolder.of(run_id).journal) as journal:
        for event in list(RUN.story(run_id))[:6]:
            journal.append(event)
        run = tvmflow.get_run(run_id)
    assert (run.summary.exit_status, len(run.tasks), len(run.trials)) == (None, 3, 0)
    assert "sch.split" in run.source("conv2d_3x3*") == run.source("/model.0/conv2d_3x3_silu")
    for name, words in (("matmul", "no schedule yet"), ("conv", "fits several"), ("relu", "no task 'relu'")):
        assert words in run_command("show", run_id, name, status=2)


def test_names_stay_text_in_a_notebook(client):
    run = tvmflow.get_run(track(RUN, with_hostile_names, run_name=HOSTILE[0]))
    for page in (run._repr_html_(), run.summary._repr_html_()):
        assert "&lt;b&gt;cause" in page and "<b>cause" not in page and HOSTILE[0] not in page
    client.delete_run(run.run_id)


def test_the_first_releases_run_shows_its_code_and_its_history(released):
    (task,) = tvmflow.get_run(released).tasks.task
    assert "__tvm_ffi_main:" in run_command("show", "first release", task[:6], "--as", "asm")
    assert "has no cuda" in run_command("show", released, task, "--as", "cuda", status=2)
    (row,) = tvmflow.history(task=task).itertuples()
    assert (row.run_id, len(row.schedule), row.rank) == (released, 8, 1)


@pytest.mark.parametrize(
    ("target", "form", "mark"),
    [
        ("native", "tir", "T.parallel"),
        ("native", "llvm", "define "),
        ("llvm -mtriple=aarch64-linux-gnu", "asm", "stp"),
        (workers.ORIN, "cuda", "__global__"),
    ],
)
def test_any_targets_code_is_generated_here(tmp_path, target, form, mark):
    workload = workers.matmul()
    trace = workers.build(workload, workers.FALLBACK, tmp_path, target, trace_only=True).trace
    assert mark in handle(
        ShowCode(workload=workload, trace=trace, environment=workers.environment_of(target), form=form)
    )


def test_history_ranks_each_device_apart(runs):
    frame = tvmflow.history(task="conv2d_3x3", model="SYNTHETIC").set_index("run_id").loc[list(runs.values())]
    assert frame["rank"].tolist() == [2, 3, 1, pd.NA, 1]
    assert frame.schedule[runs["middle"]] == frame.schedule[runs["slow"]]
    assert frame.loc[runs["board"], ["target", "device", "threads", "tvm_version"]].tolist() == [
        "cpu",
        "Board",
        2,
        "0.27.0",
    ]
    rows = json.loads(run_command("history", "--task", "conv2d_3x3*", "--model", "synthetic", "--json"))
    assert {row["run_id"]: row["gflops"] for row in rows}[runs["fast"]] == pytest.approx(
        frame.gflops[runs["fast"]]
    )
    printed = run_command("history", "--model", "synthetic")
    assert all(words in printed for words in ("On Board, with 2 threads", "not ranked", runs["slow"][:8]))
    assert tvmflow.history(task="' OR 1=1").empty and "No run has" in run_command("history", "--model", "%")


def test_a_run_whose_files_are_gone_is_left_out_with_a_warning(client):
    run_id = track(dataclasses.replace(RUN, name="lost"))
    for folder in (artifacts(client, run_id), RunFolder.of(run_id).root):
        shutil.rmtree(folder)
    with pytest.warns(UserWarning, match="Left out 1 run"):
        assert tvmflow.history(model="lost").empty
    client.delete_run(run_id)


def test_failures_are_grouped_with_the_remedies_that_cured_them(client):
    def failing_again(seconds):
        def edit(story):
            for event in story:
                yield event
                if isinstance(event, events.AttemptStarted):
                    failure = Failure(kind="build_timeout", cause=f"Every build ran past its {seconds} s.")
                    yield events.AttemptFailed(task=event.task, failure=failure)
                    yield event.changed(plan=Plan(split=True), remedy="split_task")

        return edit

    for edit in (list, failing_again(120), failing_again(480)):
        track(dataclasses.replace(RUN, name="frail"), edit)
    (group,) = json.loads(run_command("failures", "--model", "frail", "--json"))
    assert [group[key] for key in ("kind", "operator", "count", "runs")] == [
        "build_timeout",
        "conv2d_1x1_silu_1x72x40x40",
        5,
        3,
    ]
    assert group["remedies"] == [
        {"name": "split_task", "tried": 2, "cured": 2},
        {"name": "unroll_less", "tried": 3, "cured": 1},
    ]
    assert "unroll_less cured 1 of 3" in run_command("failures", "--model", "frail")


def test_runs_takes_a_registered_name(client, runs):
    client.create_registered_model("it's shipped")
    client.create_model_version("it's shipped", "anywhere", runs["slow"])
    assert [row["run_id"] for row in json.loads(run_command("runs", "it's shipped", "--json"))] == [
        runs["slow"]
    ]
