"""For speed.py: registered models and their peers, on equal threads, in alternating rounds."""

import functools
import importlib.util
from pathlib import Path

import numpy as np

import tvmflow
from tvmflow import models
from tvmflow.compiler.accuracy.error import relative_error
from tvmflow.compiler.check.references import onnx_runtime
from tvmflow.compiler.measure.roofline import measure_roofline
from tvmflow.compiler.measure.rounds import alternate, clocked
from tvmflow.domain.jobs import MeasureRoofline
from tvmflow.runtime.agreement import compare

DEFAULT = "openvino's default"
"""It is bfloat16 on a CPU that has an instruction for that. ONNX Runtime's default is float32."""


def open_vino(path, threads, precision="f32", sample=None):
    """Without a precision it takes its default. A sample fixes the shapes, which makes it faster."""
    if importlib.util.find_spec("openvino_telemetry"):
        raise SystemExit("OpenVINO would report its use. First run: pip uninstall openvino-telemetry")
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    settings |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}
    model = openvino.Core().read_model(Path(path).read_bytes())
    if sample:
        model.reshape({name: list(array.shape) for name, array in sample.items()})
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda arrays: list(request.infer(arrays, share_inputs=True).values())


def time_contenders(uris, model_folder, environment, seconds):
    """Return the rounds, each one's error, and the best of several readings of the multiply-add peak."""
    files = models.saved_files(model_folder)
    compiled = {name: tvmflow.load_model(uri) for name, uri in uris.items()}
    with np.load(files.samples) as samples:
        inputs = {spec.name: samples[spec.name] for spec in compiled["tuned"].inputs}
    peers = {"onnxruntime": onnx_runtime, "openvino": open_vino}
    contenders = {name: functools.partial(model, inputs) for name, model in compiled.items()}
    for name, load in peers.items():
        contenders[name] = functools.partial(load(files.source, environment.threads), list(inputs.values()))
    for name in peers:
        for (output, ours), theirs in zip(contenders["tuned"]().items(), contenders[name](), strict=True):
            if problem := compare(output, ours, theirs).problem:
                raise SystemExit(f"{output} differs from {name}'s: {problem}")
    lowering = open_vino(files.source, environment.threads, None, inputs)
    contenders[DEFAULT] = functools.partial(lowering, list(inputs.values()))
    expected = contenders["onnxruntime"]()
    errors = {
        name: relative_error([(list(call().values() if name in compiled else call()), expected)])
        for name, call in contenders.items()
    }
    rounds = alternate({name: clocked(call) for name, call in contenders.items()}, seconds)
    peak = max(measure_roofline(MeasureRoofline(environment=environment)).gflops for _ in range(5))
    return rounds, errors, peak
