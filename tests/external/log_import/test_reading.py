import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.external.log_import import samples
from tvmflow.domain.failure import FailureKind
from tvmflow.errors import InputError
from tvmflow.external import log_import
from tvmflow.external.log_import import console, legacy, legacy_console
from tvmflow.external.log_import.clock import Clock

KEPT_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "colours": lambda text: re.sub(r"(?m)^(.+)$", "\x1b[32m\\1\x1b[0m", text).encode(),
    "time stamps": lambda text: re.sub(r"(?m)^(?=.)", "2025-03-01T10:00:00.1234567Z ", text).encode(),
    "quoted": lambda text: re.sub(r"(?m)^(?=.)", "> ", text).encode(),
    "indented": lambda text: re.sub(r"(?m)^(?=.)", "    ", text).encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "tuning.log"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        (work,) = log_import.read(path)
        return work

    return read


def test_a_table_gives_the_best_time_and_only_the_number_of_other_trials(read):
    conv, split = read(samples.TABLE).tasks
    assert (conv.key, conv.calls, conv.flop) == ("fused_conv2d_add_relu", 2, 4_000_000)
    assert ([trial.seconds for trial in conv.trials], conv.counted) == ([200e-6], 63)
    assert (split.flop, split.trials, split.picked) == (None, [], None)


def test_a_whole_log_tells_which_tasks_were_picked_and_how_many_builds_failed(read):
    work = read(samples.CONSOLE)
    assert [task.picked for task in work.tasks] == [True, True, False]
    conv = work.tasks[0]
    assert [trial.kind for trial in conv.trials] == [None, *[FailureKind.BUILD_ERROR] * 3]
    assert conv.counted == 60
    assert Clock(work.stamps).seconds == 90


def test_pasted_summaries_go_to_the_only_task_without_trials_and_are_not_added_up(read):
    conv, split = read(samples.TABLE + samples.SUMMARIES).tasks
    assert (conv.rejections, split.rejections) == ({}, {"DisallowDynamicLoop": 0, "VerifyGPUCode": 1024})


def test_summaries_that_fit_two_tasks_are_skipped_and_counted(read):
    work = read(samples.CONSOLE + samples.SUMMARIES)
    assert work.tasks and not any(task.rejections for task in work.tasks)
    assert work.skipped == {"postprocessor counts that name no task": 2}


def test_a_later_table_replaces_an_earlier_one_and_a_later_call_adds_to_it(read):
    assert read(samples.TABLE.replace(" 64 ", " 32 ") + samples.TABLE).tasks[0].counted == 63
    conv = read(samples.CONSOLE * 2).tasks[0]
    assert len(conv.trials) + conv.counted == 128


def test_a_row_torn_inside_its_number_of_trials_is_skipped(read):
    work = read(samples.TABLE + samples.TABLE[: samples.TABLE.index("64 |") + 1])
    assert (work.tasks[0].counted, sum(work.skipped.values())) == (63, 1)


def test_autotvm_trials_keep_their_knobs_errors_and_mean_times(read):
    work = read("# a comment\n" + samples.AUTOTVM + '{"input": ["llvm')
    (task,) = work.tasks
    assert re.fullmatch(r"conv2d_NCHWc_x86-1x3x48x48-4x3x3x3-\w{6}", task.key)
    assert [trial.seconds for trial in task.trials] == [0.004, None, 0.002]
    assert task.trials[1].kind is FailureKind.BUILD_TIMEOUT
    assert task.trials[0].decisions == {"tile_ow": "[-1, 2]", "unroll_kw": "true"}
    assert (work.source, work.tvm_version, sum(work.skipped.values())) == ("AutoTVM log", "0.19.0", 1)


@pytest.mark.parametrize(("costs", "error"), [(["0.5"], "0"), ([float("nan")], 0), ([-1], 0), ([], 0)])
def test_a_record_with_no_usable_time_is_skipped_and_not_taken_for_a_failure(read, costs, error):
    work = read(samples.AUTOTVM + samples.json_lines([samples.autotvm_row(1, costs, error)]))
    assert (len(work.tasks[0].trials), sum(work.skipped.values())) == (3, 1)


def test_auto_scheduler_tasks_are_named_by_function_or_by_shapes(read):
    network = samples.auto_scheduler_row([0.5], key=("ab" * 16, [1, 56, 56, 64], [1, 28, 28, 8]))
    work = read(samples.AUTO_SCHEDULER + samples.json_lines([network]))
    assert [task.key[:-7] for task in work.tasks] == [
        "matmul_add-1024x1024x1024",
        "subgraph-1x56x56x64-1x28x28x8",
    ]
    assert [task.best_seconds for task in work.tasks] == [None, 0.5]


@pytest.mark.parametrize("form", KEPT_AS)
@pytest.mark.parametrize("name", ["CONSOLE", "SUMMARIES", "AUTOTVM", "AUTO_SCHEDULER", "BARS", "ANSOR_TABLE"])
def test_a_log_reads_the_same_however_it_was_kept(read, name, form):
    text = getattr(samples, name)
    assert read(KEPT_AS[form](text)) == read(text)


@given(st.sampled_from([samples.CONSOLE, samples.AUTOTVM]), st.integers(0, 1500))
def test_a_log_cut_anywhere_gives_no_time_that_the_whole_lacks(text, end):
    lines = text[:end].splitlines()
    tasks = [task for work in (*legacy.read(lines), console.read([lines])) for task in work.tasks]
    assert {trial.seconds for task in tasks for trial in task.trials} <= {None, 200e-6, 0.004, 0.002}


@pytest.mark.parametrize("content", [b"", b"hello\n", b'{"i": 3}\n[1]\n', bytes(range(256))])
def test_another_kind_of_file_is_refused(read, content):
    with pytest.raises(InputError, match="holds no tuning work"):
        read(content)


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["CONSOLE", "AUTOTVM"])
def test_a_log_cut_inside_a_character_still_imports(read, name, encoding, mark):
    text = getattr(samples, name).replace("fused_conv2d", "卷积_conv2d")
    content = f"{mark}{text}done \N{ROCKET}".encode(encoding)
    for lost_bytes in (1, 2, 3):
        assert read(content[:-lost_bytes]).tasks == read(text).tasks


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_may_begin_with_any_character(read, encoding):
    assert read(f"\N{ROCKET} python tune.py\n{samples.CONSOLE}".encode(encoding)) == read(samples.CONSOLE)


def test_autotvms_bars_give_each_tasks_best_speed_and_its_trials(read):
    work = read(samples.BARS)
    assert [(task.gflops, len(task.trials) + task.counted) for task in work.tasks] == [(31.5, 48), (None, 16)]
    assert ({trial.kind for trial in work.tasks[1].trials}, work.seconds) == ({FailureKind.UNKNOWN}, 25)


def test_auto_schedulers_last_table_gives_names_times_and_speeds(read):
    dense, softmax = read(samples.ANSOR_TABLE).tasks
    assert (dense.key, dense.best_seconds, dense.gflops, dense.counted) == ("fused_dense", 4e-4, 20.5, 127)
    assert (softmax.key, softmax.trials) == ("fused_softmax", [])


def test_autotvms_single_trials_keep_their_times_and_errors(read):
    (task,) = read(samples.AUTOTVM_TRIALS).tasks
    assert [(trial.seconds, trial.step) for trial in task.trials] == [
        (0.25, None),
        (None, "run"),
        (None, "build"),
    ]
    assert task.trials[1].error == "RuntimeError: Check failed: code == RPCCode::kReturn"


@pytest.mark.parametrize(("time", "seconds"), [("0.5200 ms", 52e-5), ("41.5 us", 41.5e-6), ("1.5 s", 1.5)])
def test_a_trials_time_may_have_any_unit(read, time, seconds):
    line = f'2022-06-01 09:00:10.250 INFO [Task #0: "main"] Trial #0: GFLOPs: 1.0. Time: {time}.'
    work = read(f"{line}\n{line.replace(time, '3 fortnights')}")
    assert (work.tasks[0].key, work.tasks[0].best_seconds) == ("main", pytest.approx(seconds))
    assert sum(work.skipped.values()) == len(work.stamps) == 1


def as_posted(log):
    """As a forum shows it, between prose and a script that both speak of other errors."""
    curly = re.sub(r'"([^"\n]*)"', "\u201c\\1\u201d", log).replace("'", "\u2019")
    script = "import tvm\ntry:\n    tune()\nexcept MemoryError: pass\n"
    return f"Hi! It\u2019s my first post. An ImportError: that came first.\n{script}{curly}Can anyone help?\n"


@pytest.mark.parametrize("form", [str, as_posted, lambda log: log.replace("\n", " "), *KEPT_AS.values()])
@pytest.mark.parametrize(("paste", "kind", "words"), samples.PASTES.values(), ids=samples.PASTES)
def test_a_pasted_error_is_found_with_its_kind(read, paste, kind, words, form):
    error = read(form(paste)).error
    assert (error.kind, words in error.text) == (kind, True), error


@pytest.mark.parametrize(
    "text",
    [
        'Traceback (most recent call last):\n  File "train.py", line 3\nValueError: iterator is too large',
        "I would like to try TVM one day.",
        "import tvm\ntry:\n    pass\nexcept ValueError: pass",
    ],
)
def test_a_text_without_an_error_of_tvms_is_refused(read, text):
    with pytest.raises(InputError, match="holds no tuning work"):
        read(text)


@given(
    st.sampled_from([samples.BARS, samples.ANSOR_TABLE, samples.AUTOTVM_TRIALS, samples.STORY_C]), st.data()
)
def test_a_console_cut_at_both_ends_gives_no_time_that_the_whole_lacks(text, data):
    start, end = sorted(data.draw(st.tuples(*[st.integers(0, len(text))] * 2)))
    work, _ = legacy_console.read(text[start:end].splitlines())
    assert {trial.seconds for task in work.tasks for trial in task.trials} <= {None, 0.25, 5e-4, 4e-4}


@given(st.lists(st.integers(1, 1500), min_size=1, max_size=8), st.integers(2000, 10**7), st.data())
def test_a_pause_adds_nothing_to_the_time(gaps, pause, data):
    at = data.draw(st.integers(0, len(gaps) - 1))
    stamps = [(sum(gaps[:n]) + pause * (n > at), 0) for n in range(len(gaps) + 1)]
    assert Clock(stamps).seconds == sum(gaps) - gaps[at]
