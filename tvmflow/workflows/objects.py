"""What the Python functions take beside names and paths. Workers need each object as a file."""

import contextlib
import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tvmflow import user_code
from tvmflow.config.merge import settings_from
from tvmflow.config.options import parse_options
from tvmflow.domain.model import RETURNED_FILE
from tvmflow.domain.summary import Summary
from tvmflow.errors import InputError
from tvmflow.execution.temporary import temporary_folder

PICKLED = """import cloudpickle

{name} = cloudpickle.loads({content!r})
"""


ModelUri = str | os.PathLike[str] | Summary


def address_of(model: ModelUri) -> str:
    if not isinstance(model, Summary):
        if not isinstance(model, str | os.PathLike):
            raise InputError(
                f"A model is named by its address or by what `tune` returned, not by {model!r:.80}."
            )
        return os.fspath(model)
    if model.model_uri is None:
        raise InputError(f"The run {model.run_id} stored no model. Its `failures` say why.")
    return model.model_uri


@contextlib.contextmanager
def as_files(options: Mapping[str, object]) -> Iterator[dict[str, object]]:
    given = dict(options)
    objects = [
        name
        for name in ("data", "reference", "model")
        if not isinstance(given.get(name), str | os.PathLike | None)
    ]
    if not objects:
        yield given
        return
    with temporary_folder() as folder:
        if "data" in objects:
            given["data"] = _saved_data(given["data"], folder / "data.npz")
        if "reference" in objects:
            given["reference"] = _saved_function(given["reference"], folder / "reference.py")
        if "model" in objects:
            given["model"] = _saved_model(given["model"], given, folder)
        yield given


def _saved_data(data: Any, path: Path) -> Path:
    """Take arrays or PyTorch's tensors: one, some in the inputs' order, or a dict of them by name."""
    import numpy as np

    from tvmflow.models.arrays import write_arrays

    items = data if isinstance(data, tuple | list) else [data]
    named = data if isinstance(data, Mapping) else {f"arr_{number}": x for number, x in enumerate(items)}
    arrays = {
        str(name): np.asarray(x.detach().cpu() if hasattr(x, "detach") else x) for name, x in named.items()
    }
    if any(array.dtype.kind not in "biuf" for array in arrays.values()):
        raise InputError("data must be a path, an array of numbers, or a tuple or a dict of such arrays.")
    write_arrays(arrays, path)
    return path


def _saved_function(function: Any, path: Path) -> str:
    import cloudpickle

    if not callable(function):
        raise InputError(
            f"reference must be a function or FILE.py:FUNCTION, not a {type(function).__name__}."
        )
    path.write_text(PICKLED.format(name="reference", content=cloudpickle.dumps(function)), encoding="utf-8")
    return f"{path}:reference"


def _saved_model(model: Any, given: Mapping[str, object], folder: Path) -> Path:
    """A function is run here, since it may live in a notebook. Its folder's name becomes the model's."""
    from tvmflow.models import pytorch

    is_function = inspect.isroutine(model) or hasattr(model, "func")
    name = getattr(getattr(model, "func", model), "__name__", "") if is_function else ""
    name = name if name.isidentifier() else "kernel"
    arguments: Any = parse_options({"arg": given.get("arg")}, ()).get("arg", {})
    if arguments and not is_function:
        raise InputError("arg passes arguments to a function, and the model is none.")
    with contextlib.ExitStack() as stack:
        starts = (
            stack.enter_context(_frontend().remembering_schedules())
            if is_function and "tvm" in sys.modules
            else []
        )
        value = user_code.call(model, name, Path(), arguments) if is_function else model
    if pytorch.is_module(value):
        own = value[0] if isinstance(value, tuple | list) else value
        (folder := folder / (name if is_function else type(own).__name__)).mkdir()
        return pytorch.save_module(value, settings_from({**given, "model": "module"}), folder)
    from tvmflow.compiler.frontend.returned import as_stored
    from tvmflow.models.saved import PYTHON_FILE

    imported = _frontend().import_value(
        value, starts, f"The function {name}" if is_function else "The caller"
    )
    name = name if is_function else getattr(imported, "kernel", "module")
    (folder := folder / name).mkdir()
    note = "This model was given as an object. The file beside this one holds it."
    (folder / PYTHON_FILE).write_text(f"def {name}():\n    raise RuntimeError({note!r})\n", encoding="utf-8")
    (folder / RETURNED_FILE).write_text(as_stored(imported, name), encoding="utf-8")
    return folder / RETURNED_FILE


def _frontend() -> Any:
    from tvmflow.compiler.frontend import python_source

    return python_source
