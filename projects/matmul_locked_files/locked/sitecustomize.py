"""With this folder on PYTHONPATH, no process can delete a scratch file, as if Windows held them all open."""

import errno
import sys
from pathlib import Path

from tvmflow.journal.home import home


def refuse_deletion(event: str, arguments: tuple) -> None:
    if event not in ("os.remove", "os.rmdir"):
        return
    name, folder_handle = arguments
    folder = Path.cwd() if folder_handle in (None, -1) else Path(f"/proc/self/fd/{folder_handle}").resolve()
    path = folder / str(name)
    if path.is_relative_to(home()) and "scratch" in path.relative_to(home()).parts:
        raise PermissionError(errno.EACCES, "The file is being used by another process", str(path))


sys.addaudithook(refuse_deletion)
