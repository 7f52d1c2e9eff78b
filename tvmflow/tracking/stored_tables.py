"""The tables of many runs, read from their artifacts. That is far quicker than folding their journals."""

import json
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from tvmflow.errors import InputError
from tvmflow.journal.state import RunState
from tvmflow.report import tables, text
from tvmflow.tracking import runs
from tvmflow.tracking.queries import REQUESTS_AT_ONCE

Row = dict[str, Any]
NAMED_RUNS = 3


class Table(NamedTuple):
    artifact: str
    row_type: type
    rows_of: Callable[[RunState], Sequence[Any]]


TASKS = Table("tasks.json", tables.TaskRow, tables.task_rows)
FAILURES = Table("failures.json", tables.FailureRow, tables.failure_rows)


def read_table(
    client: MlflowClient,
    found: Sequence[Run],
    table: Table,
    wanted: Callable[[str], bool] = lambda task: True,
) -> tuple[list[tuple[Run, Row]], list[str]]:
    """Return each wanted task's rows with their run, and a warning if some runs couldn't be read."""
    columns = {field.name for field in fields(table.row_type)}

    def rows_of(run: Run) -> list[Row] | None:
        # A table with fewer columns is the first release's, whose times followed another rule.
        with suppress(MlflowException, OSError, ValueError, LookupError, TypeError):
            stored = json.loads(_content(client, run, table.artifact))
            if run.info.status != "RUNNING" and columns <= set(stored["columns"]):
                key = stored["columns"].index("task")
                return [
                    dict(zip(stored["columns"], row, strict=True))
                    for row in stored["data"]
                    if wanted(row[key])
                ]
        try:
            state = runs.history_of(run.info.run_id).state
        except InputError:
            return None
        return [asdict(row) for row in table.rows_of(state) if wanted(row.task)]

    # Threads only slow the reading of local files down.
    with ThreadPoolExecutor(1 if all(map(_is_local, found[:1])) else REQUESTS_AT_ONCE) as pool:
        read = list(zip(found, pool.map(rows_of, found), strict=True))
    unread = [run.info.run_name for run, rows in read if rows is None]
    warning = (
        f"Left out {text.count(len(unread), 'run')} whose files can't be read, such as "
        f"{', '.join(unread[:NAMED_RUNS])}. `tvmflow report RUN` says why."
    )
    return [(run, row) for run, rows in read for row in rows or ()], [warning] if unread else []


def _is_local(run: Run) -> bool:
    return bool(is_local_uri(run.info.artifact_uri, is_tracking_or_registry_uri=False))


def _content(client: MlflowClient, run: Run, artifact: str) -> bytes:
    if _is_local(run):
        return Path(local_file_uri_to_path(run.info.artifact_uri), artifact).read_bytes()
    with tempfile.TemporaryDirectory(prefix="tvmflow-") as folder:
        return runs.download(client, run, artifact, folder).read_bytes()
