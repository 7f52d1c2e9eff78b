"""`tvmflow.load_model`."""

import os
from pathlib import Path

from tvmflow import runtime
from tvmflow.errors import MachineError
from tvmflow.runtime.manifest import COMPILED, MANIFEST_FILE


def load_model(model_uri: str | os.PathLike[str], *, threads: int | None = None) -> runtime.CompiledModel:
    """Load a compiled model, which is called with a dict of arrays by name, or one array, and returns a dict.

    `models:/NAME/3` and `models:/NAME@ALIAS` mean exactly that version. `NAME` and `NAME@ALIAS` mean the
    weights of the alias, `champion` by default, in the fastest verified build that this machine can run.
    A logged model's address, or a folder that was saved or exported, works too.

    `threads` replaces the count that the model was tuned for. Loading a model runs its code.
    Raises MachineError, before any of that code runs, if the model is damaged, has failed its check or can't
    run here. An unverified model is checked against the outputs that it carries, and raises if it is wrong.
    """
    address = os.fspath(model_uri)
    try:
        given = Path(address).expanduser()
        for folder in (given, given / COMPILED):
            if os.path.isfile(folder / MANIFEST_FILE):  # noqa: PTH113 (Path.is_file raises for long names)
                return runtime.load(folder, threads=threads, address=address)
        # Only now, since a folder needs no MLflow, which takes seconds to import.
        from tvmflow.registry.compiled_folder import compiled_folder
        from tvmflow.registry.download import locate, origin_of

        stored = locate(address, any_build=True)
        with compiled_folder(stored) as (folder, state):
            origin = origin_of(stored, folder)
            return runtime.load(folder, threads=threads, address=stored.uri, state=state, origin=origin)
    except runtime.IncompatibleModelError as error:
        raise MachineError(str(error)) from None
