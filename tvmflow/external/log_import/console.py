"""MetaSchedule's text logs: the console's, the task scheduler's and each task's, whole or in part."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from tvmflow.domain.failure import FailureKind, Step
from tvmflow.domain.import_jobs import script_digest
from tvmflow.domain.jobs import TRACE_REPLAY
from tvmflow.external.log_import import errors
from tvmflow.external.log_import.past import PastTask, PastTrial, PastWork

_TIME = r"N/A|\d+(?:\.\d+)?"
# The bar after the number of trials shows that the number is whole.
_ROW = re.compile(
    rf"(?<![\d.:])(?P<id>\d+)\s*\|(?P<name>[^|]+)\|\s*(?P<flop>\d+)\s*\|\s*(?P<weight>\d+)\s*\|"
    rf"\s*(?:{_TIME})\s*\|\s*(?P<latency>{_TIME})\s*\|\s*(?:{_TIME})\s*\|\s*(?P<trials>\d+)\s*\|"
)
_PART_OF_ROW = re.compile(r"(?:^|\s)\d+\s+\|")
_INITIALIZING = re.compile(r'Initializing Task #(\d+): "?([^"]+?)"?\s*$')
_PICKED = re.compile(r'TaskScheduler picks Task #(\d+): "?([^"]+?)"?\s*$')
_TRIAL = re.compile(
    r'\[Task #(\d+): "?(.+?)"?\] Trial #\d+: '
    r"(?:GFLOPs: .*?Time: (\d+(?:\.\d+)?(?:e[-+]?\d+)?) ?([mu]?)s\b|Error in (building|running))"
)
_BUILD_ERRORS = re.compile(r"Build errors: (\d+) sample")
_POSTPROCESSOR = re.compile(r"Postproc #\d+ \[(?:\w+\.)*(\w+).*\]: (\d+) failure")
_REPLAY_FAILURES = re.compile(r"Trace replay failures: (\d+) failure")
_STAMP = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)(?:[.,]\d+)? \[?(?:DEBUG|INFO|WARNING|ERROR)\]? ")
_IN_A_SECOND = {"": 1, "m": 1e3, "u": 1e6}
_MODULE_BEGINS = ("# from tvm.script", "@I.ir_module")
_STEPS: dict[str, Step] = {"building": "build", "running": "run"}
NO_MESSAGE = "This log keeps no message. The task's own, in the work folder's logs, has it."


@dataclass
class _Seen:
    """What the lines so far say of one task."""

    task: PastTask
    best_seconds: float | None = None
    earlier_trials: int = 0
    """Of earlier tuning calls in the same log."""
    table_trials: int = 0
    build_errors: int = 0
    module: list[str] = field(default_factory=list)

    def finish(self) -> PastTask:
        """Add what only the table and the scheduler's lines tell."""
        task, total = self.task, self.earlier_trials + self.table_trials
        listed_best = task.best_seconds
        if self.best_seconds and (listed_best is None or self.best_seconds < listed_best):
            task.trials.append(PastTrial(self.best_seconds))
        untold = max(0, total - len(task.trials))
        told = sum(trial.step == "build" for trial in task.trials)
        unbuilt = min(untold, max(0, self.build_errors - told))
        task.trials += [PastTrial(error=NO_MESSAGE, step="build", kind=FailureKind.BUILD_ERROR)] * unbuilt
        if self.best_seconds is None:
            task.trials += [PastTrial(error=NO_MESSAGE, kind=FailureKind.UNKNOWN)] * (untold - unbuilt)
        else:
            task.counted = untold - unbuilt
        task.script = script_digest("\n".join(self.module)) if self.module else None
        return task


def read(files: Iterable[Sequence[str]]) -> PastWork:
    log = _Log()
    for lines in files:
        log.read(lines)
    return log.finish()


class _Log:
    def __init__(self) -> None:
        self._work = PastWork("console log", [])
        self._all: list[_Seen] = []
        self._latest: dict[tuple[int, str], _Seen] = {}
        self._current: _Seen | None = None
        self._unowned: dict[str, int] = {}
        self._initialized: list[_Seen] = []
        self._stamps: list[str] = []
        self._in_first_sampling = True
        self._understood = 0
        """How many of the file's lines lie before the end of the last entry."""

    def read(self, lines: Sequence[str]) -> None:
        self._current, self._understood = None, 0
        for index, line in enumerate(lines):
            if stamp := _STAMP.search(line):
                self._stamps.append(stamp[1])
            before, self._understood = self._understood, max(self._understood, index + 1)
            if line.count("|") > 1 and (row := _ROW.search(line)):
                self._add_row(row)
            elif found := _TRIAL.search(line):
                self._add_trial(found, lines, index + 1)
            elif found := _INITIALIZING.search(line):
                self._initialize(self._task(found[1], found[2]), lines, index + 1)
            elif found := _PICKED.search(line):
                self._current = self._task(found[1], found[2])
                self._current.task.picked = True
            elif (found := _BUILD_ERRORS.search(line)) and self._current:
                self._current.build_errors += int(found[1])
            elif "ummary:" in line:
                self._in_first_sampling = "Sample-Init-Population" in line
            elif found := _POSTPROCESSOR.search(line):
                self._reject(found[1], int(found[2]))
            elif found := _REPLAY_FAILURES.search(line):
                self._reject(TRACE_REPLAY, int(found[1]))
            elif _PART_OF_ROW.search(line) and not line.startswith(" " * 8):
                self._work.skipped["a torn row of the task table"] += 1
            elif "Trial #" in line and "[Task #" in line:
                self._work.skipped["a trial that is torn, or in an unknown form"] += 1
            else:
                self._understood = before
        if error := errors.last_error("\n".join(lines[self._understood :])):
            self._work.error = error
            self._work.culprit = self._current.task if self._current else None

    def finish(self) -> PastWork:
        work = self._work
        work.tasks = [seen.finish() for seen in self._all]
        if any(seen.task.picked for seen in self._initialized):
            for seen in self._initialized:
                seen.task.picked = bool(seen.task.picked)
        if self._unowned:
            untried = [task for task in work.tasks if not task.trials and not task.rejections]
            if not work.tasks:
                work.tasks = [PastTask("unnamed", rejections=self._unowned)]
            elif len(untried) == 1:
                untried[0].rejections = self._unowned
            else:
                work.skipped["postprocessor counts that name no task"] += len(self._unowned)
        for stamp in set(self._stamps):
            with suppress(ValueError):
                work.stamps.add((_seconds(stamp), 0.0))
        return work

    def _task(self, number: str, name: str, flop: int | None = None) -> _Seen:
        """Two tuning calls in one log may give different kernels the same number and name."""
        key = (int(number), name.strip())
        seen = self._latest.get(key)
        if seen is None or (flop and seen.task.flop and flop != seen.task.flop):
            seen = self._latest[key] = _Seen(PastTask(key[1], number=key[0]))
            self._all.append(seen)
        return seen

    def _initialize(self, seen: _Seen, lines: Sequence[str], start: int) -> None:
        self._current = seen
        self._initialized.append(seen)
        seen.earlier_trials, seen.table_trials = seen.earlier_trials + seen.table_trials, 0
        if start + 1 < len(lines) and lines[start + 1].startswith(_MODULE_BEGINS):
            seen.module = _message(lines, start + 1, ())

    def _add_row(self, row: re.Match[str]) -> None:
        # The table shows 1 for a kernel that does no arithmetic.
        flop = int(row["flop"]) if int(row["flop"]) > 1 else None
        seen = self._task(row["id"], row["name"], flop)
        seen.task.flop, seen.task.calls = flop, int(row["weight"])
        seen.table_trials = int(row["trials"])
        if row["latency"] != "N/A" and (seconds := float(row["latency"]) / 1e6):
            seen.best_seconds = min(seconds, seen.best_seconds or seconds)
        self._current = None

    def _add_trial(self, found: re.Match[str], lines: Sequence[str], start: int) -> None:
        self._current = self._task(found[1], found[2])
        if found[3]:
            trial = PastTrial(float(found[3]) / _IN_A_SECOND[found[4]] or None)
        else:
            message = "\n".join(own := _message(lines, start, _MODULE_BEGINS))
            self._understood = start + len(own)
            trial = PastTrial(error=message or f"Error in {found[5]}.", step=_STEPS[found[5]])
        self._current.task.trials.append(trial)

    def _reject(self, postprocessor: str, count: int) -> None:
        """The counts run on from one summary to the next, so the last is the total."""
        if self._in_first_sampling:
            (self._current.task.rejections if self._current else self._unowned)[postprocessor] = count


def _message(lines: Sequence[str], start: int, ends: tuple[str, ...]) -> list[str]:
    """Return the lines up to the logger's next entry, or up to one that begins with any of `ends`."""
    end = start
    while end < len(lines) and not _STAMP.search(lines[end]) and not lines[end].startswith(ends):
        if _TRIAL.search(lines[end]):
            break
        end += 1
    return list(lines[start:end])


def _seconds(stamp: str) -> float:
    """The log doesn't give its time zone, but only differences are used."""
    return datetime.fromisoformat(stamp).replace(tzinfo=UTC).timestamp()
