"""The journal on disk: JSON Lines with one locked writer and any number of readers."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import filelock
from pydantic import ValidationError

from tvmflow.errors import InputError, MachineError
from tvmflow.journal.events import FORMAT_VERSION, Entry, Event
from tvmflow.journal.state import RunState


class Reader:
    """Follows a journal, which may still be growing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0
        """Where the last whole line ends."""
        self.damaged_lines = 0

    def new_entries(self) -> Iterator[Entry]:
        """Yield the entries added since the last call. A line without its end isn't written yet."""
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self.offset += len(line)
                if entry := self._parse(line):
                    yield entry

    def _parse(self, line: bytes) -> Entry | None:
        try:
            entry = Entry.model_validate_json(line)
        except ValidationError:
            entry = None
        if (entry.version if entry else _stated_version(line)) > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a newer tvmflow. Upgrade tvmflow to read it.")
        self.damaged_lines += entry is None
        return entry


def _stated_version(line: bytes) -> int:
    try:
        return int(json.loads(line)["version"])
    except (ValueError, KeyError, TypeError):
        return FORMAT_VERSION


def read_state(path: Path) -> RunState:
    return RunState.of(Reader(path).new_entries())


class Journal:
    """Appends to a new or an existing journal, and keeps `state` folded up to date."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = RunState()
        self._number = 0
        self._listeners: list[Callable[[Entry], None]] = []
        self._lock = filelock.FileLock(f"{path}.lock", thread_local=False)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
            self._file = path.open("ab", buffering=0)
        except filelock.Timeout:
            raise InputError(f"The run of {path} is still going on. Wait for it, or stop it first.") from None
        except OSError as error:
            self._lock.release()
            raise self._unwritable(error) from error
        reader = Reader(path)
        for entry in reader.new_entries():
            self.state.apply(entry)
            self._number = entry.number
        self._size = reader.offset
        self._file.truncate(self._size)

    def subscribe(self, listener: Callable[[Entry], None]) -> None:
        """Call `listener` after each append, in the appending thread."""
        self._listeners.append(listener)

    def append(self, event: Event) -> None:
        entry = Entry(number=self._number + 1, time=time.time(), event=event)
        line = entry.model_dump_json().encode() + b"\n"
        try:
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError as error:
            self._file.truncate(self._size)
            raise self._unwritable(error) from error
        self._size += len(line)
        self._number += 1
        self.state.apply(entry)
        for listener in self._listeners:
            listener(entry)

    def close(self) -> None:
        self._file.close()
        self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _unwritable(self, error: OSError) -> MachineError:
        return MachineError(
            f"Can't write the journal {self.path}: {error.strerror or error}. "
            "Free some space there, or set TVMFLOW_HOME to a folder that you can write."
        )
