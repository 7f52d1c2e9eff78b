import dataclasses

import numpy as np
import onnx
import pytest

from tests.runtime.libraries import affine, build, parse
from tvmflow.compiler.check.model_check import check_model
from tvmflow.compiler.measure import model_timing
from tvmflow.compiler.measure.model_timing import time_model
from tvmflow.compiler.measure.profile import profile_model
from tvmflow.compiler.measure.rounds import WHOLE, Rounds
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import CheckModel, ProfileModel, TimeModel


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(affine(), tmp_path_factory.mktemp("affine"))


def job(kind, built, **fields):
    return kind(
        **{"compiled": built.compiled, "model": built.files, "environment": built.environment} | fields
    )


def against(built, source, folder):
    onnx.save(source, folder / "other.onnx")
    return check_model(
        job(CheckModel, built, model=dataclasses.replace(built.files, source=folder / "other.onnx"))
    )


def test_a_right_model_passes_and_leaves_no_trail(built, tmp_path):
    verification = check_model(job(CheckModel, built, trail=tmp_path / "trail"))
    assert (verification.passed, verification.reference) == (True, "onnxruntime")
    assert verification.outputs[0].depends_on_input
    assert (tmp_path / "trail").read_bytes() == b""


def test_slightly_other_weights_fail(built, tmp_path):
    verification = against(built, affine(scale=2.02), tmp_path)
    assert not verification.passed
    assert verification.problems[0].startswith("The output 'y' is wrong")


def test_an_output_that_ignores_its_input_is_reported(tmp_path):
    source = parse("""
        deaf (float[8] x) => (float[8] nothing, float total) <float zero = {0}> {
            nothing = Mul(x, zero)
            total = ReduceSum<keepdims = 0>(x)
        }""")
    verification = check_model(job(CheckModel, build(source, tmp_path)))
    assert [output.depends_on_input for output in verification.outputs] == [False, True]
    assert len(verification.caveats) == 1


@pytest.mark.scenario
def test_a_comparison_that_rounding_decides_is_no_fault(tmp_path):
    def threshold(value):
        return parse(f"g (float[4000] x) => (bool[4000] y) <float t = {{{value}}}> {{ y = Greater(x, t) }}")

    built = build(threshold(1.0), tmp_path)
    samples = np.linspace(-3, 3, 4000, dtype="float32")
    samples[0] = 1.000001
    np.savez(built.files.samples, x=samples)
    assert against(built, threshold(1.000002), tmp_path).passed
    assert not against(built, threshold(1.01), tmp_path).passed


@pytest.mark.scenario
def test_a_python_source_is_held_against_its_unscheduled_build(tmp_path):
    built = build(parse("g (float[8] x) => (float[8] y) { y = Neg(x) }"), tmp_path)
    source = tmp_path / "kernel.py"
    source.write_text(
        "from tvm import te\n"
        "def scaled(by):\n"
        "    x = te.placeholder((8,), name='x')\n"
        "    return [x, te.compute((8,), lambda i: x[i] * by, name='y')]\n"
        "def right(): return scaled(-1.0)\n"
        "def wrong(): return scaled(1.0)\n"
    )
    for function, passes in (("right", True), ("wrong", False)):
        files = ModelFiles(source, tmp_path / f"{function}.json", None, function)
        verification = check_model(job(CheckModel, built, model=files))
        assert (verification.passed, verification.reference) == (passes, "unscheduled")


def test_timing_reports_the_rivals_time_over_the_models(built, monkeypatch):
    def replayed(timers, share_threads, calls, effort):
        assert share_threads and all(timer() > 0 for timer in timers.values())
        times = {"model": iter([1.0, 2.0, 10.0]), "reference": iter([3.0, 4.0, 10.0])}
        return Rounds({name: lambda name=name: {WHOLE: next(times[name])} for name in timers}).play(3)

    monkeypatch.setattr(model_timing, "alternate", replayed)
    timing = time_model(job(TimeModel, built, rival=built.compiled))
    assert (timing.seconds, timing.reference_seconds, timing.speedup, timing.rounds) == (2, 4, 2, 3)


@pytest.mark.parametrize("rival_first", [False, True])
def test_either_side_can_be_loaded_first(built, monkeypatch, rival_first):
    rival, opened, open_model = dataclasses.replace(built.compiled), [], model_timing.open_model
    monkeypatch.setattr(model_timing, "open_model", lambda *side: opened.append(side[0]) or open_model(*side))
    time_model(job(TimeModel, built, rival=rival, rival_first=rival_first, effort=0))
    assert [each is rival for each in opened] == [rival_first, not rival_first]


def test_timing_against_onnx_runtime(built):
    timing = time_model(job(TimeModel, built))
    assert timing.rounds >= 5
    assert timing.reference_seconds
    assert timing.speedup_quartiles[0] <= timing.speedup <= timing.speedup_quartiles[1]


def test_the_profile_has_each_task(built):
    tasks = {"multiply": "affine", "add": "affine", "greater": "sign"}
    library = dataclasses.replace(built.compiled.library, tasks=tasks)
    seconds = profile_model(
        job(ProfileModel, built, compiled=dataclasses.replace(built.compiled, library=library))
    )
    assert seconds.keys() == {"affine", "sign"}
    assert min(seconds.values()) > 0


def test_two_builds_are_compared_task_by_task(built):
    library = dataclasses.replace(built.compiled.library, tasks={"multiply": "affine", "greater": "sign"})
    compiled = dataclasses.replace(built.compiled, library=library)
    timing = time_model(job(TimeModel, built, compiled=compiled, rival=compiled, by_task=True))
    assert timing.tasks.keys() == {"affine", "sign"} and timing.busy_cores >= 0
    assert all(0 < one.low <= one.ratio <= one.high for one in (timing.paired, *timing.tasks.values()))
