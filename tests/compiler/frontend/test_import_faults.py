"""Faults of TVM's importer that no repair has caught. The tests get them by leaving the repairs out."""

import numpy as np
import onnx
import pytest

from tests.models.graphs import load, parse
from tests.support.first_build import this_machine
from tvmflow.compiler.check import divergence
from tvmflow.compiler.frontend.importer import import_entry
from tvmflow.domain.divergence_job import FindDivergence
from tvmflow.domain.model import ModelFiles
from tvmflow.errors import InputError

ODD_RESIZE = """(float[1,2,5,7] x) => (float[1,2,7,10] y) {
    [before] a = BatchNormalization(x, one, one, one, one)
    [resize] b = Resize <mode="linear"> (a, "", scales)
    [after] y = Tanh(b) }"""


def odd_resize():
    return parse(ODD_RESIZE, one=np.float32([1, 1]), scales=np.float32([1, 1, 1.5, 1.5]))


def unrepaired(model, folder):
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "model.onnx")
    return ModelFiles(source=folder / "model.onnx", prepared=folder / "model.onnx")


@pytest.mark.parametrize("elements_a_round", [100, 10**6])
def test_the_first_node_that_differs_is_named(tmp_path, monkeypatch, elements_a_round):
    monkeypatch.setattr(divergence, "ELEMENTS_A_ROUND", elements_a_round)
    job = FindDivergence(model=unrepaired(odd_resize(), tmp_path), environment=this_machine())
    found = divergence.find_divergence(job)
    assert (found.node, found.operator) == ("resize", "Resize")
    assert "values differ" in str(found)


def test_a_repaired_model_has_no_such_node(tmp_path):
    files = load(odd_resize(), tmp_path).save(tmp_path / "model")
    assert divergence.find_divergence(FindDivergence(model=files, environment=this_machine())) is None


def test_every_node_that_fails_to_import_is_named(tmp_path):
    graph = """(float[1,2,2,2] x) => (float[1,2,4,4] y) {
        [fine] a = Relu(x)
        [faulty] b = Upsample(a, scales)
        [lacking] y = LpNormalization(b) }"""
    model = parse(graph, 9, scales=np.float32([1, 1, 2, 2]))
    with pytest.raises(InputError) as raised:
        import_entry(unrepaired(model, tmp_path).prepared)
    lines = str(raised.value).splitlines()
    assert [line.partition(":")[0] for line in lines[1:-1]] == [
        "- 'faulty' (Upsample)",
        "- 'lacking' (LpNormalization)",
    ]
