"""Made-up journals, synced to a real store."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import mlflow
import pandas as pd
import pytest

from tests.support.site import copy_store
from tests.support.synthetic_run import write_journal
from tvmflow.journal import events
from tvmflow.journal.folder import RunFolder
from tvmflow.report.history import History
from tvmflow.tracking import opening
from tvmflow.tracking.background_sync import BackgroundSync

HOSTILE = ("</script><b>", "=1+1", "../x")


@contextmanager
def own_store(template, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("MLFLOW_TRACKING_URI", copy_store(template, folder))
        patch.setenv("TVMFLOW_HOME", str(folder / "home"))
        # Another test's `mlflow.set_tracking_uri` would win over the variable.
        patch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
        yield mlflow.MlflowClient()


def open_run(run, run_name=None, **options):
    return opening.open_run(run.settings.changed(run_name=run_name), run.model, run.environment, **options)


def sync_journal(run_id, happenings=None, **options):
    folder = RunFolder.of(run_id)
    if happenings is not None:
        write_journal(folder.journal, happenings)
    with BackgroundSync(run_id, folder, **options) as syncing:
        pass
    assert syncing.caught_up, syncing.problem
    return run_id


def track(run, edit=list, **options):
    """Put a synthetic run in the store, after `edit` has had its events, and return its id."""
    run_id = open_run(run, **options)
    return sync_journal(run_id, edit(run.story(run_id)))


def history_of(happenings):
    return History.of(
        events.Entry(number=number, time=float(number), event=event)
        for number, event in enumerate(happenings, start=1)
    )


def without(*kinds):
    return lambda happenings: [event for event in happenings if not isinstance(event, kinds)]


def with_hostile_names(happenings):
    """Give the first three tasks, and all that a user can name, the names in HOSTILE."""
    happenings = list(happenings)
    tasks = next(event.tasks for event in happenings if isinstance(event, events.TasksExtracted))
    names = {task.key: name for task, name in zip(tasks, HOSTILE, strict=False)}
    names |= {tasks[0].nodes[0]: "<img src=x>", "input": HOSTILE[2], "output": HOSTILE[0]}
    names |= {"synthetic": HOSTILE[0], "Every build ran past its 30 s.": "[link](x) | <b>cause</b>"}
    for event in happenings:
        line = event.model_dump_json()
        for old, new in names.items():
            line = re.sub(re.escape(json.dumps(old)) + "(?!:{})", json.dumps(new), line)
        yield type(event).model_validate_json(line)


def artifacts(client, run_id):
    return Path(client.get_run(run_id).info.artifact_uri.removeprefix("file://"))


def table(path):
    content = json.loads(path.read_text())
    return pd.DataFrame(content["data"], columns=content["columns"])


def stored(client, run_id):
    """All that the store says about a run and its children."""
    run = client.get_run(run_id)
    histories = {
        key: sorted((m.step, m.timestamp, m.value) for m in client.get_metric_history(run_id, key))
        for key in run.data.metrics
    }
    children = client.search_runs([run.info.experiment_id], f"tags.`mlflow.parentRunId` = '{run_id}'")
    return run.to_dictionary(), histories, [child.to_dictionary() for child in children]
