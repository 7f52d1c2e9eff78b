import dataclasses
import json
import shutil

import pytest

import tvmflow
from tests.support.synthetic_run import ENVIRONMENT, SyntheticRun
from tests.support.tracked import HOSTILE, open_run, track, with_hostile_names
from tvmflow.cli import main
from tvmflow.journal import events
from tvmflow.journal.file import Journal, read_state
from tvmflow.journal.folder import RunFolder
from tvmflow.tracking.runs import find_run

RUN = SyntheticRun(tasks=3, trials=30)
AWKWARD_NAME = 'Bob\'s "100%" [bold]run_'


@pytest.fixture(scope="module")
def fast(client):
    run_id = track(RUN, run_name=AWKWARD_NAME)
    client.create_registered_model("net")
    client.create_model_version("net", f"runs:/{run_id}/model", run_id)
    client.set_registered_model_alias("net", "champion", 1)
    shutil.rmtree(RunFolder.of(run_id).root)
    return run_id


@pytest.fixture(scope="module")
def slow(client):
    return track(dataclasses.replace(RUN, slowdown=1.3, seed=1))


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as exited:
            main([str(argument) for argument in arguments])
        return exited.value.code, *capsys.readouterr()

    return run


def test_a_run_is_found_by_id_prefix_name_or_alias(fast):
    for reference in (fast, fast[:6], AWKWARD_NAME, "net@champion", "models:/net@champion", "models:/net/1"):
        assert find_run(reference) == fast


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("0" * 32, "no run"),
        ("' OR 1=1 --", "no run"),
        ("%", "no run"),
        ("net@nobody", "registry has no"),
        ("", "no run"),
    ],
)
def test_an_unknown_run_is_bad_input(run, fast, reference, words):
    status, _, error = run("report", reference)
    assert (status, words in error) == (2, True), error


def test_a_name_of_two_runs_lists_both(run, client):
    twins = [client.create_run("0", run_name="twin").info.run_id for _ in range(2)]
    status, _, error = run("report", "twin")
    assert status == 2 and all(run_id in error for run_id in twins)
    assert "has no journal" in run("report", twins[0])[2]


def test_runs_lists_tuning_runs_without_their_retries(run, fast, slow):
    listed = {row["run_id"]: row for row in json.loads(run("runs", "Synthetic", "--json")[1])}
    assert listed.keys() >= {fast, slow} and not any("retry" in row["name"] for row in listed.values())
    assert listed[fast]["trials"] == 30 and listed[fast]["latency_ms"] < listed[slow]["latency_ms"]
    assert AWKWARD_NAME in run("runs")[1]
    assert run("runs", "other")[1].startswith("No tuning runs")
    assert "Did you mean 'Default'" in run("runs", "--experiment", "defualt")[2]


def test_a_report_is_built_from_the_artifacts_alone(run, fast, tmp_path):
    assert run("report", "net@champion", "--html", tmp_path / "new folder" / "r.html")[0] == 0
    assert "3 tasks (2 ok, 1 resolved), 30 trials" in (tmp_path / "new folder" / "r.html").read_text()
    assert run("report", fast, "--html", tmp_path)[0] == 2


def test_compare_gives_the_same_figures_in_every_form(run, fast, slow, tmp_path):
    status, printed, _ = run("compare", fast, slow, "--html", tmp_path / "c.html")
    parsed, frame = json.loads(run("compare", fast, slow, "--json")[1]), tvmflow.compare([fast, slow])
    assert status == 0 and parsed["settings"] == {"seed": ["0", "1"]}
    assert list(frame.columns) == ["task", "ms_A", "ms_B", "effect_ms_B", "change_B", "verdict_B"]
    assert list(frame.effect_ms_B) == [task["changes"]["B"]["effect_ms"] for task in parsed["tasks"]]
    sums = [each["estimated_latency_ms"] for each in frame.attrs["runs"]]
    assert frame.effect_ms_B.sum() == pytest.approx(sums[1] - sums[0])
    for view in (printed, (tmp_path / "c.html").read_text()):
        assert "B is slower than A" in view
        assert all(f"{change:+.1%}" in view for change in frame.change_B)


def test_the_gate_fails_only_past_its_limit(run, fast, slow):
    status, printed, error = run("compare", fast, slow, "--fail-if-slower", "5%", "--json")
    assert (status, "over the limit of 5%" in error, len(json.loads(printed)["runs"])) == (1, True, 2)
    assert run("compare", fast, slow, "--fail-if-slower", "500%")[0] == 0
    assert run("compare", slow, fast, "--fail-if-slower", "5%")[0] == 0
    assert run("compare", slow, fast, "--fail-if-slower", "soon")[0] == 2
    assert run("compare", fast)[0] == 2


def test_other_hardware_is_warned_of_and_names_are_printed_as_they_are(run, fast):
    elsewhere = dataclasses.replace(RUN, environment=ENVIRONMENT.model_copy(update={"device": "[red]Board"}))
    other = track(elsewhere, with_hostile_names)
    _, printed, error = run("compare", fast, other)
    assert "Different hardware" in error
    assert all(words in printed for words in (*HOSTILE, "[red]Board", "only in A", "only in B"))
    with pytest.warns(UserWarning) as warned:
        tvmflow.compare([fast, other])
    assert "Different hardware" in str(warned[0].message)


def test_sync_completes_a_killed_run_and_leaves_a_live_one(run, client):
    run_id = open_run(RUN)
    with Journal(RunFolder.of(run_id).journal) as journal:
        for event in list(RUN.story(run_id))[:20]:
            journal.append(event)
        assert "No run is waiting" in run("sync")[1]
        assert "still going on" in run("sync", run_id)[2]
    assert f"tvmflow resume {run_id}" in run("sync")[1]
    synced = client.get_run(run_id)
    assert (synced.info.status, synced.data.metrics["trials/total"]) == ("KILLED", journal.state.trials)
    assert read_state(journal.path).end == events.RunEnded(exit_status=130, message="Its process was killed.")
    assert "No run is waiting" in run("sync")[1]


def test_sync_needs_the_machine_that_tuned(run, fast):
    status, _, error = run("sync", fast)
    assert (status, "has no journal" in error) == (2, True)
