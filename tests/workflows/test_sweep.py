import json

import pytest

from tests.support.commands import run_command
from tests.support.site import Site
from tests.support.synthetic_run import SyntheticRun
from tests.support.tracked import artifacts, own_store, track
from tests.support.waiting import wait_until
from tvmflow.errors import InputError
from tvmflow.journal.file import read_state
from tvmflow.journal.folder import RunFolder
from tvmflow.journal.summary import summarise
from tvmflow.workflows.observer import Observer
from tvmflow.workflows.sweep import run_sweep

OWN_STRATEGY = """
from tvm.s_tir import meta_schedule as ms

def replay():
    return ms.search_strategy.ReplayTrace()
"""


@pytest.mark.parametrize(
    ("grid", "options", "words"),
    [
        ("", {}, "has no grid"),
        ("sweep: {stratgy: [descent]}", {}, "Did you mean 'strategy'"),
        ("sweep: {strategy: [descent, descend]}", {}, "strategy"),
        ("sweep: {reuse: [true, false]}", {}, "can't vary reuse"),
        ("sweep: {seed: [1, 1]}", {}, "twice"),
        ("sweep: {trials: [1, 2]}", {"trials": "5"}, "command line"),
        (f"sweep: {{seed: {list(range(40))}, trials: {list(range(40))}}}", {}, "1,600 runs"),
    ],
    ids=range(7),
)
def test_a_bad_grid_is_refused_before_any_run(tmp_path, monkeypatch, grid, options, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project.yaml").write_text(f"model: segnet\n{grid}")
    with pytest.raises(InputError, match=words):
        run_sweep(tmp_path, options, Observer())
    assert not (tmp_path / "mlflow.db").exists()


def test_a_folder_without_a_project_is_refused(tmp_path):
    with pytest.raises(InputError, match="is no project"):
        run_sweep(tmp_path, {}, Observer())


def test_arms_alternate_and_one_that_is_refused_stops_no_other(store_template, tmp_path, monkeypatch):
    def made_up_tuning(settings, observer, parent_run_id):
        asked.append((settings.seed, settings.layout, settings.reuse, settings.registers, settings.trials))
        if (settings.seed, settings.layout) == (1, "channels_first"):
            raise InputError("Refused.")
        run = SyntheticRun(tasks=1, trials=3, slowdown=len(asked))
        run_id = track(run, parent_run_id=parent_run_id, run_name=settings.run_name)
        return summarise(read_state(RunFolder.of(run_id).journal))

    asked = []
    monkeypatch.setattr("tvmflow.workflows.sweep.run_tuning", made_up_tuning)
    (tmp_path / "project.yaml").write_text(
        "model: segnet\nreuse: true\nalias: champion\nsweep: {layout: [nhwc, nchw], seed: [0, 1]}"
    )
    with own_store(store_template, tmp_path) as client:
        result, page = run_sweep(tmp_path, {"trials": "3", "time": None}, Observer())
    layouts = ("channels_last", "channels_first")
    assert asked == [(seed, layout, False, False, 3) for seed in (0, 1) for layout in layouts]
    assert [(arm.finished, arm.failed) for arm in result.arms] == [(2, 0), (1, 1)]
    assert result.errors == ("layout=channels_first seed=1: Refused.",)
    assert [run.name for run in result.comparison.runs] == [f"layout={layout} seed=0" for layout in layouts]
    assert client.get_run(result.run_id).info.status == "FAILED"
    assert (artifacts(client, result.run_id) / "comparison.html").read_text() == page


@pytest.mark.scenario
def test_two_strategies_over_three_seeds_end_with_their_table(store_template, tmp_path):
    site = Site(tmp_path, store_template)
    (tmp_path / "mine.py").write_text(OWN_STRATEGY)
    (tmp_path / "project.yaml").write_text(
        "model: my net.onnx\nlayout: channels_last\nalias: champion\n"
        "sweep:\n  strategy: [descent, 'mine.py:replay']\n  seed: [0, 1, 2]\n"
    )
    ran = site.run("sweep", ".", "--task-trials", 2, "--tasks", "*conv*")
    assert ran.returncode == 0, ran.stderr
    rows = ran.stdout.splitlines()[-2:]
    assert [row.split()[:2] for row in rows] == [["strategy=descent", "3"], ["strategy=mine.py:replay", "3"]]
    assert all(" to " in row and "75%" in row for row in rows)

    (parent,) = [run for run in site.runs() if "tvmflow.sweep" in run.data.tags]
    arms = [run for run in site.runs() if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert [run.info.status for run in (parent, *arms)] == ["FINISHED"] * 7
    assert {(run.data.metrics["tasks/reused"], run.data.params["reuse"]) for run in arms} == {(0, "false")}
    assert all(0 < run.data.metrics["trials/total"] <= 2 for run in arms)
    assert site.client.search_registered_models() == []
    result = json.loads((artifacts(site.client, parent.info.run_id) / "sweep.json").read_text())
    assert len(result["arms"]) == 2
    for arm in result["arms"]:
        latencies = sorted(
            site.client.get_run(run_id).data.metrics["latency_ms"] for run_id in arm["run_ids"]
        )
        assert [arm["latency_ms"][end] for end in ("low", "median", "high")] == latencies


@pytest.mark.scenario
def test_sync_ends_a_killed_sweep_with_what_its_finished_runs_found(store_template, tmp_path, monkeypatch):
    site = Site(tmp_path, store_template)
    (tmp_path / "project.yaml").write_text(
        "model: my net.onnx\nlayout: channels_last\nmeasure: none\nsweep: {trials: [0], seed: [0, 1, 2]}\n"
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", site.store)
    monkeypatch.setenv("TVMFLOW_HOME", str(site.home))
    with site.start("sweep", ".") as process:
        wait_until(lambda: process.poll() is not None or site.journals(), 600)
        (parent_id,) = [run.info.run_id for run in site.runs() if "tvmflow.sweep" in run.data.tags]
        assert "still going on" in run_command("sync", parent_id, status=2)
        wait_until(
            lambda: process.poll() is not None or sum(bool(p.stat().st_size) for p in site.journals()) == 2,
            600,
        )
        process.kill()
        process.wait()
    assert "stopped after 1 of its 3 runs" in run_command("sync", parent_id)
    assert sorted(run.info.status for run in site.runs()) == ["FINISHED", "KILLED", "KILLED"]
    (arm,) = json.loads((artifacts(site.client, parent_id) / "sweep.json").read_text())["arms"]
    assert (arm["finished"], arm["failed"]) == (1, 0)
    assert "up to date" in run_command("sync", parent_id)
    assert "No run is waiting" in run_command("sync")


def test_sync_finds_a_sweep_that_lost_its_store_and_counts_its_last_run(
    store_template, tmp_path, monkeypatch
):
    def tuned_and_then_cut_off(settings, observer, parent_run_id):
        track(SyntheticRun(tasks=1, trials=3), parent_run_id=parent_run_id, run_name=settings.run_name)
        assert "No run is waiting" in run_command("sync")
        patch.setenv("MLFLOW_TRACKING_URI", "nowhere://")
        raise KeyboardInterrupt

    monkeypatch.setattr("tvmflow.workflows.sweep.run_tuning", tuned_and_then_cut_off)
    (tmp_path / "project.yaml").write_text("model: segnet\nsweep: {layout: [nhwc, nchw]}")
    with own_store(store_template, tmp_path) as client:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            run_sweep(tmp_path, {}, Observer())
        (parent,) = client.search_runs(["0"], "attributes.status = 'RUNNING'")
        assert "stopped after 1 of its 2 runs" in run_command("sync")
        assert not RunFolder.of(parent.info.run_id).root.exists()
    ended = client.get_run(parent.info.run_id)
    assert ended.info.status == "KILLED"
    assert "channels" in ended.data.tags["mlflow.note.content"]
