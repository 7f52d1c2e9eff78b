"""Running a user's Python file, to get a model, a search strategy, remedies or a measure from it."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from tvmflow.errors import InputError, did_you_mean
from tvmflow.python_address import PythonAddress, python_address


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


def call_function(path: Path, name: str, arguments: Mapping[str, object] | None = None) -> object:
    """Run the file, and return what its function returns."""
    return call(_function(path, name), f"{path.name}:{name}", path, arguments or {})


def call(
    function: Callable[..., object], subject: str, path: Path, arguments: Mapping[str, object]
) -> object:
    """`arguments` are those of `--arg`."""
    try:
        (signature := inspect.signature(function)).bind(**arguments)
    except TypeError as error:
        unknown = next((name for name in arguments if name not in signature.parameters), "")
        hint = did_you_mean(unknown, signature.parameters) if unknown else ""
        problem = f"has no argument {unknown!r}" if unknown else f"is {error}"
        raise InputError(f"{subject}{signature} {problem}.{hint} Pass each as --arg NAME=VALUE.") from None
    with _blaming(subject, path):
        return function(**{name: _with_tuples(value) for name, value in arguments.items()})


def require_address(address: str, flag: str) -> PythonAddress:
    found = python_address(address)
    if found is None or not found.name.isidentifier():
        raise InputError(f"{flag} takes FILE.py:FUNCTION, not {address!r}.")
    return found


def require_function(address: str, flag: str) -> None:
    """The file may import TVM, so it is only looked for."""
    if not Path(file := require_address(address, flag).file).is_file():
        raise InputError(f"{flag}: there is no file {file}. Check the path.")


def reference_function(address: str, arguments: Mapping[str, object]) -> Callable[..., object]:
    """Return the user's reference, as a function of the inputs. It gets those `arguments` that it names."""
    file, name = require_address(address, "--reference")
    function = _function(path := Path(file), name)
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())

    def reference(*inputs: object) -> object:
        later = list(parameters)[len(inputs) :]
        named = {key: _with_tuples(value) for key, value in arguments.items() if takes_all or key in later}
        with _blaming(f"{path.name}:{name}", path):
            return function(*inputs, **named)

    return reference


def error_function(address: str) -> Callable[..., float]:
    """Return the user's measure, as a function of a sample's outputs, the reference's, and the sample."""
    file, name = require_address(address, "--error")
    function = _function(path := Path(file), name)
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


def _with_tuples(value: object) -> object:
    """JSON has only lists, and a shape is a tuple."""
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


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
