"""A model that only an awkward input shows wrong goes to the resolver."""

import pytest
from tvm import te

from tests.support import workers
from tests.tuner import harness
from tvmflow.compiler.dispatch import handle
from tvmflow.compiler.lowering import legalise
from tvmflow.compiler.lowering.tiled import windows

pytestmark = pytest.mark.scenario
POOL = "g (float[1,4,8,8] x) => (float[1,4,4,4] y) { y = MaxPool<kernel_shape = [2,2], strides = [2,2]>(x) }"


def tune(folder, graph):
    files, executor = workers.onnx_files(folder, graph), harness.Immediate(handle)
    return harness.tune(folder / "run", executor, files, workers.environment_of(), trials=0)


def test_a_slower_right_model_beats_a_fast_wrong_one(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "GREATEST", te.max)
    state = tune(tmp_path, POOL)
    assert harness.story(state.graph_attempts)[-2:] == ["wrong_result", "use_stock_pipeline"]
    assert state.graph_attempts[0].failure.evidence.inputs == "NaN and infinities"
    assert state.verification.verifies


def test_a_model_that_stays_wrong_is_not_verified(tmp_path, monkeypatch):
    monkeypatch.delitem(legalise.KERNELS, "relax.nn.relu")
    state = tune(tmp_path, "g (float[8] x) => (float[8] y) { y = Relu(x) }")
    assert state.graph_attempts[-1].failure.evidence.inputs == "NaN and infinities"
    assert not state.verification.passed
