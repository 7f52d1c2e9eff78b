import gc
import os

import pytest
from hypothesis import settings

from tests.support.sealed import is_sealed

# Before any library is imported: each of these reports usage by default.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

gc.set_threshold(100_000)  # As the command line does: the libraries hold many objects, and none is garbage.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    if not is_sealed():
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("ray")])
        items[:] = [item for item in items if not item.get_closest_marker("ray")]


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep tests out of the developer's own runs and store, and from waiting for each other's timings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TVMFLOW_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("TVMFLOW_LEASE_DIR", str(tmp_path_factory.mktemp("lease")))
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_NAME"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def store_template(tmp_path_factory):
    """The file of an empty store, for `tests.support.site.copy_store`."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    folder = tmp_path_factory.mktemp("template")
    SqlAlchemyStore(f"sqlite:///{folder / 'mlflow.db'}", str(folder / "mlruns")).engine.dispose()
    return folder / "mlflow.db"


@pytest.fixture(scope="module")
def client(store_template, tmp_path_factory):
    """Of an empty store that a module's tests share."""
    from tests.support.tracked import own_store

    with own_store(store_template, tmp_path_factory.mktemp("store")) as client:
        yield client
