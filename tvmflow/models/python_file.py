"""`FILE.py:FUNCTION`. The file imports TVM, so only workers run it; here it is only read."""

import ast
import dataclasses
import hashlib
import json
from pathlib import Path

from tvmflow.config.settings import Settings
from tvmflow.domain.model import ModelInfo
from tvmflow.errors import InputError, did_you_mean
from tvmflow.models.rows import Rows
from tvmflow.models.sample_set import Limit, sample_set
from tvmflow.models.saved import PYTHON_FILE, PythonModel


def parse_source(path: Path) -> tuple[bytes, ast.Module]:
    try:
        code = path.read_bytes()
        return code, ast.parse(code, filename=path.name)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} isn't valid Python: {error}.") from error


def default_name(path: Path, function: str) -> str:
    """The first public function that needs no argument takes the file's name. Any other adds its own.

    Raises InputError unless the file may have that function.
    """
    module = parse_source(path)[1]
    functions = [statement.name for statement in module.body if isinstance(statement, ast.FunctionDef)]
    if not function:
        example = functions[-1] if functions else "FUNCTION"
        raise InputError(f"Name the function that returns the model, as in {path}:{example}")
    if not {function, "*"} & _bound_names(module):
        raise InputError(
            f"{path} has no function {function!r}; it has {', '.join(functions) or 'none'}."
            f"{did_you_mean(function, functions)}"
        )
    public = [
        each for each in module.body if isinstance(each, ast.FunctionDef) and not each.name.startswith("_")
    ]
    public.sort(key=lambda each: len(each.args.args) > len(each.args.defaults))
    return path.stem if [function] == [each.name for each in public[:1]] else f"{path.stem}-{function}"


def load_python(path: Path, function: str, settings: Settings, limit: Limit) -> PythonModel:
    name, code = default_name(path, function), parse_source(path)[0]
    if settings.input:
        raise InputError(f"--input is for ONNX models. Set the shapes in {path.name}, in {function}.")

    arguments = json.dumps(settings.arg, sort_keys=True) if settings.arg else ""
    info = ModelInfo(
        name=name,
        source=f"{path}:{function}",
        sha256=hashlib.sha256(code + b"\0" + f"{function}{arguments}".encode()).hexdigest(),
        weights="none",
        function=function,
        arguments=settings.arg,
    )
    # Only a worker knows a kernel's shapes, so each file is one sample.
    many, notices = (
        sample_set(settings.data, lambda shapes: Rows(shapes, {}), lambda arrays: arrays, limit)
        if settings.data
        else ({}, [])
    )
    return PythonModel(
        info=info,
        notices=tuple(notices),
        samples=many.get(0),
        sample_set=many if len(many) > 1 else {},
        private=bool(settings.data) and not settings.store_data,
        path=path,
        code=code,
        function=function,
        reference=settings.reference,
    )


def load_returned(path: Path, settings: Settings, limit: Limit) -> PythonModel:
    """Load what a stored version's function returned. The Python file beside it is kept, but not run."""
    model = load_python(path.with_name(PYTHON_FILE), _field(path, "function"), settings, limit)
    info = model.info.changed(
        name=model.function, source=model.info.call, sha256=hashlib.sha256(path.read_bytes()).hexdigest()
    )
    return dataclasses.replace(model, info=info, returned=path.read_bytes())


def module_hash(returned: Path) -> str:
    return _field(returned, "module_hash")


def _field(returned: Path, name: str) -> str:
    try:
        return str(json.loads(returned.read_bytes())[name])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"Can't read the stored module {returned}: {error}. Tune its source again."
        ) from error


def _bound_names(module: ast.Module) -> set[str]:
    """Every name that the file may define. It errs on the side of too many, since the worker checks again."""
    names = set()
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names
