"""Small ONNX models written as text, and ways to run them."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from tvmflow import models
from tvmflow.config.settings import Settings
from tvmflow.domain.model import GraphFacts
from tvmflow.runtime.results import results_of


def parse(graph, opset=17, ir_version=10, **weights):
    """A weight given as a tuple is that shape, filled with seeded values."""
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} g {graph}")
    random = np.random.default_rng(0)
    for name, value in weights.items():
        array = random.uniform(-1, 1, value).astype(np.float32) if isinstance(value, tuple) else value
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def load(model, folder, on_gpu=False, **settings):
    path = folder / "model.onnx"
    onnx.save(model, path)
    return models.load(Settings(model=str(path), **settings), lambda: on_gpu)


def run(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def run_prepared(loaded, inputs):
    """Give the prepared model's results as the loader would, and raise as it would."""
    names, facts = (
        [value.name for value in loaded.prepared.graph.output],
        GraphFacts.of(loaded.prepared.metadata_props),
    )
    return list(results_of(names, run(loaded.prepared, inputs), facts.input_errors).values())


def assert_same(actual, expected, tolerance=1e-4):
    for found, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)


def assert_repaired(model, folder, **settings):
    """The prepared model computes what ONNX Runtime makes of the model as it was given."""
    loaded = load(model, folder, **settings)
    onnx.checker.check_model(loaded.prepared, full_check=True)
    assert_same(run_prepared(loaded, loaded.samples), run(model, loaded.samples))
    return loaded


def operators(model):
    return [node.op_type for node in model.graph.node]


def dims(*shape):
    return f"[{','.join(map(str, shape))}]"
