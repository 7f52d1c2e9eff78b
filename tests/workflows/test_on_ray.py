"""Tuning on a real Ray cluster."""

import json
import re
import signal

import filelock
import numpy as np
import pytest

import tvmflow
from tests.support.ray_cluster import ray_cluster
from tests.support.site import Site, events_of, finish
from tvmflow.journal import events

pytestmark = pytest.mark.ray

TUNE = (
    "tune",
    "my net.onnx",
    "--executor",
    "ray",
    "--name",
    "net",
    "--threads",
    1,
    "--layout",
    "channels_last",
)


@pytest.fixture
def site(store_template, tmp_path):
    return Site(tmp_path, store_template)


def test_a_run_outlives_one_of_its_two_nodes(site, tmp_path, monkeypatch):
    def passed(happenings):
        return sum(isinstance(event, events.TrialPassed) for event in happenings)

    def is_under_way(happenings):
        return passed(happenings) >= 3 and any(tmp_path.glob("other/temporary/*/objects/*.o"))

    # Each node has a folder of its own, as it would on a machine of its own.
    nodes = [{"env_vars": {"TVMFLOW_HOME": str(tmp_path / name)}} for name in ("head", "other")]
    with ray_cluster(*nodes) as cluster, site.start(*TUNE, "--trials", 24, "--json") as process:
        site.wait_for(process, is_under_way)
        (journal,) = site.journals()
        halfway = passed(events_of(journal)) + 3
        site.wait_for(process, lambda happenings: passed(happenings) >= halfway)
        (other,) = cluster.worker_nodes
        # Held still, since so small a search could end before the node has.
        process.send_signal(signal.SIGSTOP)
        cluster.remove_node(other, allow_graceful=False)
        with filelock.FileLock(next(tmp_path.glob("other/temporary/*/in-use")), timeout=300):
            process.send_signal(signal.SIGCONT)
        ran = finish(process)
    assert ran.returncode == 0, ran.stderr
    summary = json.loads(ran.stdout)
    assert (summary["verified"], summary["model_uri"]) == (True, "models:/net/1")
    assert (summary["trials"]["failed"], summary["failures"]) == (0, [])

    told = "\n".join(summary["notices"])
    (lost,) = re.findall(r"The node (\S+) was lost", told)
    timings = dict(re.findall(r"The node (\S+) ran [1-9]\d* builds and searches, and (\d+) timings", told))
    assert lost.endswith(other.node_id[:6]) and "isn't used" not in told
    assert len(timings) == 2 and all(map(int, timings.values())), told

    (run,) = site.runs()
    assert (run.info.status, run.data.params["executor"]) == ("FINISHED", "ray")
    assert sum(map(int, timings.values())) >= passed(events_of(journal)) > halfway + 1
    assert [path.name for path in (tmp_path / "head" / "temporary").iterdir() if path.is_dir()] == []

    monkeypatch.setenv("MLFLOW_TRACKING_URI", site.store)
    np.testing.assert_allclose(tvmflow.load_model("net")(site.image)["features"], site.features, atol=1e-4)
