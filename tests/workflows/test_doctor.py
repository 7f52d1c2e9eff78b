import pytest

from tests.support.site import copy_store
from tvmflow.cli import main


@pytest.fixture
def command(tmp_path, store_template, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", copy_store(store_template, tmp_path))
    monkeypatch.setenv("MLFLOW_LOGGING_LEVEL", "ERROR")
    monkeypatch.setenv("TVMFLOW_HOME", str(tmp_path / "home"))

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(arguments)
        return ending.value.code, "".join(capsys.readouterr())

    return run


def test_a_sound_machine_passes_every_check(command):
    status, printed = command("doctor")
    passed = {line.split()[1] for line in printed.splitlines() if line.startswith("ok")}
    assert status == 0
    assert passed >= {"target", "versions", "linker", "build", "load", "run", "delete", "store"}


def test_a_machine_without_a_compiler_is_refused_before_any_run(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.delenv("CXX", raising=False)
    status, printed = command("tune", "segnet")
    assert (status, "compiler" in printed) == (3, True), printed
    assert not list(tmp_path.glob("home/runs/*"))


@pytest.mark.parametrize("arguments", [["doctor"], ["tune", "segnet"]])
def test_a_home_that_cannot_be_written_is_named_with_its_fix(command, arguments, tmp_path):
    (tmp_path / "home").write_text("A file, which not even root can make a folder in.")
    status, printed = command(*arguments)
    assert status == 3
    assert str(tmp_path / "home") in printed and "set TVMFLOW_HOME" in printed
