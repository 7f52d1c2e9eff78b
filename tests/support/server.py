"""A real `mlflow server` on loopback, which a test can freeze, kill and start again."""

import os
import socket
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests

from tests.support.waiting import has_ended, wait_until


class Server:
    def __init__(self, store, folder, options=(), variables=(), certificate=None):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        self._store, self._folder = store, folder
        self._options, self._variables, self._certificate = options, dict(variables), certificate

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        command = [
            sys.executable,
            "-m",
            "mlflow",
            "server",
            "--backend-store-uri",
            self._store,
            "--workers",
            "1",
        ]
        command += ["--artifacts-destination", "artifacts", "--host", "127.0.0.1", "--port", str(self.port)]
        command += self._options
        variables = os.environ | {
            **self._variables,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_MODEL_CATALOG_URI": "",
        }
        with (self._folder / "server.log").open("w") as log:
            self._process = psutil.Popen(command, cwd=self._folder, env=variables, stdout=log, stderr=log)
        try:
            wait_until(self._is_up, 600)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        processes = self._processes()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        wait_until(lambda: all(has_ended(process.pid) for process in processes))

    @contextmanager
    def frozen(self):
        """It accepts connections, and answers none."""
        processes = self._processes()
        for process in processes:
            process.suspend()
        try:
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def _processes(self):
        with suppress(psutil.NoSuchProcess):
            return [*self._process.children(recursive=True), self._process]
        return []

    def _is_up(self):
        assert self._process.poll() is None, (self._folder / "server.log").read_text()
        with suppress(requests.RequestException):
            return requests.get(f"{self.url}/health", timeout=5, verify=self._certificate).ok
