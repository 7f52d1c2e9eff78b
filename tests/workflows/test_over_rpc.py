"""Whole runs through a real RPC tracker, whose servers come and go."""

import json
import signal

import numpy as np
import pytest

from tests.support.rpc import running_tracker
from tests.support.site import Site, events_of, finish
from tvmflow.journal import events
from tvmflow.journal.file import read_state

pytestmark = pytest.mark.scenario

PASSWORD = "hunter2"
TRIALS = 12


def trials(happenings):
    passed = (event for event in happenings if isinstance(event, events.TrialPassed))
    return sum(event.candidate.origin == "search" for event in passed)


@pytest.fixture(scope="module")
def site(tmp_path_factory, store_template):
    return Site(tmp_path_factory.mktemp("site"), store_template)


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    with running_tracker(tmp_path_factory.mktemp("rpc")) as tracker:
        yield tracker


@pytest.fixture(scope="module")
def servers(tracker):
    return tracker.add_servers(2)


@pytest.fixture(scope="module")
def tuned(site, tracker, servers):
    """A run with two servers, of which one is killed halfway."""
    address = f"{tracker.address.replace('//', f'//ann:{PASSWORD}@')}?wait=2s&token={PASSWORD}"
    options = ("--measure", address, "--trials", TRIALS, "--layout", "channels_last", "--json")
    with site.start("tune", "my net.onnx", *options) as process:
        site.wait_for(process, lambda happenings: trials(happenings) >= TRIALS // 2)
        process.send_signal(signal.SIGSTOP)  # However fast the rest is, it comes after the kill.
        before = [server.sessions for server in servers]
        servers[0].kill()
        process.send_signal(signal.SIGCONT)
        ran = finish(process)
    assert ran.returncode == 0, ran.stderr
    return ran, json.loads(ran.stdout), before


def test_a_run_outlives_one_of_its_two_servers(site, servers, tuned):
    _, summary, sessions_before = tuned
    assert min(sessions_before) > 1
    assert servers[1].sessions > sessions_before[1]
    assert summary["verified"]
    assert summary["trials"] == {"total": TRIALS, "valid": TRIALS, "failed": 0}
    assert summary["failures"] == []
    assert summary["latency_ms"] > 0
    assert summary["reference_latency_ms"] is None

    version = site.client.get_model_version_by_alias("my net", "champion")
    assert summary["model_uri"].endswith(f"/{version.version}")
    run = site.client.get_run(summary["run_id"])
    assert run.data.tags["tvmflow.device"].endswith("over RPC)")
    state = read_state(site.journals()[0])
    assert run.data.params["threads"] == str(state.start.environment.threads)
    assert state.roofline
    assert state.profile.keys() == state.tasks.keys()


def test_the_registered_model_gives_right_values(site, tuned, monkeypatch):
    import tvmflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", site.store)
    outputs = tvmflow.load_model(tuned[1]["model_uri"])({"image": site.image})
    np.testing.assert_allclose(outputs["features"], site.features, atol=1e-5)


def test_the_password_is_written_nowhere(site, tuned):
    assert PASSWORD not in tuned[0].stdout + tuned[0].stderr
    files = [path for path in site.folder.rglob("*") if path.is_file()]
    assert {"mlflow.db", "journal.jsonl", "report.html"} <= {path.name for path in files}
    assert [path for path in files if PASSWORD.encode() in path.read_bytes()] == []


def test_a_run_with_no_device_left_stops_and_is_resumed(site, tracker, servers, tuned):
    run_id = tuned[1]["run_id"]
    with site.start("resume", run_id, "--time", "10m") as process:
        site.wait_for(process, lambda happenings: sum(isinstance(e, events.RunResumed) for e in happenings))
        servers[1].kill()
        stopped = finish(process)
    assert stopped.returncode == 3
    assert "No device has been available for 2 s" in stopped.stderr
    assert f"tvmflow resume {run_id}" in stopped.stderr
    assert not any(isinstance(event, events.TrialFailed) for event in events_of(site.journals()[0]))

    tracker.add_servers()
    summary = site.summary("resume", run_id, "--time", "1s")
    assert summary["verified"]
    assert summary["trials"]["valid"] >= TRIALS
