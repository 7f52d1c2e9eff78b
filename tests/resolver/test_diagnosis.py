import ast
import errno

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tuner.simulation import ENVIRONMENT
from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.failure import Failure, FailureKind, Fault
from tvmflow.domain.task import Workload
from tvmflow.external.trials import fault_in
from tvmflow.journal.events import TrialFailed
from tvmflow.resolver import diagnosis, plain_words, scripts


def raised(message, error_type="InternalError", **fields):
    return Fault(ending="exception", message=message, error_type=error_type, **fields)


def failed_trial(step, fault):
    trial = {"task": "t", "variant": "v", "workload": "w", "candidate": Candidate(origin=Origin.SEARCH)}
    return TrialFailed(**trial, kind=diagnosis.kind_of(step, fault), message="", step=step, fault=fault)


@pytest.mark.parametrize(
    ("step", "fault", "kind"),
    [
        ("propose", raised("Check failed"), "search_exception"),
        ("propose", Fault(ending="timeout", message=""), "search_exception"),
        ("build", raised("Check failed"), "build_error"),
        ("build", Fault(ending="timeout", message=""), "build_timeout"),
        ("run", raised("Assert fail"), "run_error"),
        ("run", Fault(ending="timeout", message=""), "run_timeout"),
        ("run", Fault(ending="crash", message="", signal="SIGILL"), "worker_crash"),
        ("build", Fault(ending="crash", message="", details="what(): std::bad_alloc"), "out_of_memory"),
        ("run", raised("CUDA_ERROR_OUT_OF_MEMORY"), "out_of_memory"),
        ("build", raised("", "MemoryError"), "out_of_memory"),
        ("run", raised("CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"), "device_limit"),
        ("build", raised("It uses 4096 threads a block, and max_threads_per_block is 1024."), "device_limit"),
        ("build", raised("", "OSError", errno=errno.ENOSPC), "environment"),
        ("build", raised("ld: final link failed: No space left on device", "LinkError"), "environment"),
        ("run", raised("kernel.so: failed to map segment from shared object"), "environment"),
        ("build", raised("No linker.", "MachineError", exit_status=3), "environment"),
        ("run", raised("Something odd.", None), "unknown"),
    ],
)
def test_the_kind_follows_from_the_evidence(step, fault, kind):
    assert diagnosis.kind_of(step, fault) == kind


def test_an_unknown_failure_keeps_its_full_text():
    text = "odd " * 5000
    failure, _ = diagnosis.of_trials([failed_trial("run", raised(text, None))])
    assert failure.evidence.error == text and len(failure.cause) < 600


def test_mixed_failures_are_diagnosed_by_the_commonest():
    crash = failed_trial("run", Fault(ending="crash", message="", signal="SIGSEGV"))
    failure, example = diagnosis.of_trials([crash, crash, failed_trial("build", raised("No."))])
    assert example is crash and "SIGSEGV" in failure.cause
    assert failure.evidence.candidates == "2 worker_crash, 1 build_error"


@given(st.text())
def test_no_error_text_becomes_code_in_a_script(text):
    def program(cause):
        failure = Failure(kind=FailureKind.BUILD_ERROR, cause=cause)
        workload = Workload(hash="1", module=text, arguments="[]")
        return ast.dump(
            ast.parse(scripts.for_schedule(failure, "run", workload, text, ENVIRONMENT, 1).encode())
        )

    assert program(f"coding: rot13 {text}\rraise SystemExit") == program("")


def test_the_stage_comes_from_the_worker_and_not_from_a_traceback():
    fault = Fault(ending="crash", message="", details="in import_onnx, in export_library")
    unstaged = diagnosis.of_model("compile", fault)
    assert (unstaged.kind, unstaged.evidence.stage) == ("graph_stage", "compile")
    assert diagnosis.of_model("compile", fault.changed(stage="export")).kind == "export"
    assert diagnosis.of_model("extract", fault.changed(stage="import")).evidence.stage == "import"


@pytest.mark.parametrize(
    "sentence", [*plain_words.BY_KIND.values(), *(s.sentence for s in plain_words.SIGNS)]
)
def test_an_opening_is_one_sentence_that_says_what_to_do(sentence):
    assert ", so " in sentence and ". " not in sentence and sentence.endswith(".")


def test_every_kind_starts_plainly_and_tvms_text_follows():
    assert plain_words.BY_KIND.keys() == set(FailureKind)
    failure, _ = diagnosis.of_trials([failed_trial("build", raised("Check failed: (op) is false"))])
    assert failure.cause.startswith("TVM can't compile this") and failure.cause.endswith("(op) is false")


def test_a_time_out_of_tvms_own_builder_is_not_blamed_on_the_schedule():
    fault = fault_in("LocalBuilder: Timeout, killed after 30.0 seconds")
    failure, _ = diagnosis.of_trials([failed_trial("build", fault)])
    assert failure.kind == "build_timeout"
    assert "timeout_sec" in failure.cause and "unrolling" not in failure.cause
