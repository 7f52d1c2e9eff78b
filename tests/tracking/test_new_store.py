import pytest
from mlflow import MlflowClient
from mlflow.store.db import utils

from tvmflow.tracking.new_store import create_if_missing


def interrupt(engine):
    raise KeyboardInterrupt


def test_a_store_appears_whole_or_not_at_all(tmp_path, monkeypatch):
    path = tmp_path / "my store" / "mlflow.db"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{path}")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(utils, "_upgrade_db", interrupt)
        create_if_missing()
    assert list(path.parent.iterdir()) == []

    create_if_missing()
    assert list(path.parent.iterdir()) == [path]
    run = MlflowClient().create_run("0")
    assert str(tmp_path / "mlruns") in run.info.artifact_uri
    create_if_missing()
    assert MlflowClient().get_run(run.info.run_id).info.status == "RUNNING"
