"""A pickled model is its files, so it needs neither the folder that it came from nor the same machine."""

import mmap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

_FIND_PACKAGE = """
import atexit, importlib.util, pathlib, shutil, sys, tempfile
if sources and importlib.util.find_spec(package) is None:
    folder = pathlib.Path(tempfile.mkdtemp(prefix="tvmflow-"), package)
    atexit.register(shutil.rmtree, folder.parent, ignore_errors=True)
    folder.mkdir()
    for name, source in sources.items():
        (folder / name).write_bytes(source)
    sys.path.append(str(folder.parent))
"""
# The copy of this package that MLflow loaded is nowhere in another process, so a pickle carries it.
_SOURCES = {} if "." in __package__ else {f.name: f.read_bytes() for f in Path(__file__).parent.glob("*.py")}


def held(folder: Path, names: Iterable[str]) -> dict[str, mmap.mmap]:
    """A mapping takes no memory until it is read, and outlives a temporary folder."""
    files = {}
    for name in names:
        with (folder / name).open("rb") as file:
            files[name] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return files


def call_of(function: Callable[..., object], *arguments: object) -> tuple[Any, ...]:
    """Return a result for `__reduce__`. The function is one of this package."""
    scope = {"package": __package__, "sources": _SOURCES, "program": _FIND_PACKAGE, "arguments": arguments}
    found = f"importlib.import_module({function.__module__!r}).{function.__name__}"
    return eval, (f"exec(program, globals()) or {found}(*arguments)", scope)
