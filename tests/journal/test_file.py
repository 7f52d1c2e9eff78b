import errno
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.failure import FailureKind
from tvmflow.domain.plan import GraphPlan
from tvmflow.domain.task import Task, Variant, Workload
from tvmflow.errors import InputError, MachineError
from tvmflow.journal import events
from tvmflow.journal.file import Journal, Reader, is_open, read_state

shares = st.floats(0, 1)
texts = st.lists(st.text(st.characters(codec="utf-8", exclude_characters=":")), min_size=1, max_size=6)


def write(path, notices):
    with Journal(path) as journal:
        for text in notices:
            journal.append(events.Noticed(text=text))


def entries(path):
    return [(entry.number, entry.event.text) for entry in Reader(path).new_entries()]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.jsonl"


@settings(max_examples=50)
@given(notices=texts, share=shares)
def test_a_journal_torn_at_any_byte_loses_only_its_last_entry(notices, share, tmp_path_factory):
    path = tmp_path_factory.mktemp("torn") / "journal.jsonl"
    write(path, notices)
    whole = path.read_bytes()
    kept = whole[: round(share * len(whole))]
    path.write_bytes(kept)
    write(path, ["after"])
    assert entries(path) == list(enumerate([*notices[: kept.count(b"\n")], "after"], 1))


@settings(max_examples=50)
@given(notices=texts, cuts=st.lists(shares, max_size=5))
def test_a_follower_sees_each_entry_once_however_the_bytes_arrive(notices, cuts, tmp_path_factory):
    path = tmp_path_factory.mktemp("followed") / "journal.jsonl"
    write(path, notices)
    whole, reader, seen = path.read_bytes(), Reader(path), []
    for share in [*sorted(cuts), 1]:
        path.write_bytes(whole[: round(share * len(whole))])
        seen += [entry.event.text for entry in reader.new_entries()]
    assert seen == notices


@pytest.mark.parametrize("damage", [b"\0" * 40, b"\xff\xfe", b"", b"[]", b'{"version": 1}'])
def test_a_damaged_line_costs_only_itself(path, damage):
    write(path, ["a", "b", "c"])
    first, _, last = path.read_bytes().splitlines()
    path.write_bytes(b"\n".join([first, damage, last, b""]))
    with Journal(path) as journal:
        assert (journal.state.notices, journal.damaged_lines) == (["a", "c"], 1)


def test_entries_that_depend_on_a_damaged_line_are_left_out_too(path):
    trial = events.TrialFailed(
        task="conv",
        variant="v",
        workload="w",
        candidate=Candidate(origin=Origin.SEARCH),
        kind=FailureKind.RUN_ERROR,
        message="no",
    )
    lines = [
        events.Entry(number=2, time=1, event=event).model_dump_json()
        for event in (trial, events.Noticed(text="a"))
    ]
    path.write_text("\n".join(["the list of tasks was here", *lines, ""]))
    state = read_state(path)
    assert (state.trials, state.notices) == (0, ["a"])


@settings(max_examples=30)
@given(before=texts, after=texts)
def test_candidates_are_read_back_across_a_damaged_line_and_a_reopening(before, after, tmp_path_factory):
    path = tmp_path_factory.mktemp("read-back") / "journal.jsonl"
    task = Task(
        key="a", variants=(Variant(name="v", workloads=(Workload(hash="w", module="", arguments=""),)),)
    )

    def lose(journal, trace):
        candidate = Candidate(origin=Origin.SEARCH, trace=trace)
        journal.append(
            events.TrialPassed(task="a", variant="v", workload="w", candidate=candidate, seconds=1)
        )
        return [journal.candidate_at(row.entry).trace for row in journal.state.tasks["a"].trials]

    with Journal(path) as journal:
        journal.append(events.TasksExtracted(graph=GraphPlan(), tasks=(task,)))
        assert [lose(journal, trace) for trace in before][-1] == before
    path.write_bytes(path.read_bytes() + b"damaged\n")
    with Journal(path) as journal:
        assert [lose(journal, trace) for trace in after][-1] == before + after
        path.write_bytes(path.read_bytes()[:-3])
        assert journal.candidate_at(journal.state.tasks["a"].trials[-1].entry) is None


def test_a_newer_format_is_refused_and_left_alone(path):
    path.write_text(content := json.dumps({"version": events.FORMAT_VERSION + 1}) + "\n")
    with pytest.raises(InputError, match="newer tvmflow"):
        Journal(path)
    assert path.read_text() == content
    assert not is_open(path)


def test_a_journal_has_one_writer(path):
    with Journal(path):
        assert is_open(path)
        with pytest.raises(InputError, match="still going on"):
            Journal(path)
    assert not is_open(path)


class Failing:
    """Stands in for the file: writes a part of the line, then raises."""

    def __init__(self, file, share, error):
        self.file, self.share, self.error, self.truncate = file, share, error, file.truncate

    def write(self, line):
        self.file.write(line[: int(len(line) * self.share)])
        raise self.error


@pytest.mark.parametrize(
    ("share", "error", "raised", "kept"),
    [
        (0.5, OSError(errno.ENOSPC, "No space left on device"), MachineError, ["a", "c"]),
        (0.5, KeyboardInterrupt(), KeyboardInterrupt, ["a", "c"]),
        (1, KeyboardInterrupt(), KeyboardInterrupt, ["a", "b", "c"]),
    ],
)
def test_a_write_that_is_cut_short_leaves_the_file_and_the_state_agreeing(path, share, error, raised, kept):
    with Journal(path) as journal:
        journal.append(events.Noticed(text="a"))
        with pytest.MonkeyPatch.context() as patch, pytest.raises(raised):
            patch.setattr(journal, "_file", Failing(journal._file, share, error))
            journal.append(events.Noticed(text="b"))
        journal.append(events.Noticed(text="c"))
        assert journal.state.notices == kept
    assert entries(path) == list(enumerate(kept, 1))


def test_credentials_reach_neither_the_file_nor_the_state(path):
    with Journal(path) as journal:
        journal.append(events.Noticed(text="http://ann:hunter2@host is down"))
        assert journal.state.notices == ["http://***@host is down"]
    assert b"hunter2" not in path.read_bytes()
