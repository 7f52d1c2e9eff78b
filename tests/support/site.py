"""A user's folder with its own store, and the product run in it as real processes."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from mlflow import MlflowClient

from tests.support.waiting import wait_until
from tvmflow.journal.file import Reader

ROOT = Path(__file__).parents[2]
PATIENCE = 900


def write_model(path, seed=0):
    """Write a convolution with a ReLU, and return an input with the output that it must give."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18]>
        net (float[1,8,16,16] image) => (float[1,16,16,16] features) {
            mixed = Conv(image, weight)
            features = Relu(mixed)
        }""")
    random = np.random.default_rng(seed)
    weight = random.standard_normal((16, 8, 1, 1), dtype="float32")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    onnx.save(model, path)
    image = random.standard_normal((1, 8, 16, 16), dtype="float32")
    return image, np.maximum(np.einsum("oi,nihw->nohw", weight[:, :, 0, 0], image), 0)


def copy_store(template, folder):
    """Copy an empty store, which is much quicker than migrating a new one, and return its address."""
    path = shutil.copyfile(template, folder / "mlflow.db")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE experiments SET artifact_location = ?", [str(folder / "mlruns" / "0")])
    return f"sqlite:///{path}"


class Site:
    def __init__(self, folder, template):
        self.folder = folder
        self.home = folder / "home"
        self.store = copy_store(template, folder)
        self.client = MlflowClient(self.store)
        self.image, self.features = write_model(folder / "my net.onnx")
        # No MLFLOW_TRACKING_URI: the store is MLflow's default, in the working folder.
        self.variables = {
            "TVMFLOW_HOME": str(self.home),
            "PYTHONPATH": str(ROOT),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        }

    @contextmanager
    def start(self, *arguments, module="tvmflow", variables=(), **options):
        environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
        with subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=self.folder,
            env=environment | self.variables | dict(variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            return finish(process)

    def summary(self, *arguments, **options):
        ran = self.run(*arguments, "--json", **options)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    def runs(self):
        return self.client.search_runs(["0"])

    def journals(self):
        return list(self.home.glob("runs/*/journal.jsonl"))

    def wait_for(self, process, condition):
        """Wait until the only journal's events meet the condition, and return the run's id."""

        def met():
            assert process.poll() is None, process.communicate()[1]
            return any(condition(events_of(path)) for path in self.journals())

        wait_until(met, PATIENCE)
        return self.journals()[0].parent.name


def finish(process):
    printed = process.communicate(timeout=PATIENCE)
    return subprocess.CompletedProcess(process.args, process.returncode, *printed)


def events_of(journal):
    return [entry.event for entry in Reader(journal).new_entries()]
