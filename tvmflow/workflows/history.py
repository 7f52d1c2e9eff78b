"""`tvmflow history`: each task's results across runs."""

import fnmatch
import functools
import warnings
from datetime import UTC, datetime

import pandas as pd
from mlflow.entities import Run

from tvmflow.domain.environment import NOT_RECORDED
from tvmflow.tracking import runs, tags
from tvmflow.tracking.store import reaching_store
from tvmflow.tracking.stored_tables import TASKS, read_table

OF_THE_TASK = ("task", "latency_ms", "gflops", "schedule", "variant", "precision", "status", "trials")
OF_THE_RUN = ("run_id", "run_name", "started", "model", "target", "device", "threads", "tvm_version")
RANKED_TOGETHER = ["task", "device", "threads"]


def history(task: str | None = None, model: str | None = None, experiment: str | None = None) -> pd.DataFrame:
    """Return a row for each run and task. `rank` is 1 for a task's shortest time on a device.

        tvmflow.history(task="conv2d_3x3*", model="yolov11n")

    `task` is a key, the start of one, or a shell pattern. `model` is a source's name or a registered one.
    """
    frame, problems = task_history(task, model, experiment)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return frame


def task_history(
    task: str | None, model: str | None, experiment: str | None
) -> tuple[pd.DataFrame, list[str]]:
    @functools.cache
    def is_wanted(key: str) -> bool:
        return not task or key.startswith(task) or fnmatch.fnmatchcase(key, task)

    with reaching_store() as client:
        found = runs.tuning_runs(client, model, experiment)
        rows, problems = read_table(client, found, TASKS, is_wanted)
    facts = {run.info.run_id: _facts(run) for run in found}
    frame = pd.DataFrame(
        [(*(row[name] for name in OF_THE_TASK), *facts[run.info.run_id]) for run, row in rows],
        columns=[*OF_THE_TASK, *OF_THE_RUN],
    ).astype({"latency_ms": "float64", "gflops": "float64", "threads": "Int64"})
    ranks = frame.groupby(RANKED_TOGETHER, dropna=False).latency_ms.rank(method="min")
    frame.insert(1, "rank", ranks.where(frame.device.notna()).astype("Int64"))
    ordered = frame.sort_values([*RANKED_TOGETHER, "rank", "started"], ignore_index=True)
    return ordered, problems


def _facts(run: Run) -> tuple[object, ...]:
    known = {key: value for key, value in run.data.tags.items() if value != NOT_RECORDED}
    threads = known.get(tags.THREADS) or run.data.params.get("threads", "")
    logged_target = run.data.params.get("target")
    return (
        run.info.run_id,
        run.info.run_name,
        datetime.fromtimestamp(run.info.start_time / 1e3, UTC),
        known.get(tags.MODEL),
        known.get(tags.TARGET) or (None if logged_target == "none" else logged_target),
        known.get(tags.DEVICE),
        int(threads) if threads.isdecimal() and tags.DEVICE in known else None,
        known.get(f"{tags.VERSION}.tvm"),
    )
