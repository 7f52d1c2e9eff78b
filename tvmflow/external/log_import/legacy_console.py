"""What AutoTVM and auto_scheduler print while they tune: progress bars, task tables and single trials."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from tvmflow.domain.candidate import FAILED_SECONDS
from tvmflow.domain.failure import FailureKind
from tvmflow.external.log_import import errors
from tvmflow.external.log_import.legacy import ERRORS, UNKNOWN_ERROR
from tvmflow.external.log_import.past import PastTask, PastTrial, PastWork

_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_PROGRESS = re.compile(
    rf"(?:\[Task\s*(?P<id>\d+)\s*/\s*\d+\]\s*)?Current/Best:\s*{_NUMBER}\s*/\s*(?P<best>{_NUMBER})\s*"
    rf"(?P<unit>[kMGT]?)FLOPS\s*\|\s*Progress:\s*\((?P<trials>\d+)/\d+\)\s*\|\s*(?P<seconds>{_NUMBER}) s"
)
_ROW = re.compile(
    rf"\|\s*(?P<id>\d+)\s*\|(?:(?P<name>[^|]*[A-Za-z][^|]*)\|)?\s*(?P<ms>{_NUMBER}|-)\s*\|"
    rf"\s*(?P<gflops>{_NUMBER}|-)\s*\|\s*(?P<trials>\d+)\s*\|"
)
_TOTAL = re.compile(r"Used time\s*:\s*(?P<seconds>\d+) s\s+Next ID:\s*(?P<id>-?\d+)")
_TRIAL = re.compile(rf"No:\s*\d+\s+(?P<unit>[kMGT]?)FLOPS:\s*{_NUMBER}\s*/\s*(?P<best>{_NUMBER})\s+results?:")
_ANY = re.compile(
    "|".join(re.sub(r"\?P<\w+>", "?:", each.pattern) for each in (_PROGRESS, _ROW, _TOTAL, _TRIAL))
)
_END_OF_TRIAL = re.compile(r"(?:Tstamp:|timestamp=)\s*(\d+(?:\.\d+)?)\)|\]\s*,\s*\w*,\s*None,\s*\d+")
_COSTS = re.compile(r"costs?[:=]\s*[\[(]([\d.e,\s+-]+)[\])]")
_TAKEN = re.compile(rf"all_cost[:=]\s*({_NUMBER})")
_CODE = re.compile(r"error_(?:no|type)[:=]\s*(?:MeasureErrorNo\.)?(\w+)")
_CODES = (
    "noerror",
    "instantiation",
    "compilehost",
    "compiledevice",
    "runtimedevice",
    "wronganswer",
    "buildtimeout",
    "runtimeout",
)
"""How the names of the error numbers begin, in either tuner's spelling."""
_UNITS = {"": 1e-9, "k": 1e-6, "M": 1e-3, "G": 1.0, "T": 1e3}
NO_MESSAGE = "This console gives no trial's error."


@dataclass
class _Seen:
    task: PastTask
    total: int = 0
    seconds: float = 0.0
    best_seconds: float | None = None

    def finish(self) -> PastTask:
        task, listed = self.task, self.task.best_seconds
        if self.best_seconds and (listed is None or self.best_seconds < 0.99 * listed):
            task.trials.append(PastTrial(self.best_seconds))
        elif task.gflops and listed is None:  # A trial passed, and only its speed is known.
            task.trials.append(PastTrial())
        untold = max(0, self.total - len(task.trials))
        if task.gflops or task.best_seconds:
            task.counted = untold
        else:
            last = next((trial for trial in reversed(task.trials) if trial.error), None)
            task.counted = untold if last else 0
            task.trials += [] if last else [PastTrial(error=NO_MESSAGE, kind=FailureKind.UNKNOWN)] * untold
        return task


@dataclass
class _Log:
    work: PastWork
    all: list[_Seen] = field(default_factory=list)
    latest: dict[int, _Seen] = field(default_factory=dict)
    current: int | None = None

    def task(self, number: int, is_new: bool = False) -> _Seen:
        if is_new or number not in self.latest:
            self.latest[number] = _Seen(PastTask(f"task_{number}"))
            self.all.append(self.latest[number])
        return self.latest[number]

    def add_progress(self, found: re.Match[str]) -> None:
        """The bar is redrawn after each batch. One that starts again is a later tuning's."""
        self.current, trials = int(found["id"] or 1), int(found["trials"])
        seen = self.task(self.current, is_new=trials < self.task(self.current).total)
        seen.total, seen.seconds = trials, float(found["seconds"])
        _note_speed(seen.task, float(found["best"]) * _UNITS[found["unit"]])

    def add_row(self, found: re.Match[str]) -> None:
        seen = self.task(int(found["id"]))
        seen.task.name, seen.total = (found["name"] or "").strip() or seen.task.name, int(found["trials"])
        if "-" not in (found["ms"], found["gflops"]) and float(found["ms"]) / 1e3 < FAILED_SECONDS:
            seen.best_seconds = float(found["ms"]) / 1e3 or None
            _note_speed(seen.task, float(found["gflops"]))

    def add_trial(self, found: re.Match[str], result: str) -> None:
        task = self.task(1 if self.current is None else self.current).task
        _note_speed(task, float(found["best"]) * _UNITS[found["unit"]])
        end, taken = _END_OF_TRIAL.search(result), _TAKEN.search(result)
        stamp = float(end[1]) if end and end[1] else None
        if stamp:
            self.work.stamps.add((stamp, float(taken[1]) if taken else 0.0))
        task.trials.append(_trial(result, stamp))


def read(lines: Sequence[str]) -> tuple[PastWork, str]:
    """Also return the text after the last that was understood."""
    text, log, end = "\n".join(lines), _Log(PastWork("console log", [])), 0
    marks = list(_ANY.finditer(text))
    for mark, following in zip(marks, [*(each.start() for each in marks[1:]), len(text)], strict=False):
        end = mark.end()
        if found := _PROGRESS.fullmatch(mark[0]):
            log.add_progress(found)
        elif found := _ROW.fullmatch(mark[0]):
            log.add_row(found)
        elif found := _TOTAL.fullmatch(mark[0]):
            log.current, log.work.seconds = int(found["id"]), float(found["seconds"])
        elif found := _TRIAL.fullmatch(mark[0]):
            closing = _END_OF_TRIAL.search(text, end, following)
            end = closing.end() if closing else following
            log.add_trial(found, text[mark.end() : end])
    log.work.tasks = [seen.finish() for seen in log.all]
    log.work.seconds = log.work.seconds or sum(seen.seconds for seen in log.all) or None
    return log.work, text[end:]


def _note_speed(task: PastTask, gflops: float) -> None:
    if 0 < gflops < math.inf:
        task.gflops = max(gflops, task.gflops or 0)


def _trial(result: str, stamp: float | None) -> PastTrial:
    code = found[1].replace("_", "").lower() if (found := _CODE.search(result)) else ""
    number = (
        int(code)
        if code.isdecimal()
        else next((n for n, name in enumerate(_CODES) if code.startswith(name)), 8)
    )
    if number == 0:
        costs = found[1] if (found := _COSTS.search(result)) else ""
        times = list(map(float, re.findall(_NUMBER, costs)))
        mean = sum(times) / len(times) if times else 0
        return PastTrial(mean if 0 < mean < FAILED_SECONDS else None, time=stamp)
    kind, step, meaning = ERRORS.get(number, UNKNOWN_ERROR)
    # AutoTVM prints an exception's `repr`, with its line ends escaped.
    error = errors.last_error(re.sub(r"(Error|Exception)\(['\"]", r"\1: ", result).replace("\\n", "\n"))
    if error is None or kind not in (FailureKind.BUILD_ERROR, FailureKind.RUN_ERROR, FailureKind.UNKNOWN):
        return PastTrial(error=f"The console says: {meaning}.", step=step, kind=kind, time=stamp)
    return PastTrial(
        error=error.text,
        step=step or ("build" if error.kind is FailureKind.BUILD_ERROR else "run"),
        time=stamp,
    )
