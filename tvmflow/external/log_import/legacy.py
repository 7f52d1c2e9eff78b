"""The JSON Lines logs of AutoTVM and auto_scheduler, which TVM no longer has."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tvmflow.domain.candidate import FAILED_SECONDS
from tvmflow.domain.failure import FailureKind, Step
from tvmflow.domain.task import Decisions
from tvmflow.external.log_import.clock import LONGEST_SILENCE
from tvmflow.external.log_import.past import (
    PastTask,
    PastTrial,
    PastWork,
    Source,
    mean_seconds,
)

ERRORS: dict[int, tuple[FailureKind, Step | None, str]] = {
    1: (FailureKind.BUILD_ERROR, "build", "the schedule couldn't be instantiated"),
    2: (FailureKind.BUILD_ERROR, "build", "compiling failed on the host"),
    3: (FailureKind.BUILD_ERROR, "build", "compiling or loading failed on the device"),
    4: (FailureKind.RUN_ERROR, "run", "running failed on the device"),
    5: (FailureKind.WRONG_RESULT, "run", "the output was wrong"),
    6: (FailureKind.BUILD_TIMEOUT, "build", "building timed out"),
    7: (FailureKind.RUN_TIMEOUT, "run", "running timed out"),
}
"""By the error number, which the two tuners share."""
UNKNOWN_ERROR = (FailureKind.UNKNOWN, None, "an unknown error")
UNREADABLE = "torn, or not a tuning record"


@dataclass(frozen=True)
class _Record:
    source: Source
    target: str
    name: str
    arguments: Any
    trial: PastTrial
    tvm_version: str | None = None


def read(lines: Sequence[str]) -> list[PastWork]:
    """Return the work of each target, the commonest first. Times from two targets don't compare."""
    works: dict[str, PastWork] = {}
    tasks: dict[str, PastTask] = {}
    unreadable = 0
    for line in lines:
        if line.lstrip().startswith("#"):
            continue
        try:
            # A time stamp may come before the record.
            row, _ = json.JSONDecoder().raw_decode(line, line.index("{"))
            record = _autotvm(row) if "input" in row or "config" in row else _first_layout(row)
            taken = float(row.get("result", row.get("r"))[2])
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
            unreadable += 1
            continue
        work = works.setdefault(record.target, PastWork(record.source, [], [record.target]))
        identity = json.dumps([record.target, record.name, record.arguments])
        if identity not in tasks:
            tasks[identity] = PastTask(record.name, tuple(_shapes(record.arguments)), identity)
            work.tasks.append(tasks[identity])
        tasks[identity].trials.append(record.trial)
        work.source, work.tvm_version = record.source, record.tvm_version
        if record.trial.time:
            work.stamps.add((record.trial.time, taken if 0 < taken < LONGEST_SILENCE else 0.0))
    for work in works.values() if unreadable else ():
        work.skipped[UNREADABLE] = unreadable
    return sorted(works.values(), key=lambda work: -sum(len(task.trials) for task in work.tasks))


def _first_layout(row: dict[str, Any]) -> _Record:
    """auto_scheduler has the one-letter keys that AutoTVM's first format had."""
    if isinstance(row["i"][0], list):
        return _auto_scheduler(row)
    target, name, arguments, keywords, _, config = row["i"]
    modern = {"input": [target, name, arguments, keywords], "config": {"entity": config["e"]}}
    return _autotvm(modern | {"result": row["r"]})


def _autotvm(row: dict[str, Any]) -> _Record:
    target, name, arguments, _ = row["input"]
    decisions = {
        str(knob): value if type(value) is int else json.dumps(value)
        for knob, _, value in row["config"]["entity"]
    }
    listing = "\n".join(f"# {json.dumps(knob)}: {value}" for knob, value in decisions.items())
    trial = _trial(row["result"], decisions, listing)
    version = row.get("tvm_version")
    return _Record("AutoTVM log", str(target).strip(), str(name), arguments, trial, version and str(version))


def _auto_scheduler(row: dict[str, Any]) -> _Record:
    (workload_key, target, *_), (_, steps) = row["i"]
    name, *arguments = json.loads(workload_key)
    if re.fullmatch(r"[0-9a-f]{32}", name):  # A task cut from a network is named by its hash.
        name, arguments = "subgraph", [name, *arguments]
    listing = "\n".join(f"# {json.dumps(step)}" for step in steps)
    return _Record("auto_scheduler log", str(target), name, arguments, _trial(row["r"], {}, listing))


def _trial(result: Sequence[Any], decisions: Decisions, listing: str) -> PastTrial:
    times, error_number, _, stamp = result
    time = float(stamp) if 0 < float(stamp) < math.inf else None
    if int(error_number) == 0 and (seconds := mean_seconds(times)) < FAILED_SECONDS:
        return PastTrial(seconds or None, decisions=decisions, listing=listing, time=time)
    kind, step, meaning = ERRORS.get(int(error_number), UNKNOWN_ERROR)
    error = f"Error number {int(error_number)}: {meaning}. The log keeps no message."
    return PastTrial(error=error, step=step, kind=kind, decisions=decisions, time=time)


def _shapes(arguments: Any) -> Iterator[tuple[int, ...]]:
    """Yield the tensors' shapes or, for a template that takes sizes, those sizes."""
    lists = [each for each in arguments if isinstance(each, list)] if isinstance(arguments, list) else []
    tensors = [each[1] for each in lists if len(each) > 1 and each[0] == "TENSOR"]
    sizes = [each for each in arguments if type(each) is int] if isinstance(arguments, list) else []
    for shape in tensors or ([sizes] if sizes else lists):
        if isinstance(shape, list) and all(type(extent) is int for extent in shape):
            yield tuple(shape)
