"""How far a sweep has come, kept on disk until its parent run has ended. A stored format."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import filelock
from pydantic import BaseModel, ValidationError

from tvmflow.errors import InputError, MachineError
from tvmflow.files import write_atomically
from tvmflow.journal.file import lock_of
from tvmflow.journal.folder import RunFolder, unwritable


class SweepRun(BaseModel):
    name: str
    arm: int
    run_id: str | None = None
    refusal: str | None = None
    """Why it never got a run."""

    @property
    def is_done(self) -> bool:
        return self.run_id is not None or self.refusal is not None


class SweepProgress(BaseModel):
    format_version: int = 1
    arms: list[dict[str, str]]
    """The settings that tell each arm from the others."""
    runs: list[SweepRun]
    """In the order in which they are made."""
    has_failed: bool = False
    """An error stopped it, and not a signal."""

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        try:
            return cls.model_validate_json(folder.sweep.read_bytes())
        except (OSError, ValidationError):
            raise MachineError(
                f"{folder.sweep} is damaged, so its sweep can't be summed up. Delete that folder, and "
                "compare the sweep's runs with `tvmflow compare`."
            ) from None

    def write(self, folder: RunFolder) -> None:
        try:
            write_atomically(folder.sweep, self.model_dump_json())
        except OSError as error:
            raise unwritable(folder.sweep, error) from error


@contextmanager
def owning_sweep(folder: RunFolder) -> Iterator[None]:
    """Keep other processes from ending the sweep. Its folder goes once its progress has been deleted."""
    lock = lock_of(folder.sweep)
    try:
        folder.root.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0.5)  # The wait outlasts another process's `is_open`.
    except filelock.Timeout:
        raise InputError(
            f"The sweep {folder.root.name} is still going on. Wait for it, or stop it first."
        ) from None
    except OSError as error:
        raise unwritable(folder.root, error) from error
    try:
        yield
    finally:
        lock.release()
        if not folder.sweep.exists():
            shutil.rmtree(folder.root, ignore_errors=True)
