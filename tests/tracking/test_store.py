import shlex
import socket
import subprocess
import sys

import mlflow
import pytest
from mlflow.utils import name_utils

from tests.support.synthetic_run import SyntheticRun
from tests.support.tracked import HOSTILE, open_run
from tvmflow.errors import InputError, MachineError
from tvmflow.tracking import links, opening, store, tags

RUN = SyntheticRun()


def open_with(**changes):
    return opening.open_run(RUN.settings.model_copy(update=changes), RUN.model, RUN.environment)


def launch(client, monkeypatch, **options):
    run_id = client.create_run("0", **options).info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", run_id)
    return run_id


def started_run(*launchers_arguments):
    """Start a run in a new process, under a shell that stands for its launcher."""
    script = "from tvmflow.tracking.opening import start_run; print(start_run('net'))"
    command = [
        "sh",
        "-c",
        f"{shlex.join([sys.executable, '-c', script])}; exit $?",
        "sh",
        *launchers_arguments,
    ]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def test_a_run_is_named_for_its_model_and_target(client):
    run_id = open_with(space="stock", experiment="boards")
    info = client.get_run(run_id).info
    assert info.run_name == f"synthetic-cpu-stock-{run_id[:6]}"
    assert (
        client.get_experiment(info.experiment_id).tags[opening.EXPERIMENT_KIND] == "custom_model_development"
    )
    assert links.run_link(run_id).endswith(
        f"/{info.experiment_id}/runs/{run_id}?workflowType=machine_learning"
    )
    assert links.viewer_command().startswith("mlflow ui --backend-store-uri sqlite:///")


@pytest.mark.parametrize("name", HOSTILE)
def test_any_model_name_gives_a_plain_run_name(client, name):
    run_name = client.get_run(open_run(SyntheticRun(name=name))).info.run_name
    assert not set(run_name) & set("<>/=") and ".." not in run_name


def test_the_launchers_run_is_adopted_once(client, monkeypatch):
    launched = launch(client, monkeypatch)
    assert open_with() == launched
    assert open_with() != launched
    monkeypatch.setenv("MLFLOW_RUN_ID", launched)
    assert open_with() != launched


def test_a_name_given_to_the_launcher_stays(client, monkeypatch):
    launch(client, monkeypatch, run_name="my-run-1")
    assert client.get_run(open_with()).info.run_name == "my-run-1"


@pytest.mark.scenario
def test_the_random_name_that_mlflow_run_gave_is_replaced(client, monkeypatch):
    shortest = (
        min(words, key=len) for words in (name_utils._GENERATOR_PREDICATES, name_utils._GENERATOR_NOUNS)
    )
    launched = launch(client, monkeypatch, run_name="-".join([*shortest, "7"]))
    assert started_run("/bin/mlflow", "run", ".") == launched
    assert client.get_run(launched).info.run_name == f"net-{launched[:6]}"


@pytest.mark.parametrize(
    "launcher", [("mlflow", "run", "--run-name", "first-try-2"), ("python", "launch.py")]
)
@pytest.mark.scenario
def test_a_name_like_mlflows_own_stays_if_a_user_may_have_chosen_it(client, monkeypatch, launcher):
    launched = launch(client, monkeypatch, run_name="first-try-2")
    assert started_run(*launcher) == launched
    assert client.get_run(launched).info.run_name == "first-try-2"


def test_a_launched_run_points_to_the_work_in_a_chosen_experiment(client, monkeypatch):
    launched = launch(client, monkeypatch)
    run_id = open_with(experiment="elsewhere")
    assert client.get_experiment(client.get_run(run_id).info.experiment_id).name == "elsewhere"
    assert run_id in client.get_run(launched).data.tags[tags.DESCRIPTION]


def test_a_run_nests_under_the_callers_active_run(client):
    with mlflow.start_run(experiment_id="0") as active:
        assert client.get_run(open_with()).data.tags[tags.PARENT] == active.info.run_id


def test_an_unknown_launched_run_and_a_deleted_experiment_are_bad_input(client, monkeypatch):
    client.delete_experiment(client.create_experiment("gone"))
    with pytest.raises(InputError, match="mlflow experiments restore"):
        open_with(experiment="gone")
    monkeypatch.setenv("MLFLOW_RUN_ID", "0" * 32)
    with pytest.raises(InputError, match="Unset it"):
        open_with()


def test_bad_input_ends_the_launchers_run(client):
    run_id = client.create_run("0").info.run_id
    opening.fail_run(run_id, "There is no file <x>.")
    run = client.get_run(run_id)
    assert (run.info.status, "no file &#60;x" in run.data.tags[tags.DESCRIPTION]) == ("FAILED", True)


def test_a_server_that_is_down_is_named_without_its_credentials(client, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://alice:hunter2@{address}")
        with pytest.raises(MachineError, match=address) as raised:
            store.check_store()
        assert "hunter2" not in str(raised.value) and raised.value.__cause__ is None
        assert links.run_link("0" * 32).startswith(f"http://{address}/#/")


def test_set_experiment_beats_the_variable(client, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "from the shell")
    # Both are put back afterwards.
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "")
    monkeypatch.setattr("mlflow.tracking.fluent._active_experiment_id", None)
    chosen = mlflow.set_experiment("from the script")
    assert client.get_run(open_with()).info.experiment_id == chosen.experiment_id
    assert client.get_run(open_with(experiment="Default")).info.experiment_id == "0"


@pytest.mark.scenario
def test_of_the_shells_variables_the_name_beats_the_id(client, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "by name")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", client.create_experiment("by id"))
    assert client.get_experiment(client.get_run(started_run()).info.experiment_id).name == "by name"
