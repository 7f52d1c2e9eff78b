import errno
import shutil
import stat
from pathlib import Path

import pytest

from tvmflow.journal.file import Journal, read_state
from tvmflow.journal.folder import RunFolder

RELEASED = Path(__file__).parents[1] / "released/6a8e6ac/journal.jsonl"


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("TVMFLOW_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def cached_run(user, name):
    folder = user / ".cache/tvmflow/runs" / name
    (folder / "model").mkdir(parents=True)
    (folder / "model/source.onnx").write_text(name)
    return shutil.copyfile(RELEASED, folder / "journal.jsonl")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def assert_moved(user, *names):
    for name in names:
        folder = RunFolder.of(name)
        assert folder.root == user / ".local/state/tvmflow/runs" / name
        assert read_state(folder.journal).end.exit_status == 0
        assert (folder.model / "source.onnx").read_text() == name
    assert not (user / ".cache/tvmflow").exists()


def test_the_home_is_the_state_folder_and_its_owners_alone(user):
    with Journal(RunFolder.of("new").journal):
        assert mode(user / ".local/state/tvmflow") == 0o700
    assert not (user / ".cache").exists()


def test_in_a_chosen_home_only_our_folders_are_closed(user, monkeypatch):
    (user / "chosen/runs").mkdir(0o755, parents=True)
    (user / "chosen").chmod(0o755)
    monkeypatch.setenv("TVMFLOW_HOME", str(user / "chosen"))
    journal = cached_run(user, "old")
    assert (mode(RunFolder.of("new").root.parent), mode(user / "chosen")) == (0o700, 0o755)
    assert journal.exists()


def test_runs_move_out_of_the_cache(user):
    cached_run(user, "first")
    cached_run(user, "second")
    (user / ".cache/tvmflow/temporary").mkdir()
    assert_moved(user, "first", "second")


def test_a_run_that_is_going_on_moves_when_it_has_ended(user):
    with Journal(cached_run(user, "busy")):
        assert not RunFolder.of("busy").journal.exists()
        assert mode(user / ".cache/tvmflow") == 0o700
    assert_moved(user, "busy")


def test_a_move_to_another_disk_that_fills_loses_nothing(user, monkeypatch):
    journal, rename = cached_run(user, "far"), Path.rename

    def on_one_disk_only(path, destination):
        if ".cache" in path.parts:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(path, destination)

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "rename", on_one_disk_only)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", full)
        assert not RunFolder.of("far").root.exists()
    assert journal.read_bytes() == RELEASED.read_bytes()
    assert_moved(user, "far")


def test_a_cached_journal_that_says_more_than_the_moved_one_is_kept(user):
    cached_run(user, "both")
    RunFolder.of("both").journal.write_bytes(RELEASED.read_bytes()[:100])
    journal = cached_run(user, "both")
    RunFolder.of("both")
    assert journal.read_bytes() == RELEASED.read_bytes()
