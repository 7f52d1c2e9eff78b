"""Two users who share nothing but an `mlflow server`, with PostgreSQL and proxied artifacts."""

import shutil

import mlflow
import numpy as np
import pytest

import tvmflow
from tests.support.postgres import postgres, programs
from tests.support.server import Server
from tests.support.site import Site
from tvmflow.tracking import runs
from tvmflow.workflows.export import export

pytestmark = [pytest.mark.scenario, pytest.mark.skipif(not programs(), reason="PostgreSQL isn't installed")]

OPTIONS = {"name": "net", "layout": "channels_last", "threads": 1}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with postgres() as database, Server(database, tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="module")
def first(server, store_template, tmp_path_factory):
    """The first user's site and summary. Nothing of that user's cache is left."""
    site = Site(tmp_path_factory.mktemp("first"), store_template)
    flags = [text for name, value in OPTIONS.items() for text in (f"--{name}", value)]
    variables = {"MLFLOW_TRACKING_URI": server.url, "LOGNAME": "first"}
    summary = site.summary("tune", "my net.onnx", "--trials", 3, *flags, variables=variables)
    shutil.rmtree(site.home)
    return site, summary


@pytest.fixture
def client(server, first, tmp_path, monkeypatch):
    """This process becomes a second user, with an empty cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TVMFLOW_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    monkeypatch.setenv("LOGNAME", "second")
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
    return mlflow.MlflowClient()


def test_a_team_shares_runs_records_and_models(first, client, tmp_path):
    site, summary = first
    run = client.get_run(summary["run_id"])
    assert (summary["verified"], summary["model_uri"], summary["tasks"]["reused"]) == (
        True,
        "models:/net/1",
        0,
    )
    assert (run.info.status, run.data.tags["mlflow.user"]) == ("FINISHED", "first")
    assert run.info.artifact_uri.startswith("mlflow-artifacts:")
    assert client.get_model_version_download_uri("net", "1").startswith("mlflow-artifacts:")
    assert site.runs() == []

    loaded = tvmflow.load_model("net")(site.image)
    served = mlflow.pyfunc.load_model("models:/net@champion").predict({"image": site.image})
    for outputs in (loaded, served):
        np.testing.assert_allclose(outputs["features"], site.features, atol=1e-4)

    second = tvmflow.tune(site.folder / "my net.onnx", trials=0, experiment="another", **OPTIONS)
    assert (second.exit_status, second.verified, second.model_uri) == (0, True, "models:/net/2")
    assert second.tasks.reused == second.tasks.total > 0
    assert client.get_run(second.run_id).data.tags["mlflow.user"] == "second"
    assert not any("wasn't" in notice or "weren't" in notice for notice in second.notices)

    assert [each.run_id for each in runs.list_runs("my net", None, 10)] == [second.run_id, run.info.run_id]
    for reference in (run.info.run_id[:8], run.info.run_name, "net/1"):
        assert runs.find_run(reference) == run.info.run_id
    assert len(tvmflow.compare([run.info.run_id, second.run_id])) == second.tasks.total
    export("models:/net/1", tmp_path / "shipped")
    shipped = tvmflow.load_model(tmp_path / "shipped")(site.image)
    np.testing.assert_allclose(shipped["features"], site.features, atol=1e-4)
