"""The check finds what the samples hide, and blames a model for nothing that its reference doesn't settle."""

import dataclasses
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx
import pytest
import tvm
from tvm import relax, te, tirx

from tests.differential.trial import processes, verdict_on
from tests.models import graphs
from tests.runtime.libraries import build, parse
from tests.support.first_build import first_compiled, this_machine
from tvmflow.compiler.check import references
from tvmflow.compiler.check.awkward import KINDS, awkward_inputs
from tvmflow.compiler.check.caller import model_in
from tvmflow.compiler.check.exact import exact_evaluator
from tvmflow.compiler.check.model_check import check_outputs
from tvmflow.compiler.measure.model_timing import time_model
from tvmflow.domain.failure import ProcessDied
from tvmflow.domain.model_jobs import CheckModel, TimeModel
from tvmflow.execution.wire import fault_of
from tvmflow.resolver import diagnosis
from tvmflow.runtime.manifest import checksum


def checked(built, change=lambda outputs, inputs: outputs, **fields):
    """`built` comes from plain TVM, and so has its faults."""
    job = CheckModel(
        **{"compiled": built.compiled, "model": built.files, "environment": built.environment} | fields
    )
    for_model, for_references = processes()
    call = model_in(for_model, job)
    return check_outputs(job, lambda inputs: change(call(inputs), inputs), for_references)


def test_the_model_runs_where_neither_tvms_compiler_nor_tvmflow_is_imported(tmp_path):
    found = checked(build(parse("g (float[8] x) => (float[8] y) { y = Neg(x) }"), tmp_path))
    assert (found.passed, found.tried) == (True, ("the samples", *KINDS))
    imported = processes()[0].call(
        "builtins:eval", "[name.split('.')[0] for name in __import__('sys').modules]"
    )
    assert "tvm_ffi" in imported
    assert {"tvm", "tvmflow", "onnxruntime"}.isdisjoint(imported)


@pytest.mark.parametrize(
    ("graph", "kind"),
    [
        ("(float[8] x) => (float[8] y) { y = Relu(x) }", "NaN and infinities"),
        ("(int32[2,4] x) => (int64[1,4] y) { y = ArgMax(x) }", "the type's limits"),
    ],
)
def test_a_fault_that_the_samples_hide_is_found(graph, kind, tmp_path):
    built = build(parse(f"g {graph}"), tmp_path)
    found = checked(built)
    assert (found.passed, found.failed_on) == (False, kind)
    assert f"on inputs with {kind}" in diagnosis.of_mismatch(found, None).cause
    assert checked(built, awkward=False).passed


def test_a_cancellation_is_found_at_a_large_offset(tmp_path):
    def one_pass(outputs, inputs):
        x = inputs["x"]
        with np.errstate(all="ignore"):
            spoilt = (x - x.mean()) / np.sqrt((x * x).mean() - x.mean() ** 2 + np.float32(1e-5))
        return [spoilt] if 100 < x.min() < 1e4 else graphs.run(source, inputs)

    source = parse("g (float[1,64] x) => (float[1,64] y) { y = LayerNormalization(x, scale) }")
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(64, "float32"), "scale"))
    assert checked(build(source, tmp_path), one_pass).failed_on == "a large offset"


def test_an_outlier_may_spoil_only_the_outputs_that_read_it(tmp_path):
    def spread_by(places):
        def change(outputs, inputs):
            huge = np.abs(inputs["x"][0, 0]) > 1e30
            near = np.convolve(huge, np.ones(2 * places + 1), "same") > 0
            return [np.where(near, np.float32(np.nan), outputs[0])]

        return change

    source = """g (float[1,1,64] x) => (float[1,1,64] y) <float[1,1,3] w = {1, 2, 3}> {
        y = Conv<pads = [1, 1]>(x, w) }"""
    built = build(parse(source), tmp_path)
    assert checked(built, spread_by(1)).passed
    assert checked(built, spread_by(2)).failed_on == "the type's limits"


def test_a_crash_counts_even_where_the_reference_refuses(tmp_path):
    built = build(parse("g (int32[4] a, int32[4] b) => (int32[4] y) { y = Div(a, b) }"), tmp_path)
    np.savez(built.files.samples, a=np.int32([9, 8, 7, 6]), b=np.int32([1, 2, 3, 4]))
    with pytest.raises(ProcessDied) as death:
        checked(built, trail=tmp_path / "trail")
    cause = diagnosis.of_model("verify", fault_of(death.value)).cause
    assert "SIGFPE while running the compiled model on inputs with zeros" in cause
    assert (tmp_path / "trail").read_text().split() == ["divide"]


def test_an_output_that_nothing_wrote_is_never_right_by_chance(tmp_path):
    built = build(parse("g (float[8] x) => (float[8] y) { y = Sub(x, x) }"), tmp_path)
    x, builder = relax.Var("x", relax.TensorType((8,), "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(
            builder.emit_te(lambda x: te.extern(x.shape, [x], lambda *_: tirx.Evaluate(0)), x)
        )
    tvm.compile(builder.get(), "llvm").export_library(str(tmp_path / "idle.so"))
    library = dataclasses.replace(
        built.compiled.library, file="idle.so", sha256=checksum(tmp_path / "idle.so")
    )
    assert (
        checked(built, compiled=dataclasses.replace(built.compiled, library=library)).outputs[0].error > 1e38
    )


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2,8,6,6] x) => (int64[2,1,3,3] y) { c = Conv<pads = [1,1,1,1]>(x, w)"
        " p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)  y = ArgMax<axis = 1>(p) }",
        "(float[4,8] x) => (float[4,8] y) { s = Sigmoid(x)"
        " y = LayerNormalization<epsilon = 1e-12>(s, scale) }",
        "(float[1,2,4,6,3] x) => (int64[1,2,2,4,3] y)"
        " { p, y = MaxPool<kernel_shape = [2, 3, 1], strides = [2, 1, 1]>(x) }",
        "(float[16] x) => (uint8[16] y) { t = Tan(x)  y = Cast<to = 2>(t) }",
    ],
)
def test_what_the_reference_leaves_open_raises_no_alarm(graph, tmp_path):
    model = graphs.parse(graph, w=(8, 8, 3, 3), scale=(8,))
    assert verdict_on(model, graphs.load(model, tmp_path).samples).kind == "right"


def test_where_the_reference_is_the_one_at_fault_an_exact_evaluation_decides(tmp_path, monkeypatch):
    built = build(parse("g (float[8] x) => (float[8] y) { y = Neg(x) }"), tmp_path)
    sound = references.onnx_runtime

    def sloppy(*arguments, **options):
        run = sound(*arguments, **options)
        return lambda arrays: [1.01 * y for y in run(arrays)]

    monkeypatch.setattr(references, "onnx_runtime", sloppy)
    found = checked(built)
    assert (found.verifies, found.reference_errors) == (True, ("y",))
    assert "agrees with an exact evaluation" in found.caveats[0]
    assert not checked(built, lambda outputs, _: [0.99 * outputs[0]]).passed


def test_a_bfloat16_output_is_checked_and_timed(tmp_path):
    built = build(parse("g (float[8] x) => (bfloat16[8] y) { y = Cast<to = 16>(x) }"), tmp_path)
    assert checked(built, awkward=False).verifies
    assert time_model(
        TimeModel(compiled=built.compiled, model=built.files, environment=built.environment)
    ).seconds


def test_a_model_that_breaks_the_peers_optimiser_is_timed_against_it_without(tmp_path, monkeypatch):
    built = build(parse("g (float[8] x) => (float[8] y) { y = Neg(x) }"), tmp_path)
    sound = references.onnx_runtime
    monkeypatch.setattr(references, "onnx_runtime", lambda *given: 1 / 0 if given[2] else sound(*given))
    job = TimeModel(compiled=built.compiled, model=built.files, environment=built.environment)
    assert time_model(job).reference_seconds


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", ml_dtypes.bfloat16, "float64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5)])
def test_awkward_inputs_fit_their_samples(dtype, shape):
    made = list(awkward_inputs({"x": np.ones(shape, dtype)}))
    assert {(inputs["x"].shape, inputs["x"].dtype) for _, inputs in made} <= {(shape, np.dtype(dtype))}
    assert bool(made) is (0 not in shape)


def test_the_values_of_private_samples_stay_out_of_an_awkward_failure(tmp_path):
    built = build(parse("g (float[8] x) => (float[8] y) { y = Relu(x) }"), tmp_path)
    (problem,) = checked(built, model=dataclasses.replace(built.files, private=True)).problems
    assert not any(letter.isdigit() for letter in problem)


def test_onnx_runtimes_own_cancellation_is_named_as_its_error(tmp_path):
    source = (
        "(float[1,4,8,8] x) => (float[1,4,8,8] y) { y = GroupNormalization<num_groups = 2>(x, scale, bias) }"
    )
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).normal(200, 0.1, (1, 4, 8, 8)).astype("float32"))
    model = graphs.parse(source, opset=21, scale=(4,), bias=(4,))
    files = graphs.load(model, tmp_path, data=str(tmp_path / "x.npz")).save(tmp_path / "saved")
    job = CheckModel(
        compiled=first_compiled(files, tmp_path / "built"), model=files, environment=this_machine()
    )
    found = check_outputs(job, model_in(processes()[0], job), processes()[1])
    assert (found.verifies, found.reference_errors) == (True, ("y",))


def test_a_diagonal_at_the_integers_limit_leaves_the_exact_evaluation_working(tmp_path):
    # ONNX Runtime shrinks a double as a float, and only the exact evaluation shows that.
    ends = "(float[3,3] a, int64 k, double[4] x) => (float[3,3] b, double[4] y)"
    assert checked(build(parse(f"g {ends} {{ b = Trilu(a, k) y = Shrink(x) }}"), tmp_path)).verifies


@pytest.mark.parametrize(
    ("shape", "node"), [((1, 2, 2, 2), "GridSample(x, at)"), ((1, 2, 3, 3), "DeformConv(x, w, at)")]
)
def test_a_coordinate_that_is_not_finite_leaves_the_exact_evaluation_working(shape, node, tmp_path):
    graph = f"(float[1,1,3,3] x, float{list(shape)} at) => (float[] y) {{ y = {node} }}"
    onnx.save(graphs.parse(graph, 22, w=np.ones((1, 1, 1, 1), "float32")), tmp_path / "model.onnx")
    at = np.zeros(shape, "float32")
    at.flat[:3] = np.nan, np.inf, -np.inf
    (y,) = exact_evaluator(tmp_path / "model.onnx")([np.full((1, 1, 3, 3), 5, "float32"), at])
    assert y.flat[-1] == pytest.approx(5)


def test_an_optional_value_leaves_the_exact_evaluation_working(tmp_path):
    body = "s = Shrink(x) maybe = Optional(s) y = OptionalGetElement(maybe)"
    assert checked(build(parse(f"g (double[4] x) => (double[4] y) {{ {body} }}"), tmp_path)).verifies


def test_a_sum_that_overflows_in_the_reference_may_be_zero(tmp_path):
    ends = "(double[1,4,1] x) => (bool[1,1,3,2] y) <int64 step = {2}, int64 size = {4}>"
    model = graphs.parse(f'{ends} {{ s = STFT(x, step, "", size) y = Cast<to = 9>(s) }}')
    files = graphs.load(model, tmp_path).save(tmp_path / "saved")
    job = CheckModel(
        compiled=first_compiled(files, tmp_path / "built"), model=files, environment=this_machine()
    )
    assert check_outputs(job, model_in(processes()[0], job), processes()[1]).verifies


def test_integers_of_an_attention_are_excused_only_where_its_operands_arent_finite(tmp_path):
    source = graphs.parse("""(float[1,3,16] q, float[1,3,16] k, float[1,3,16] v) => (uint8[1,3,16] y) {
        mixed = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, k, v)
        y = Cast<to = 2>(mixed) }""")
    files = graphs.load(source, tmp_path).save(tmp_path / "model")
    built = SimpleNamespace(compiled=first_compiled(files, tmp_path), files=files, environment=this_machine())

    def off_where(condition):
        return lambda outputs, inputs: [outputs[0] ^ np.uint8(8 * condition(np.stack(list(inputs.values()))))]

    assert checked(built, off_where(lambda x: np.isnan(x).any())).passed
    assert checked(built, off_where(lambda x: not x.any())).failed_on == "zeros"
