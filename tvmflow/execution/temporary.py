"""Temporary folders that don't outlive a killed process for long."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from tvmflow.journal.folder import unwritable
from tvmflow.journal.home import home


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Give a folder that is removed on leaving or, after a kill, as one of the `abandoned_folders`."""
    root = home() / "temporary"
    with ExitStack() as stack:
        try:
            root.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(root / "lock"):
                folder = Path(tempfile.mkdtemp(dir=root))
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                stack.enter_context(filelock.FileLock(folder / "in-use", thread_local=False))
        except OSError as error:
            raise unwritable(home(), error) from error
        yield folder


def abandoned_folders() -> list[Path]:
    """Return those whose process has died. Nothing takes one up again."""
    root, found = home() / "temporary", []
    # A lock that is held raises Timeout, which is an OSError. What stays now goes another time.
    with suppress(OSError), filelock.FileLock(root / "lock", timeout=1):
        for folder in filter(Path.is_dir, root.iterdir()):
            with suppress(OSError), filelock.FileLock(folder / "in-use", blocking=False):
                found.append(folder)
    return found


def remove_abandoned() -> None:
    for folder in abandoned_folders():
        shutil.rmtree(folder, ignore_errors=True)
