"""`tvmflow failures`: what has failed across runs, and which remedies cured it."""

import re
from collections import Counter, defaultdict

from mlflow.entities import Run

from tvmflow.domain.failure import WHOLE_MODEL
from tvmflow.domain.frozen import Frozen
from tvmflow.domain.summary import TaskStatus
from tvmflow.tracking import runs
from tvmflow.tracking.store import reaching_store
from tvmflow.tracking.stored_tables import FAILURES, Row, read_table

_VARYING = re.compile(r"(?<![\w`])(?:[A-Za-z]:)?[/\\]\S+|'[^' ]*'|\b0x[0-9a-f]+\b|\b\d[\d,.]*\b|\S*\dx\d\S*")
"""Paths, quoted names, numbers and task keys, in which two cases of one fault differ."""


class Remedy(Frozen):
    name: str
    tried: int
    cured: int


class FailureGroup(Frozen):
    """A row of `tvmflow failures --json`."""

    kind: str
    operator: str
    cause: str
    """Of the newest. The others differ from it only in numbers, paths and names."""
    count: int
    runs: int
    last_run_id: str
    last_task: str
    remedies: tuple[Remedy, ...]
    """Those that were tried next, the most successful first."""
    outcomes: dict[str, int]
    """How the tasks ended."""


def failure_groups(model: str | None, experiment: str | None) -> tuple[list[FailureGroup], list[str]]:
    """Return the commonest first, and warnings."""
    with reaching_store() as client:
        found = [run for run in runs.tuning_runs(client, model, experiment) if _may_have_failures(run)]
        rows, warnings = read_table(client, found, FAILURES)
    failed = {(run.info.run_id, row["task"], row["attempt"]) for run, row in rows}
    groups: dict[tuple[str, ...], list[tuple[Run, Row]]] = defaultdict(list)
    for run, row in rows:
        groups[row["kind"], _operator(row), _VARYING.sub("", row["cause"])].append((run, row))
    summed = (_sum_up(members, failed) for members in groups.values())
    return sorted(summed, key=lambda group: -group.count), warnings


def _may_have_failures(run: Run) -> bool:
    return run.info.status == "RUNNING" or any(key.startswith("failures/") for key in run.data.metrics)


def _operator(row: Row) -> str:
    """A task's key starts with its operators."""
    if row["task"] != WHOLE_MODEL:
        return str(row["task"].partition("-")[0])
    named = re.search(r"^operator: (\w+)$", row["evidence"], re.MULTILINE) or re.search(
        r"' \((\w+)\)", row["cause"]
    )
    return named[1] if named else WHOLE_MODEL


def _sum_up(members: list[tuple[Run, Row]], failed: set[tuple[str, str, int]]) -> FailureGroup:
    tried = Counter(row["remedy_name"] for _, row in members if row["remedy_name"])
    cured = Counter(
        row["remedy_name"]
        for run, row in members
        if row["outcome"] == TaskStatus.RESOLVED
        and (run.info.run_id, row["task"], row["attempt"] + 1) not in failed
    )
    run, row = members[0]
    return FailureGroup(
        kind=row["kind"],
        operator=_operator(row),
        cause=row["cause"],
        count=len(members),
        runs=len({run.info.run_id for run, _ in members}),
        last_run_id=run.info.run_id,
        last_task=row["task"],
        remedies=tuple(
            Remedy(name=name, tried=tried[name], cured=cured[name])
            for name in sorted(tried, key=lambda name: (-cured[name], tried[name]))
        ),
        outcomes=Counter(row["outcome"] for _, row in members),
    )
