"""A registered model behind MLflow's own servers, on loopback."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import mlflow
import numpy as np
import psutil
import pytest
import requests

from tests.registry.releases import FinishedRun, give_other_kernels, scale_of
from tests.runtime.libraries import affine, build
from tests.support.tracked import own_store
from tests.support.waiting import wait_until
from tvmflow.registry.download import locate
from tvmflow.workflows.export import export

pytestmark = pytest.mark.scenario


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(affine(), tmp_path_factory.mktemp("affine"))


@contextmanager
def mlflow_server(*arguments, folder, probe):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", *arguments, "--host", "127.0.0.1", "--port", str(port)]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"PATH": path, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    url, log = f"http://127.0.0.1:{port}", folder / "server.log"

    def is_up():
        assert server.poll() is None, log.read_text()
        with suppress(requests.RequestException):
            return requests.get(url + probe, timeout=5).ok

    with (
        log.open("w") as file,
        psutil.Popen(command, cwd=folder, env=variables, stdout=file, stderr=file) as server,
    ):
        try:
            wait_until(is_up, 600)
            yield url, server
        finally:
            for process in [*server.children(recursive=True), server]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def ask(url, number):
    x = np.full((2 + 2 * (number % 2), 3), number)
    body = {"inputs": {"x": x.tolist(), "shift": [[0.5]] * len(x)}}
    answer = requests.post(f"{url}/invocations", json=body, timeout=120)
    return answer.json()["predictions"]["y"] == (2 * x + 0.5).tolist()


def test_eight_clients_get_right_answers_and_memory_stays_level(built, store_template, tmp_path):
    with own_store(store_template, tmp_path) as client:
        FinishedRun(client, built).release(name="served")
        serve = ("models", "serve", "-m", "models:/served@champion", "--env-manager", "local")
        with (
            mlflow_server(*serve, folder=tmp_path, probe="/ping") as (url, server),
            ThreadPoolExecutor(8) as pool,
        ):
            resident = []
            for count in (200, 1000):
                assert all(pool.map(ask, [url] * count, range(count)))
                resident.append(sum(one.memory_info().rss for one in server.children(recursive=True)))
            assert resident[1] - resident[0] < 4 * 2**20
            for body in ({"inputs": {"x": [[1, 2, 3]], "shift": [[0]]}}, {"inputs": {"z": [1]}}, {}):
                assert requests.post(f"{url}/invocations", json=body, timeout=120).status_code == 400
            assert ask(url, 7)


def test_mlflow_models_predict(built, store_template, tmp_path):
    (tmp_path / "in.json").write_text(json.dumps({"inputs": {"x": [[1, 2, 3]] * 2, "shift": [[0], [1]]}}))
    with own_store(store_template, tmp_path) as client:
        FinishedRun(client, built, agrees=None).release(name="batch")
        command = "mlflow models predict -m models:/batch/1 -i in.json -o out.json --env-manager local"
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        subprocess.run(
            [sys.executable, "-m", *command.split()],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            check=True,
        )
    assert json.loads((tmp_path / "out.json").read_text())["predictions"]["y"] == [[2, 4, 6], [3, 5, 7]]


def test_through_a_tracking_server_that_proxies_artifacts(built, store_template, tmp_path):
    with own_store(store_template, tmp_path):
        store = ("--backend-store-uri", mlflow.get_tracking_uri(), "--artifacts-destination", "artifacts")
        with mlflow_server("server", *store, "--workers", "1", folder=tmp_path, probe="/health") as (url, _):
            mlflow.set_tracking_uri(url)
            client = mlflow.MlflowClient()
            experiment = client.create_experiment("team")
            for number in (1, 2):
                registration = FinishedRun(client, built, experiment=experiment).release(name="shared")
                assert registration.version == number
                give_other_kernels(client, "shared")
            assert "side by side" in registration.alias_note
            export("shared", tmp_path / "shipped")
            assert locate("shared").location.startswith("mlflow-artifacts:")
            assert scale_of("shared") == scale_of(tmp_path / "shipped") == 2
