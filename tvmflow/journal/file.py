"""The journal on disk: JSON Lines with one locked writer and any number of readers."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import filelock
from pydantic import ValidationError

from tvmflow.config.secrets import redact
from tvmflow.domain.candidate import Candidate
from tvmflow.errors import InputError
from tvmflow.journal.events import FORMAT_VERSION, Entry, Event, Trial
from tvmflow.journal.folder import unwritable
from tvmflow.journal.state import RunState


class Reader:
    """Follows a journal, which may still be growing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0
        """Where the last whole line ends."""
        self.entry_offset = 0
        """Where the last entry that it gave begins."""
        self.damaged_lines = 0
        self._check: RunState | None = None
        """After a damaged line, a fold that finds the entries that make no sense without it."""

    def new_entries(self) -> Iterator[Entry]:
        """Yield the entries added since the last call. A line without its end isn't written yet."""
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                entry = self._parse(line)
                if entry is None and self._check is None:
                    self._check = self._fold_so_far()
                self.offset += len(line)
                if entry and self._applies(entry):
                    self.entry_offset = self.offset - len(line)
                    yield entry
                else:
                    self.damaged_lines += 1

    def _parse(self, line: bytes) -> Entry | None:
        try:
            entry = Entry.model_validate_json(line)
        except ValidationError:
            entry = None
        if (entry.version if entry else _stated_version(line)) > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a newer tvmflow. Upgrade tvmflow to read it.")
        return entry

    def _fold_so_far(self) -> RunState:
        with self.path.open("rb") as file:
            return RunState.of(map(Entry.model_validate_json, file.read(self.offset).splitlines()))

    def _applies(self, entry: Entry) -> bool:
        try:
            if self._check:
                self._check.apply(entry)
        except (LookupError, StopIteration):
            return False
        return True


def _stated_version(line: bytes) -> int:
    try:
        return int(json.loads(line)["version"])
    except (ValueError, KeyError, TypeError):
        return FORMAT_VERSION


def read_state(path: Path) -> RunState:
    return RunState.of(Reader(path).new_entries())


def is_open(path: Path) -> bool:
    """Say whether a living process is writing this journal."""
    try:
        with lock_of(path).acquire(blocking=False):
            return False
    except filelock.Timeout:
        return True


def lock_of(path: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(f"{path}.lock", thread_local=False)


class Journal:
    """Appends to a new or an existing journal, and keeps `state` folded up to date."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._listeners: list[Callable[[Entry], None]] = []
        with ExitStack() as opened:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                # The wait outlasts another process's `is_open`.
                opened.enter_context(lock_of(path).acquire(timeout=0.5))
                self._file = opened.enter_context(path.open("a+b", buffering=0))
                self._load()
            except filelock.Timeout:
                raise InputError(
                    f"The run in {path.parent} is still going on. Wait for it, or stop it first."
                ) from None
            except OSError as error:
                raise unwritable(path, error) from error
            self._opened = opened.pop_all()

    def subscribe(self, listener: Callable[[Entry], None]) -> None:
        """Call `listener` after each append, in the appending thread."""
        self._listeners.append(listener)

    def append(self, event: Event) -> None:
        text = redact(Entry(number=self._number + 1, time=time.time(), event=event).model_dump_json())
        # Parsed again, it has no secrets, and shares its names with earlier entries.
        entry, line = Entry.model_validate_json(text), text.encode() + b"\n"
        try:
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
            self._lines[entry.number] = range(self._size, self._size + len(line))
            self._size += len(line)
            self._number += 1
            self.state.apply(entry)
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(self._size)
            raise unwritable(self.path, error) from error
        except KeyboardInterrupt:
            # It can land between any two of those steps, and only the file knows how far they got.
            self._load()
            raise
        for listener in self._listeners:
            listener(entry)

    def candidate_at(self, number: int) -> Candidate | None:
        """Read a trial's candidate back, with its trace. None where its line has been damaged since."""
        line = self._lines[number]
        try:
            self._file.seek(line.start)
            event = Entry.model_validate_json(self._file.read(len(line))).event
        except (OSError, ValidationError):
            return None
        return event.candidate if isinstance(event, Trial) else None

    def close(self) -> None:
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _load(self) -> None:
        """Fold what the file holds, and cut off a torn last line."""
        self.state, self._number = RunState(), 0
        self._lines: dict[int, range] = {}
        reader = Reader(self.path)
        for entry in reader.new_entries():
            self._lines[entry.number] = range(reader.entry_offset, reader.offset)
            self.state.apply(entry)
            self._number = entry.number
        self.damaged_lines = reader.damaged_lines
        self._size = reader.offset
        self._file.truncate(self._size)
