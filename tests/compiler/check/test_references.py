"""What judges a model, and how strictly. A function stands in for the compiled model."""

import numpy as np
import onnx
import pytest

from tests.differential.trial import processes
from tests.models.graphs import load, parse, run
from tests.support.first_build import this_machine
from tvmflow.compiler.check import references
from tvmflow.compiler.check.exact import exact_evaluator
from tvmflow.compiler.check.model_check import check_outputs
from tvmflow.domain.model_jobs import CheckModel, Compiled
from tvmflow.domain.outcome import Library
from tvmflow.errors import InputError
from tvmflow.runtime import CallError
from tvmflow.runtime.program import Entry


def check(model, folder, call, **settings):
    loaded = load(model, folder, **settings)
    entry = Entry.calling("main", loaded.info.inputs, loaded.info.outputs)
    compiled = Compiled(
        folder, Library(file="", sha256="", kernels=0, kernels_with_record=0, entries=[entry])
    )
    job = CheckModel(compiled=compiled, model=loaded.save(folder / "model"), environment=this_machine())
    with np.errstate(all="ignore"):
        return check_outputs(job, call, processes()[1])


def off_by(share, model):
    return lambda inputs: [y * np.float32(1 + share) for y in run(model, inputs)]


def test_each_output_gets_the_tolerance_of_its_own_path(tmp_path):
    model = parse("""(float[64] x) => (float[64] exact, float[64] brain, float[64] half, float[64] masked) {
        exact = Neg(x)
        b = Cast <to=16> (x)  brain = Cast <to=1> (b)
        h = Cast <to=10> (x)  widened = Cast <to=1> (h)  half = Add(widened, x)
        mask = Less(brain, exact)  masked = Where(mask, x, exact) }""")
    for share, agreeing in ((0.08, {"brain"}), (0.01, {"brain", "half"})):
        outputs = check(model, tmp_path, off_by(share, model)).outputs
        assert {output.name for output in outputs if output.agrees} == agreeing


def test_a_lowered_model_is_held_to_its_own_arithmetic_and_gets_no_wider_tolerance(tmp_path):
    model = parse("(float[8,8] x) => (float[8,8] y, float[8,8] z) { y = MatMul(x, w)  z = Neg(x) }", w=(8, 8))
    lowered = load(model, tmp_path, precision="float16").prepared
    for share, agrees in ((0, True), (0.01, False)):
        outputs = check(model, tmp_path, off_by(share, lowered), precision="float16").outputs
        assert [output.agrees for output in outputs] == [agrees, agrees]


@pytest.mark.parametrize(
    ("opset", "graph", "right"),
    [
        (29, "(float[9] x) => (float[9] y) { y = Expm1(x) }", np.expm1),
        (18, "(double[9] x) => (double[9] y) { y = Atanh(x) }", np.arctanh),
        (
            18,
            "(bfloat16[1,4000] x) => (bfloat16[1,1] y) { size = Abs(x)  y = ReduceSum(size) }",
            lambda x: np.abs(x.astype("float32")).sum(keepdims=True).astype(x.dtype),
        ),
    ],
)
def test_the_evaluator_judges_what_onnx_runtime_cannot_run(opset, graph, right, tmp_path):
    model = parse(graph, opset)
    verification = check(model, tmp_path, lambda inputs: [right(inputs["x"])])
    assert (verification.verifies, verification.reference) == (True, "evaluator")
    assert not check(model, tmp_path, lambda inputs: [-right(inputs["x"])]).passed


def test_a_model_that_nothing_can_judge_is_not_verified(tmp_path):
    model = parse(
        "(double[9] x) => (double[9] y) { a = Atanh(x)  y = com.microsoft.QuickGelu <alpha=1.0> (a) }"
    )

    def call(inputs):
        return [(a := np.arctanh(inputs["x"])) / (1 + np.exp(-a))]

    verification = check(model, tmp_path, call)
    assert (verification.passed, verification.verifies) == (True, False)
    assert "nothing can verify" in verification.caveats[0]


def test_samples_that_the_reference_refuses_ask_for_data(tmp_path):
    graph = "(int64[3] x) => (float[3] y) { i = Sub(x, offset)  y = Gather(table, i) }"
    model = parse(graph, table=(5,), offset=np.int64(1000))
    with pytest.raises(InputError, match=r"can't drive this model\. Pass real ones with --data"):
        check(model, tmp_path, lambda inputs: [np.zeros(3, "float32")])


def test_a_class_that_like_inputs_share_is_not_called_constant(tmp_path):
    graph = "(float[1,4] x) => (int64[1,1] y) { scores = Gemm(x, w, bias)  y = ArgMax <axis=1> (scores) }"
    model = parse(graph, w=(4, 3), bias=np.float32([5, 0, 0]))
    assert check(model, tmp_path, lambda inputs: run(model, inputs)).constant_outputs == []


def test_the_evaluator_does_not_count_what_ceil_mode_adds_to_a_window(tmp_path):
    pool = "AveragePool<ceil_mode = 1, count_include_pad = 1, kernel_shape = [2, 1], strides = [2, 3]>"
    onnx.save(parse(f"(float[1,1,5,3] x) => (float[] y) {{ y = {pool}(x) }}", opset=21), tmp_path / "m.onnx")
    (y,) = references.evaluator(tmp_path / "m.onnx")([np.ones((1, 1, 5, 3), "float32")])
    assert y.ravel().tolist() == [1, 1, 1]


def exactly(model, folder, x):
    onnx.save(model, folder / "exact.onnx")
    return exact_evaluator(folder / "exact.onnx")([x])[0]


def test_the_exact_log_sum_exp_of_the_largest_integer_doesnt_wrap(tmp_path):
    model = parse("(uint64[1] x) => (uint64[1] y) { y = ReduceLogSumExp(x) }")
    assert exactly(model, tmp_path, np.uint64([2**64 - 1])) == 2**64 - 1


def test_a_nan_anywhere_is_no_part_of_a_dynamic_products_exact_range(tmp_path):
    graph = "(float[1,3] x) => (float[1,1] y) { y = com.microsoft.DynamicQuantizeMatMul(x, w, s) }"
    model = parse(graph, w=np.ones((3, 1), "uint8"), s=np.float32(1))
    for shift in range(3):
        assert exactly(model, tmp_path, np.roll(np.float32([[np.nan, 255, 7]]), shift)) == 262


def test_a_model_that_refuses_what_the_users_reference_takes_fails(tmp_path):
    def call(inputs):
        if 1 < np.abs(inputs["x"]).max() <= 4:  # Only the reference's own inputs are of this size.
            raise CallError("It is too large.")
        return [-inputs["x"]]

    (tmp_path / "mine.py").write_text("def negated(x):\n    return -x\n")
    model = parse("(float[64] x) => (float[64] y) { y = Neg(x) }")
    verification = check(model, tmp_path, call, reference=f"{tmp_path}/mine.py:negated")
    assert verification.reference == "function" and "refused valid inputs" in verification.problems[0]
