import numpy as np
import onnxruntime
import pytest

from tests.support import workers
from tests.support.workers import ORIN
from tvmflow.compiler.schedules import fallback
from tvmflow.compiler.workload import decode

AWKWARD = """
net (float[2,3,32,32] x) => (float total, float[2,3,32,32] soft, int64[2,3,1,32] place, float[2,3,32,32] run,
                             float[2,3,32,2] top, int64[2,3,32,2] ranks, float[2,3,16,16] pooled)
<int64 axis = {3}, int64[1] k = {2}> {
    total = ReduceMax<keepdims = 0>(x)
    soft = Softmax<axis = 1>(x)
    place = ArgMax<axis = 2>(x)
    run = CumSum(x, axis)
    top, ranks = TopK(x, k)
    pooled = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x)
}"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return workers.onnx_files(tmp_path_factory.mktemp("model"), AWKWARD)


def compiled(files, folder, target):
    tasks = workers.extract(files, target).tasks
    records = sum((workers.records_of(task, folder, target) for task in tasks), ())
    library = workers.compile_model(files, records, folder, target, scratch=folder)
    assert library.kernels >= 6 and library.kernels_with_record == len(tasks) >= 5
    return folder / library.file


def test_awkward_kernels_stay_right_on_a_cpu(files, tmp_path):
    image = workers.random_array(2, 3, 32, 32)
    expected = onnxruntime.InferenceSession(files.source).run(None, {"x": image})
    for actual, wanted in zip(
        workers.run_model(compiled(files, tmp_path, "native"), image), expected, strict=True
    ):
        np.testing.assert_allclose(actual, wanted, atol=1e-5)


@pytest.mark.parametrize("target", [ORIN, pytest.param("opencl", marks=pytest.mark.scenario)])
@pytest.mark.scenario
def test_awkward_kernels_get_a_valid_gpu_schedule(target, files, tmp_path):
    assert compiled(files, tmp_path, target).is_file()


def test_every_task_of_a_gpu_has_a_reference_that_builds(files, tmp_path):
    for task in workers.extract(files, "cuda").tasks:
        assert workers.build(task.variants[0].workloads[0], None, tmp_path, "cuda").library


def test_a_kernel_that_no_rule_takes_gets_a_launch_for_each_stage(tmp_path, monkeypatch):
    monkeypatch.setattr(fallback, "_dlight_rules", lambda tiles: ())
    graph = "net (float[5,7] x) => (float[5,7] y) { y = Softmax(x) }"
    (task,) = workers.extract(workers.onnx_files(tmp_path, graph), ORIN).tasks
    module = fallback.fallback_schedule(
        decode(task.variants[0].workloads[0]), workers.environment_of(ORIN)
    ).mod
    assert "threadIdx.x" in workers.device_source(module, ORIN)
    x = workers.random_array(5, 7)
    expected = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(workers.on_cpu(module, x, np.zeros_like(x))[1], expected, atol=1e-6)
