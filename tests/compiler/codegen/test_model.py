import hashlib
import shutil
import tarfile

import numpy as np
import onnxruntime
import pytest

from tests.support import workers
from tests.support.workers import ORIN, STOCK, compile_model, extract, records_of, run_model
from tvmflow.compiler.codegen import model as compiler
from tvmflow.compiler.codegen import weights
from tvmflow.compiler.dispatch import handle
from tvmflow.compiler.measure.libraries import open_model
from tvmflow.domain.jobs import SplitWorkload
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import CheckModel, Compiled
from tvmflow.domain.plan import GraphPlan
from tvmflow.runtime import weights as stored_weights

IMAGE = workers.random_array(1, 2, 8, 8)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return workers.onnx_files(tmp_path_factory.mktemp("model"), workers.TWO_CONVOLUTIONS)


def all_records(files, scratch, target="native", graph=STOCK):
    return sum((records_of(task, scratch, target) for task in extract(files, target, graph).tasks), ())


def assert_right(files, path, *detached):
    expected = onnxruntime.InferenceSession(files.source).run(None, {"x": IMAGE})
    for actual, wanted in zip(run_model(path, IMAGE, *detached), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5)


@pytest.mark.parametrize("pipeline", ["tiled", "stock", "unfused"])
def test_a_model_links_the_objects_that_were_built_for_its_records(files, pipeline, tmp_path, monkeypatch):
    graph = GraphPlan(pipeline=pipeline)
    records = all_records(files, tmp_path / "scratch", graph=graph)
    monkeypatch.setattr(compiler, "replay", None)
    library = compile_model(files, records, tmp_path / "out", graph=graph, scratch=tmp_path / "scratch")
    assert_right(files, tmp_path / "out" / library.file)
    assert library.kernels == library.kernels_with_record == len(records)
    assert set(library.tasks.values()) == {record.task for record in records}
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model.so"]
    assert library.sha256 == hashlib.sha256((tmp_path / "out/model.so").read_bytes()).hexdigest()


def test_lost_objects_are_made_again_and_kernels_without_a_record_are_counted(files, tmp_path):
    records = all_records(files, tmp_path)
    min((tmp_path / "objects").iterdir()).unlink()
    library = compile_model(files, records[:2], tmp_path / "some", scratch=tmp_path)
    assert (library.kernels, library.kernels_with_record) == (3, 2)
    assert_right(files, tmp_path / "some/model.so")
    assert compile_model(files, records, tmp_path / "none").kernels_with_record == 3
    assert_right(files, tmp_path / "none/model.so")


@pytest.mark.parametrize("pipeline", ["tiled", "stock"])
def test_every_task_that_can_be_split_still_computes_the_model(pipeline, tmp_path):
    graph = """net (float[1,2,8,8] x) => (float[1,4,8,8] y, float[1,1,8,8] a, float[1,1,8,8] b)
    <float[2,2,1,3] w = {1, -2, 3, 4, 1, 0, 2, 1, -1, 3, 0.5, 1}> {
        c = Conv<pads = [0, 1, 0, 1]>(x, w)
        r = Relu(c)
        s = Softmax<axis = 3>(r)
        y = Concat<axis = 1>(s, r)
        n = Neg(x)
        a, b = Split<axis = 1, num_outputs = 2>(n)
    }"""
    files, plan = workers.onnx_files(tmp_path, graph), GraphPlan(pipeline=pipeline)
    tasks, records = extract(files, graph=plan).tasks, ()
    for task in tasks:
        split = handle(SplitWorkload(variant=task.variants[0], environment=workers.environment_of()))
        records += records_of(task, tmp_path, variant=split)
    library = compile_model(files, records, tmp_path, graph=plan, scratch=tmp_path)
    assert library.kernels == library.kernels_with_record >= len(tasks) + 3
    assert_right(files, tmp_path / "model.so")


def test_a_kernel_of_one_stage_cannot_be_split(files):
    variant = extract(files).tasks[-1].variants[0]
    assert handle(SplitWorkload(variant=variant, environment=workers.environment_of())) is None


@pytest.mark.parametrize("pipeline", ["tiled", "stock"])
def test_large_weights_are_passed_after_the_inputs(files, pipeline, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "MOST_EMBEDDED_BYTES", 16)
    monkeypatch.setattr(weights, "LEAST_DETACHED_BYTES", 16)
    library = compile_model(files, (), tmp_path, graph=GraphPlan(pipeline=pipeline))
    assert library.weights_sha256 == hashlib.sha256((tmp_path / library.weights).read_bytes()).hexdigest()
    stored, (step,) = dict(stored_weights.read(library, tmp_path)), library.entries[0].steps
    assert_right(files, tmp_path / library.file, *(stored[name] for name in step.weights))
    job = CheckModel(compiled=Compiled(tmp_path, library), model=files, environment=workers.environment_of())
    assert handle(job).passed


def test_bfloat16_weights_are_detached_too(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "MOST_EMBEDDED_BYTES", 16)
    (tmp_path / "half.py").write_text("""
import ml_dtypes, numpy as np, tvm
from tvm import relax

def model():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([2], "int64"))
    table = relax.const(tvm.runtime.tensor((np.arange(4096) % 100).astype(ml_dtypes.bfloat16)))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.take(table, x).astype("float32")))
    return builder.get()
""")
    source = ModelFiles(tmp_path / "half.py", tmp_path / "half.json", function="model")
    library = compile_model(source, (), tmp_path)
    assert [one.dtype for one in library.weight_index] == ["bfloat16"]
    (output,) = open_model(Compiled(tmp_path, library), workers.environment_of())([7, 4095]).values()
    assert output.tolist() == [7, 95]


@pytest.mark.parametrize("outputs", ["none", "none, sum"])
def test_an_empty_constant_can_be_an_output(outputs, tmp_path):
    (tmp_path / "empty.py").write_text(f"""
import numpy as np
from tvm import relax

def model():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([2], "float32"))
    with builder.function("main", [x]):
        none, sum = relax.const(np.zeros((0, 3), "float32")), builder.emit(x + x)
        builder.emit_func_output(({outputs}))
    return builder.get()
""")
    compile_model(ModelFiles(tmp_path / "empty.py", tmp_path / "empty.json", function="model"), (), tmp_path)
    assert run_model(tmp_path / "model.so", np.ones(2, "float32"))[0].shape == (0, 3)


def test_an_archive_loads(files, tmp_path):
    library = compile_model(files, all_records(files, tmp_path), tmp_path, archive=True, scratch=tmp_path)
    assert library.file == "model.tar"
    assert_right(files, tmp_path / "model.tar")


def test_a_target_without_a_linker_gets_an_archive_of_its_own_code(files, tmp_path, monkeypatch):
    monkeypatch.setenv("TVMFLOW_CROSS_CC", "no-such-compiler")
    monkeypatch.setenv("CC", "no-such-compiler")
    library = compile_model(files, all_records(files, tmp_path, ORIN), tmp_path, ORIN)
    assert (library.file, library.kernels, library.kernels_with_record) == ("model.tar", 3, 3)
    with tarfile.open(tmp_path / "model.tar") as archive:
        contents = [archive.extractfile(member).read() for member in archive]
    assert {content[18:20] for content in contents} == {b"\xb7\x00"}  # ELF's number for AArch64.
    # Where nvcc is installed, the kernels are compiled.
    mark, least = (b"fatbin", 1) if library.cuda_compiler else (b"__global__ void __launch_bounds__", 3)
    assert sum(content.count(mark) for content in contents) >= least


@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="needs a cross compiler")
@pytest.mark.parametrize("target", [ORIN, "cortex-a76"])
def test_a_cross_compiler_is_found(files, target, tmp_path):
    assert compile_model(files, (), tmp_path, target).file == "model.so"
    assert (tmp_path / "model.so").read_bytes()[18:20] == b"\xb7\x00"
