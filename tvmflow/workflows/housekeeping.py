"""Temporary folders, and the removal of what earlier runs left behind."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from tvmflow.journal.file import is_open
from tvmflow.journal.folder import RunFolder, home, unwritable

KEEP_SECONDS = 7 * 24 * 3600
"""How long a run's folder stays once its store holds everything."""


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Give a folder that is removed on leaving or, after a kill, by the next `tidy`."""
    root = home() / "temporary"
    with ExitStack() as stack:
        try:
            root.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(root / "lock"):
                folder = Path(tempfile.mkdtemp(dir=root))
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                stack.enter_context(filelock.FileLock(folder / "in-use"))
        except OSError as error:
            raise unwritable(home(), error) from error
        yield folder


def tidy() -> None:
    """Remove dead runs' scratch files, and old folders that their stores have made needless."""
    root = home() / "temporary"
    # A lock that is held raises Timeout, which is an OSError. What stays now goes another time.
    with suppress(OSError), filelock.FileLock(root / "lock", timeout=1):
        for folder in filter(Path.is_dir, root.iterdir()):
            with suppress(OSError):
                with filelock.FileLock(folder / "in-use", blocking=False):
                    pass
                shutil.rmtree(folder, ignore_errors=True)
    for journal in (home() / "runs").glob("*/journal.jsonl"):
        with suppress(OSError):
            _tidy_run(RunFolder(journal.parent))


def _tidy_run(folder: RunFolder) -> None:
    is_old = folder.synced.exists() and time.time() - folder.synced.stat().st_mtime > KEEP_SECONDS
    needless = folder.root if is_old else folder.scratch
    if needless.exists() and not is_open(folder.journal):
        shutil.rmtree(needless, ignore_errors=True)
