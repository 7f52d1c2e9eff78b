import math

import numpy as np
import onnx
import pytest

from tests.models.graphs import load, operators, run
from tvmflow import models
from tvmflow.config.settings import Settings
from tvmflow.domain.model import SEEDED_NOTICE
from tvmflow.models import zoo

# Convolutions, millions of parameters and the convolutions' GFLOP, as the architectures' authors give them.
PUBLISHED = {
    "yolov11n": (88, 2.62, 6.5),
    "shufflenetv2": (56, 2.28, 0.29),
    "resnet50": (53, 25.6, 8.2),
    "mobilenetv2": (52, 3.5, 0.6),
}


@pytest.fixture(scope="module", params=zoo.NAMES)
def loaded(request):
    return models.load(Settings(model=request.param))


def test_it_is_valid_needs_no_repair_and_says_what_its_weights_are(loaded):
    onnx.checker.check_model(loaded.source, full_check=True)
    assert operators(loaded.prepared) == operators(loaded.source)
    expected = ("seeded", (SEEDED_NOTICE,)) if loaded.info.parameters else ("none", ())
    assert (loaded.info.weights, loaded.notices) == expected


def test_activations_stay_of_order_one_and_outputs_follow_the_input(loaded):
    model = onnx.ModelProto()
    model.CopyFrom(loaded.source)
    convolutions = [node.output[0] for node in model.graph.node if node.op_type == "Conv"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in convolutions)
    output, *inner = run(model, loaded.samples)
    assert all(0.3 < values.std() < 3 for values in inner)
    (other,) = run(loaded.source, {name: np.abs(values) for name, values in loaded.samples.items()})
    assert np.mean(np.abs(other - output) > 1e-3 * np.abs(output)) > 0.9


@pytest.mark.parametrize("name", PUBLISHED)
def test_sizes_are_the_published_ones(name):
    graph = onnx.shape_inference.infer_shapes(zoo.build(name)).graph
    weights = {tensor.name: tensor.dims for tensor in graph.initializer}
    sizes = {v.name: math.prod(d.dim_value for d in v.type.tensor_type.shape.dim) for v in graph.value_info}
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    flop = sum(2 * math.prod(weights[node.input[1]][1:]) * sizes[node.output[0]] for node in convolutions)
    parameters = sum(map(math.prod, weights.values()))
    assert (len(convolutions), parameters / 1e6, flop / 1e9) == pytest.approx(PUBLISHED[name], rel=0.01)


@pytest.mark.parametrize(
    ("typed", "name"),
    [("YOLO11n", "yolov11n"), ("ResNet-50", "resnet50"), ("mobilenet_v2", "mobilenetv2"), ("yolo", None)],
)
def test_names_as_people_type_them(typed, name):
    assert zoo.canonical_name(typed) == name


def test_a_seed_gives_new_weights_and_a_saved_copy_stays_seeded(tmp_path):
    assert zoo.build("segnet") == zoo.build("segnet") != zoo.build("segnet", seed=1)
    assert load(zoo.build("segnet"), tmp_path).info.weights == "seeded"
