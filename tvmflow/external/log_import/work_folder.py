"""A MetaSchedule work folder: the JSON database, and the logs that name its tasks."""

import copy
import dataclasses
import itertools
import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tvmflow.domain.candidate import FAILED_SECONDS
from tvmflow.domain.failure import FailureKind
from tvmflow.domain.task import Workload
from tvmflow.errors import InputError
from tvmflow.external.log_import import console
from tvmflow.external.log_import.lines import read_lines
from tvmflow.external.log_import.past import PastTask, PastTrial, PastWork, mean_seconds
from tvmflow.journal.records import RECORD_FILE, WORKLOAD_FILE
from tvmflow.report.text import count

NO_MESSAGE = "MetaSchedule's database says that it failed, and not why."
LOGGED_SECONDS = 1e-10
"""The logs give times to this precision."""
DEEPEST = 4
"""How many levels of subfolders are searched."""
NAMED_FILES = 3

_Record = tuple[PastTask, PastTrial, str | None]
"""With its target."""


def read(root: Path) -> list[PastWork]:
    """Return the work of each target, the commonest first, from the folder and its subfolders."""
    whole, records, others = PastWork("console log", []), [], []
    for folder, names, files in os.walk(root):
        here, depth = Path(folder), len(Path(folder).relative_to(root).parts)
        kept = sorted(name for name in names if depth < DEEPEST and not name.startswith("."))
        others += [here / name for name in names if name not in kept and not name.startswith(".")]
        others += [here / name for name in sorted(files) if not _is_read(here / name, root)]
        names[:] = kept
        if here == root or here.name != "logs":
            records += _read_folder(here, here.relative_to(root).as_posix(), whole)
    if others:
        named = ", ".join(path.relative_to(root).as_posix() for path in others[:NAMED_FILES])
        whole.notes.append(
            f"Skipped {count(len(others), 'other file')} in the folder, such as {named}. To import a log "
            "among them, name that file."
        )
    targets = [target for target, _ in Counter(target for *_, target in records if target).most_common()]
    return [_of_target(whole, records, targets, rank) for rank in range(len(targets) or 1)]


def _is_read(file: Path, root: Path) -> bool:
    is_log = file.suffix == ".log" and (
        "meta_schedule" in file.name or (file.parent.name == "logs" and file.parent != root)
    )
    return is_log or file.name in (RECORD_FILE, WORKLOAD_FILE) or file.name.startswith(".")


def _read_folder(folder: Path, name: str, whole: PastWork) -> list[_Record]:
    """The tasks of the database come first. `join` gives each what the logs say of it."""
    logs = sorted([*folder.glob("logs/*.log"), *folder.glob("*meta_schedule*.log")])
    work, stored, records = console.read(map(read_lines, logs)), [], []
    if (folder / WORKLOAD_FILE).exists():
        whole.source = "work folder"
        stored = [_task(line) for line in read_lines(folder / WORKLOAD_FILE)]
        if torn := stored.count(None):
            work.skipped["a torn workload"] += torn
        if (folder / RECORD_FILE).exists():
            records = _records(work, stored, read_lines(folder / RECORD_FILE))
    elif (folder / RECORD_FILE).exists():
        raise InputError(f"{folder} has {RECORD_FILE} but no {WORKLOAD_FILE}. Put the two side by side.")
    for task in (*filter(None, stored), *work.tasks):
        task.folder = name
        whole.tasks.append(task)
    whole.stamps |= work.stamps
    whole.skipped += work.skipped
    if work.error:
        whole.error, whole.culprit = work.error, work.culprit
    return records


def _of_target(whole: PastWork, records: list[_Record], targets: list[str], rank: int) -> PastWork:
    """What names no target goes with the commonest."""
    trials: dict[int, list[PastTrial]] = defaultdict(list)
    for task, trial, target in records:
        if (targets.index(target) if target else 0) == rank:
            trials[id(task)].append(trial)
    tried, work = {id(task) for task, *_ in records}, copy.deepcopy(whole)
    work.targets, copies, work.tasks = targets[rank : rank + 1], work.tasks, []
    for task, own in zip(whole.tasks, copies, strict=True):
        own.trials += trials[id(task)]
        if task.workload is None or trials[id(task)] or (rank == 0 and id(task) not in tried):
            work.tasks.append(own)
    return work


def join(work: PastWork, scripts: Mapping[int, str | None]) -> None:
    """Make one task of all that stand for the same kernel. `scripts` are by each task's `id`."""
    joined: list[PastTask] = []
    for _, tasks in itertools.groupby(work.tasks, key=lambda task: task.folder):
        own = list(tasks)
        stored, logged = [task for task in own if task.workload], [task for task in own if not task.workload]
        unnamed = [
            task
            for task in stored
            if not _absorb(work, task, _alike(task, logged, scripts.get(id(task))), logged)
        ]
        if work.rank is not None:  # The logs name no target, and their other trials are another run's.
            logged = [task for task in logged if not work.rank and not task.trials]
        elif len(unnamed) == len(logged):  # The database has the tasks in their order.
            for task, named in zip(unnamed, sorted(logged, key=lambda task: task.number), strict=True):
                _absorb(work, task, [named], logged)
        elif logged and (idle := [task for task in unnamed if not task.trials]):
            stored = [task for task in stored if not any(task is each for each in idle)]
            work.notes.append(
                f"Skipped {count(len(idle), 'workload')} without a record. The logs name those tasks."
            )
        joined += [*stored, *logged]
    by_hash: dict[object, PastTask] = {}
    for task in joined:
        first = by_hash.setdefault(task.workload.hash if task.workload else id(task), task)
        if first is not task:
            first.trials, first.name = first.trials + task.trials, first.name or task.name
    work.tasks = list(by_hash.values())


def _alike(stored: PastTask, logged: list[PastTask], script: str | None) -> list[PastTask]:
    """Another release prints modules differently, and then the best time tells which task it is."""
    if alike := [task for task in logged if script and task.script == script]:
        return alike
    best = stored.best_seconds
    alike = [
        task for task in logged if best and math.isclose(task.best_seconds or 0, best, abs_tol=LOGGED_SECONDS)
    ]
    return alike if len(alike) == 1 else []


def _absorb(work: PastWork, stored: PastTask, alike: list[PastTask], logged: list[PastTask]) -> bool:
    """Give a task of the database what the logs say of it, and take their own tasks out of `logged`."""
    if not alike:
        return False
    named = alike[-1]
    stored.name, stored.calls, stored.flop = named.name, named.calls, named.flop
    stored.rejections, stored.picked = named.rejections, named.picked
    errors = [trial for task in alike for trial in task.trials if trial.error]
    failed = [index for index, trial in enumerate(stored.trials) if trial.error]
    if len(errors) == len(failed):
        for index, error in zip(failed, errors, strict=True):
            stored.trials[index] = dataclasses.replace(error, trace=stored.trials[index].trace)
    if not stored.trials:  # A script's own callbacks may have replaced the one that writes the database.
        stored.trials, stored.counted = named.trials, named.counted
    if work.culprit is named:
        work.culprit = stored
    logged[:] = [task for task in logged if not any(task is each for each in alike)]
    return True


def _task(line: str) -> PastTask | None:
    try:
        digest, module = json.loads(line)
        return PastTask(None, identity=digest, workload=Workload(hash=digest, module=module, arguments="[]"))
    except (ValueError, TypeError):
        return None


def _records(work: PastWork, stored: list[PastTask | None], lines: list[str]) -> list[_Record]:
    records = []
    for line in lines:
        try:
            index, (trace, times, target, arguments) = json.loads(line)
            task = stored[index] if index >= 0 else None
            shapes = tuple(tuple(map(int, shape)) for _, _, shape in arguments or ())
            trial = _trial(trace, times)
        except (ValueError, TypeError, IndexError):
            work.skipped["a torn record, or one of an unknown workload"] += 1
            continue
        if task is None or task.workload is None:
            work.skipped["a record of a torn workload"] += 1
            continue
        if shapes and not task.shapes:
            task.shapes = shapes
            task.workload = task.workload.model_copy(update={"arguments": json.dumps(arguments)})
        records.append((task, trial, json.dumps(target, sort_keys=True) if target else None))

    return records


def _trial(trace: Any, times: Any) -> PastTrial:
    seconds = mean_seconds(times) if times else 0.0
    if seconds >= FAILED_SECONDS:
        return PastTrial(error=NO_MESSAGE, kind=FailureKind.UNKNOWN, trace=json.dumps(trace))
    return PastTrial(seconds or None, trace=json.dumps(trace))
