"""Signals, kills, a full disk and a neighbour, with real processes."""

import json
import shutil
import signal
import socket
import sys

import onnx
import psutil
import pytest

from tests.compiler.lowering.tiled.graphs import RandomGraph
from tests.support.site import Site, events_of, finish
from tests.support.waiting import has_ended, wait_until
from tvmflow.domain.candidate import Origin
from tvmflow.journal import events
from tvmflow.journal.file import Reader

pytestmark = [pytest.mark.scenario, pytest.mark.skipif(sys.platform != "linux", reason="uses Linux signals")]

TUNE = ("tune", "my net.onnx", "--name", "net", "--layout", "channels_last")


@pytest.fixture
def site(tmp_path, store_template):
    return Site(tmp_path, store_template)


def write_chain(site, seed=0):
    """Write a model with enough tasks for 40 trials to leave some of its candidates untried."""
    graph = RandomGraph(seed)
    x = graph.input(1, 8, 16, 16)
    for channels in (16, 32, 48, 64, 32, 16):
        x = graph.node("Conv", x, graph.weight(channels, graph.shapes[x][1], 1, 1, fan_in=32))
    onnx.save(graph.model(x), site.folder / "my net.onnx")


def trials(happenings):
    return [
        (event.workload, event.candidate.model_dump_json(exclude={"trace"}))
        for event in happenings
        if isinstance(event, events.TrialPassed | events.TrialFailed)
        and event.candidate.origin is Origin.SEARCH
    ]


def wait_for_another_trial(site, process):
    done = sum(len(trials(events_of(journal))) for journal in site.journals())
    return site.wait_for(process, lambda happenings: len(trials(happenings)) > done)


def interrupt_as_mlflow_run_does(site):
    with site.start(*TUNE, "--trials", 40) as process:
        run_id = wait_for_another_trial(site, process)
        coordinator = psutil.Process(process.pid)
        coordinator.suspend()
        refused = site.run("resume", run_id)
        coordinator.resume()
        assert (refused.returncode, "still going on" in refused.stderr) == (2, True), refused.stderr
        workers = coordinator.children(recursive=True)
        process.send_signal(signal.SIGINT)
        process.terminate()
        ran = finish(process)
    assert ran.returncode == 130, ran.stderr
    assert ran.stderr.count(f"tvmflow resume {run_id}") == 1
    assert "Traceback" not in ran.stderr, ran.stderr
    assert workers and all(has_ended(worker.pid) for worker in workers)
    assert events_of(site.journals()[0])[-1].exit_status == 130
    return run_id


def refuse_a_changed_model(site, run_id):
    write_chain(site, seed=1)
    refused = site.run("resume", run_id)
    assert (refused.returncode, "has changed" in refused.stderr) == (2, True), refused.stderr
    write_chain(site)


def refuse_another_machine(site, run_id):
    """There is one machine here, so the journal is made to say that the run began on another."""
    (journal,) = site.journals()
    written, device = journal.read_text(), events_of(journal)[0].environment.device
    changed = written.replace(device, f"no {device}")  # A shorter journal would give way to the store's.
    journal.write_text(changed)
    refused = site.run("resume", run_id)
    assert refused.returncode == 2, refused.stderr
    assert f"its device was no {device}, and is now {device}" in refused.stderr
    assert journal.read_text() == changed
    journal.write_text(written)


def run_out_of_space(site, run_id):
    """A limit on the size of its files is a full disk to the process that has it."""
    with site.start("resume", run_id[:8]) as process:
        wait_for_another_trial(site, process)
        limit = site.journals()[0].stat().st_size + 20
        psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (limit, limit))
        ran = finish(process)
    assert ran.returncode == 3, ran.stderr
    assert "Free some space" in ran.stderr and f"tvmflow resume {run_id}" in ran.stderr
    assert "Traceback" not in ran.stderr, ran.stderr


def kill_while_writing(site, run_id):
    with site.start("resume", run_id) as process:
        wait_for_another_trial(site, process)
        workers = psutil.Process(process.pid).children(recursive=True)
    wait_until(lambda: all(has_ended(worker.pid) for worker in workers))
    with site.journals()[0].open("a") as journal:
        journal.write('{"version": 1, "numb')


def test_one_run_lives_through_every_kind_of_stop(site):
    write_chain(site)
    run_id = interrupt_as_mlflow_run_does(site)
    refuse_a_changed_model(site, run_id)
    refuse_another_machine(site, run_id)
    run_out_of_space(site, run_id)
    kill_while_writing(site, run_id)
    (journal,) = site.journals()
    before = trials(events_of(journal))

    summary = site.summary("resume", run_id)
    assert (summary["run_id"], summary["model_uri"], summary["verified"]) == (run_id, "models:/net/1", True)
    after = trials(events_of(journal))
    assert after[: len(before)] == before
    assert len(before) < len(set(after)) == len(after) == summary["trials"]["total"] <= 40
    numbers = [entry.number for entry in Reader(journal).new_entries()]
    assert numbers == list(range(1, len(numbers) + 1))
    assert [run.info.status for run in site.runs()] == ["FINISHED"]
    history = site.client.get_metric_history(run_id, "estimated_latency_ms")
    assert len({(point.step, point.timestamp) for point in history}) == len(history) > 0
    assert len(site.client.search_model_versions()) == 1
    assert not [*site.home.glob("runs/*/scratch"), *site.home.glob("temporary/*/")]

    left_by_a_late_kill = site.home / "temporary" / "left"
    left_by_a_late_kill.mkdir()
    assert site.summary("resume", run_id)["model_uri"] == "models:/net/1"
    assert not left_by_a_late_kill.exists()

    shutil.rmtree(site.home)
    longer = site.summary("resume", run_id, "--time", "1s")
    assert (longer["run_id"], longer["verified"]) == (run_id, True)
    assert trials(events_of(journal))[: len(after)] == after
    assert longer["search_seconds"] > summary["search_seconds"]


def test_two_runs_at_once_share_a_new_store(site):
    (site.folder / "mlflow.db").unlink()
    arguments = (*TUNE, "--trials", 2, "--experiment", "shared", "--json")
    with site.start(*arguments) as first, site.start(*arguments) as second:
        both = [finish(first), finish(second)]
    assert [ran.returncode for ran in both] == [0, 0], both[0].stderr + both[1].stderr
    assert {json.loads(ran.stdout)["model_uri"] for ran in both} == {"models:/net/1", "models:/net/2"}
    listed = site.run("models")
    assert listed.stdout.count(" champion ") == 1


def test_a_server_that_is_down_gives_status_3_and_never_its_password(site):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        ran = site.run(*TUNE, "--debug", variables={"MLFLOW_TRACKING_URI": f"http://ann:hunter2@{address}"})
    assert ran.returncode == 3
    assert address in ran.stderr
    assert "hunter2" not in ran.stdout + ran.stderr
    assert not site.journals()
