"""Fill the working folder's store as users of a released commit would. That commit's Python runs this."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import mlflow
import numpy as np
import onnx
import onnx.parser
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

import tvmflow

TVMFLOW = [sys.executable, "-m", "tvmflow"]
NET = """<ir_version: 8, opset_import: ["": 18]>
    net (float[N,8,16,16] x) => (float[N,16,16,16] y) { mixed = Conv(x, w)  y = Relu(mixed) }"""
LOOKUP = """<ir_version: 8, opset_import: ["": 18]>
    lookup (int64[1,3] x) => (float[1,3,4] y) { y = Gather(w, x) }"""
RANKS = """<ir_version: 8, opset_import: ["": 18]>
    ranks (float[1,4] x) => (float[1,2] y, int64[1,2] at) <int64[1] k = {2}> { y, at = TopK(x, k) }"""
KERNEL = """from tvm import te
from factors import FACTOR

def scale():
    x = te.placeholder((4, 64), name="x")
    return te.compute((4, 64), lambda i, j: x[i, j] * FACTOR, name="y")
"""
random = np.random.default_rng(0)
stored = {}
"""The name of the example that each stored model must compute."""


def write_onnx(name, text, shape):
    model, weight = onnx.parser.parse_model(text), random.standard_normal(shape, dtype="float32")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, f"{name}.onnx")
    return weight


def write_examples():
    weight = write_onnx("net", NET, (16, 8, 1, 1))[:, :, 0, 0]
    image = random.standard_normal((1, 8, 16, 16), dtype="float32")
    np.savez("net.npz", x=image, y=np.maximum(np.einsum("oi,nihw->nohw", weight, image), 0))
    ids = np.array([[1, 9, 4]])
    np.savez("lookup.npz", x=ids, y=write_onnx("lookup", LOOKUP, (10, 4))[ids])
    np.savez("ids.npz", x=ids)
    onnx.save(onnx.parser.parse_model(RANKS), "ranks.onnx")
    np.savez("ranks.npz", x=np.float32([[1, 7, 3, 5]]), y=np.float32([[7, 5]]))
    Path("kernel.py").write_text(KERNEL)
    Path("factors.py").write_text("FACTOR = 3.0\n")
    rows = random.standard_normal((4, 64), dtype="float32")
    np.savez("kernel.npz", x=rows, y=3 * rows)
    Path("project").mkdir()
    Path("project/project.yaml").write_text("model: ../net.onnx\ntrials: 0\nsweep:\n  seed: [0, 1]\n")


def tune(example, model, **options):
    summary = tvmflow.tune(model, **{"trials": 0, "threads": 1} | options)
    assert summary.exit_status == 0, summary
    stored[summary.model_uri] = example
    return summary


def stop_in_search(name, number):
    """Leave a run that was stopped by this signal, with its journal in the release's own home."""
    command = [*TVMFLOW, "tune", "lookup.onnx", "--name", name, "--trials", "4", "--space", "stock"]
    home = Path(os.environ["XDG_CACHE_HOME"]).parent
    before = set(home.rglob("journal.jsonl"))
    with subprocess.Popen(command) as process:
        while not any("tasks_extracted" in one.read_text() for one in set(home.rglob("*.jsonl")) - before):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(number)


def log_own_build():
    example = dict(np.load("net.npz"))
    module = from_onnx(onnx.load("net.onnx"), {"x": [1, 8, 16, 16]}, keep_params_in_input=True)
    module, weights = relax.frontend.detach_params(module)
    executable = tvm.compile(module, "llvm")
    given = {"input_example": {"x": example["x"]}, "expected_output": {"y": example["y"]}, "weights": weights}
    with mlflow.start_run():
        stored[tvmflow.log_model(executable, registered_model_name="own", **given).model_uri] = "net"
    stored[tvmflow.save_model(executable, "saved", **given).model_uri] = "net"


write_examples()
first = tune("net", "net.onnx", trials=4)
tune("net", "net.onnx", precision="float16")
tune("net", "net.onnx", target="llvm", measure="none")
tune("net", "net.onnx", space="stock", register=False)  # Its starved task is retried.
tune("lookup", "lookup.onnx", data="ids.npz")
tune("ranks", "ranks.onnx", alias="staging")
tune("kernel", "kernel.py:scale")
log_own_build()
mlflow.artifacts.download_artifacts(run_id=first.run_id, artifact_path="records", dst_path=".")
for arguments in (["import", "records"], ["sweep", "project"], ["export", first.model_uri, "exported"]):
    subprocess.run([*TVMFLOW, *arguments], check=True)
stored[str(Path("exported").absolute())] = "net"
stop_in_search("interrupted", signal.SIGINT)
stop_in_search("killed", signal.SIGKILL)
Path("stored.json").write_text(json.dumps(stored))
