"""Build a graph for sm_87 and load it, in a process in which TVM's CUDA runtime has loaded."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import tvm

from tests.support import workers
from tvmflow.compiler.dispatch import handle
from tvmflow.compiler.measure.libraries import loaded
from tvmflow.domain.jobs import Compile
from tvmflow.runtime import engine

TARGET = "cuda -arch=sm_87"

assert tvm.get_global_func("ffi.Module.create.cuda", allow_missing=True), "The runtime hasn't loaded."
folder, timed = Path(sys.argv[1]), workers.environment_of(TARGET).changed(device="A stand-in")
files = workers.onnx_files(folder, sys.argv[2])
(task,) = workers.extract(files, TARGET).tasks
kernel = workers.build(task.variants[0].workloads[0], workers.FALLBACK, folder, environment=timed)
with loaded(kernel.library, folder, timed) as main:
    assert callable(main)

records = workers.records_of(task, folder, TARGET)
fields = {"model": files, "graph": workers.STOCK, "records": records, "environment": timed, "scratch": folder}
handle(Compile(**fields, folder=folder / "compiled"))
with mock.patch.dict(os.environ, CUDA_PATH=str(folder / "none")):
    handle(Compile(**fields, folder=folder / "source"))
with mock.patch.object(tvm, "cuda", lambda: SimpleNamespace(compute_version="8.7")):
    opened = [engine.open_library(folder / name / "model.so", "cuda") for name in ("compiled", "source")]
os._exit(0)  # Freeing a library that was opened to run asks the driver for its device.
