"""CUDA kernels without a GPU: their loops run in sequence on the CPU, and their code is compiled."""

import json

import numpy as np
import onnx
import pytest
from tvm import te

from tests.compiler.lowering.tiled.graphs import RandomGraph
from tests.support import workers
from tests.support.cuda import needs_nvcc, ptx_of
from tests.support.workers import ORIN
from tvmflow import models
from tvmflow.compiler.measure.arguments import sample_arguments
from tvmflow.compiler.schedules.gpu_product import KNOBS
from tvmflow.compiler.workload import decode, encode, replay
from tvmflow.config.settings import Settings
from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.trace import why_no_schedule

TILES = {pick.__name__: {name: pick(choices) for name, choices in KNOBS.items()} for pick in (min, max)}


def convolution(folder, precision, channels=5, size=7):
    graph = RandomGraph(0)
    x = graph.input(1, channels, size, size)
    x = graph.node("Conv", x, graph.weight(2 * channels, channels, 3, 3, fan_in=45), pads=[1] * 4)
    onnx.save(graph.model(graph.node("Relu", x)), folder / "net.onnx")
    settings = Settings(model=str(folder / "net.onnx"), target=ORIN, precision=precision)
    tasks = workers.extract(models.load(settings, on_gpu=lambda: True).save(folder / "saved"), ORIN).tasks
    (task,) = (task for task in tasks if "conv2d" in task.operators)
    return task.variants[0].workloads[0]


def constructed(workload, decisions, folder):
    built = workers.build(workload, Candidate(origin=Origin.CONSTRUCTED, decisions=decisions), folder, ORIN)
    return replay(decode(workload), built.trace).mod


def dtypes(workload):
    return [dtype for _, dtype, _ in json.loads(workload.arguments)]


@pytest.mark.parametrize(("precision", "tiles"), [("model", "min"), ("model", "max"), ("float16", None)])
def test_a_convolution_starts_from_tiles_in_shared_memory_that_give_right_values(tmp_path, precision, tiles):
    workload = convolution(tmp_path, precision)
    operand = "float16" if precision == "float16" else "float32"
    assert (workload.knobs, dtypes(workload)) == (KNOBS, [operand, operand, "float32"])
    decisions = TILES.get(tiles, workload.start)
    module = constructed(workload, decisions, tmp_path)
    source = workers.device_source(module, ORIN)
    assert f"__launch_bounds__({decisions['block_size_x'] * decisions['block_size_y']}" in source
    assert "__shared__" in source

    image, weight, result = workers.on_cpu(module, *sample_arguments(workload))
    padded = np.pad(image.astype("float64"), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    np.testing.assert_allclose(result, np.einsum("nihwyx,oiyx->nohw", windows, weight).clip(0), atol=1e-5)


@pytest.mark.parametrize("node", ["MatMul(x, w)", "Gemm<transB = 1>(x, w)"])
def test_a_float16_model_sums_its_products_in_float32(tmp_path, node):
    graph = f"net (float16[4096,4096] x, float16[4096,4096] w) => (float16[4096,4096] y) {{ y = {node} }}"
    tasks = workers.extract(workers.onnx_files(tmp_path, graph), ORIN).tasks
    (task,) = (task for task in tasks if "matmul" in task.operators)
    assert task.operators[-2:] == ("matmul", "astype")
    assert dtypes(task.variants[0].workloads[0]) == ["float16"] * 3


@pytest.mark.scenario
def test_half_precision_on_cuda_is_offered_tensor_cores():
    a, b = (te.placeholder((128, 128), "float16") for _ in range(2))
    k = te.reduce_axis((0, 128))
    product = te.compute((128, 128), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    candidates = workers.propose(encode(te.create_prim_func([a, b, product])), ORIN, count=3).candidates
    assert any("Tensorize" in candidate.trace for candidate in candidates)


@pytest.fixture(scope="module")
def tensorized(tmp_path_factory):
    """The folder of a converted model, its convolution, and sampled schedules that use tensor cores."""
    folder = tmp_path_factory.mktemp("model")
    workload = convolution(folder, "float16", channels=16, size=8)
    candidates = workers.propose(workload, ORIN, count=3, seed=1).candidates
    return folder, workload, [candidate for candidate in candidates if "Tensorize" in candidate.trace]


@pytest.mark.scenario
def test_a_converted_convolution_is_offered_tensor_cores_and_its_model_compiles(
    tensorized, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_PATH", str(tmp_path))  # Without nvcc the library holds source.
    folder, workload, candidates = tensorized
    sources = [workers.device_source(replay(decode(workload), each.trace).mod, ORIN) for each in candidates]
    assert sources and all("mma_sync" in source for source in sources)
    assert {why_no_schedule(each.trace) for each in candidates} == {None}

    files = models.saved_files(folder / "saved")
    (task,) = (task for task in workers.extract(files, ORIN).tasks if "conv2d" in task.operators)
    records = workers.records_of(task, tmp_path, ORIN, candidate=candidates[0])
    library = workers.compile_model(files, records, tmp_path, ORIN)
    assert (library.kernels, library.kernels_with_record) == (2, 1)
    assert b"wmma::mma_sync" in (tmp_path / library.file).read_bytes()


@pytest.mark.scenario
@needs_nvcc
def test_nvcc_accepts_a_kernel_for_tensor_cores(tensorized, tmp_path):
    _, workload, (candidate, *_) = tensorized
    source = workers.device_source(replay(decode(workload), candidate.trace).mod, ORIN)
    assert "mma.sync" in ptx_of(source, tmp_path)
