"""Tells the kinds of files apart by their content."""

from pathlib import Path

from tvmflow.errors import InputError
from tvmflow.external.log_import import console, errors, legacy, legacy_console, work_folder
from tvmflow.external.log_import.lines import read_lines
from tvmflow.external.log_import.past import PastWork
from tvmflow.journal.records import RECORD_FILE, WORKLOAD_FILE

WANTED = (
    "Name a MetaSchedule work folder, the JSON log of AutoTVM or auto_scheduler, or a text with the console "
    "output of one of those tuners, or with an error of TVM's."
)


def read(path: Path) -> list[PastWork]:
    """Return the work of each target, the commonest first."""
    if not path.exists():
        raise InputError(f"{path} doesn't exist. {WANTED}")
    if path.is_dir():
        works = work_folder.read(path)
    elif path.name in (RECORD_FILE, WORKLOAD_FILE):
        works = work_folder.read(path.parent)
    else:
        lines = read_lines(path)
        works = legacy.read(lines) or [_from_console(lines)]
    if not any(work.tasks or work.error for work in works):
        raise InputError(f"{path} holds no tuning work that tvmflow can read. {WANTED}")
    for rank, work in enumerate(works if len(works) > 1 else ()):
        work.rank = rank
    return works


def _from_console(lines: list[str]) -> PastWork:
    if (work := console.read([lines])).tasks:
        return work
    work, rest = legacy_console.read(lines)
    error = errors.last_error(rest)
    if work.tasks:
        work.error = error
    elif error and errors.is_of_tvm(error, rest):
        return PastWork("pasted error", [], error=error)
    return work
