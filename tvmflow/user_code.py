"""Running a user's Python file, to get a model, a search strategy, remedies or a measure from it."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from tvmflow.errors import InputError, did_you_mean


def run_file(path: Path) -> dict[str, Any]:
    """Run the file as Python would run a module, and return the names that it defines."""
    loader = _Loader(f"tvmflow_user_{path.stem}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    if spec is None or not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    # TVMScript reads a function's source through its module, so the module must be registered.
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    with _blaming(path.name, path):
        loader.exec_module(module)
    return vars(module)


def call_function(path: Path, name: str) -> object:
    """Run the file, and return what its function returns."""
    function = _function(path, name)
    with _blaming(f"{path.name}:{name}", path):
        return function()


def error_function(address: str) -> Callable[..., float]:
    """Return the user's measure, as a function of a sample's outputs, the reference's, and the sample."""
    file, _, name = address.rpartition(":")
    if not (file.lower().endswith(".py") and name.isidentifier()):
        raise InputError(f"--error takes FILE.py:FUNCTION, not {address!r}.")
    path = Path(file)
    function = _function(path, name)
    count = next((count for count in (3, 2) if _takes(function, count)), None)
    if count is None:
        raise InputError(
            f"--error: {name} must be a function of (outputs, reference) or (outputs, reference, sample)."
        )

    def measure(*arguments: object) -> float:
        with _blaming(f"{path.name}:{name}", path):
            result = function(*arguments[:count])
        try:
            return float(result.item() if hasattr(result, "item") else result)
        except (TypeError, ValueError):
            raise InputError(
                f"--error: {name} must return one number, not a {type(result).__name__}."
            ) from None

    return measure


def _function(path: Path, name: str) -> Any:
    functions = {key: value for key, value in run_file(path).items() if callable(value)}
    if name not in functions:
        raise InputError(f"{path.name} has no function {name!r}.{did_you_mean(name, functions)}")
    return functions[name]


def _takes(function: Callable[..., object], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


class _Loader(SourceFileLoader):
    def set_data(self, *args: object, **kwargs: object) -> None:
        """Leave no bytecode beside the file, which is logged with the model."""


@contextmanager
def _blaming(subject: str, path: Path) -> Iterator[None]:
    """Turn what the user's code raises into an InputError that names its line in `path`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f" at line {frames[-1].lineno}, `{frames[-1].line}`" if frames else ""
        raise InputError(f"{subject} raised {type(error).__name__}{place}: {error}") from error
