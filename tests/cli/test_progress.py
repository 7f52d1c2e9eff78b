import pytest

from tvmflow.cli.progress import Progress
from tvmflow.config.settings import Settings
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.state import RunState
from tvmflow.workflows.progress import status_line


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        ({"time": 180}, "Searching: 20 trials, 2 min 30 s left"),
        ({"time": None, "trials": 30}, "Searching: 20 of 30 trials, 15 s left"),
        ({"time": 35, "trials": 30}, "Searching: 20 of 30 trials, 5 s left"),
        ({"time": 10}, "Searching: 20 trials, 0 s left"),
    ],
)
def test_the_time_left_is_that_of_the_nearer_budget(budget, expected):
    state = RunState(stage="search", valid_trials=20, search_seconds=30)
    assert status_line(state, Settings(model="m", **budget)) == expected


@pytest.mark.parametrize(("register", "verb"), [(True, "Registering"), (False, "Logging")])
def test_only_a_run_that_registers_says_so(register, verb):
    settings = Settings(model="m", register=register)
    assert status_line(RunState(stage="register"), settings) == f"{verb} the model"


def test_outside_a_terminal_each_stage_is_a_plain_line_and_names_stay_text(tmp_path, capsys):
    with Journal(tmp_path / "journal.jsonl") as journal, Progress() as progress:
        progress.opened(journal, Settings(model="m"), "http://host/[bold]x[/]")
        journal.append(events.StageEntered(stage="compile"))
        journal.append(events.Noticed(text="kept for the summary"))
    assert capsys.readouterr() == ("", "Run: http://host/[bold]x[/]\nCompiling the model\n")
