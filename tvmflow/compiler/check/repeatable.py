"""A compiled model whose parts draw the same random numbers as the reference's copy of its source.

So all that is compiled, before such a part and after it, is checked value for value.
"""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx

from tvmflow.cuts import pinning
from tvmflow.domain.environment import Environment
from tvmflow.domain.model_jobs import Compiled
from tvmflow.runtime.manifest import checksum


@contextlib.contextmanager
def repeatable(compiled: Compiled, environment: Environment) -> Iterator[Compiled]:
    library = compiled.library
    random = {
        name: part for name in library.parts if pinning.draws(part := onnx.load(compiled.folder / name))
    }
    if not random:
        yield compiled
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary)
        for name in library.files:
            if name in random:
                onnx.save(pinning.pinned(random[name]), folder / name)
            else:
                (folder / name).symlink_to((compiled.folder / name).absolute())
        parts = library.parts | {name: checksum(folder / name) for name in random}
        pinned = Compiled(folder, dataclasses.replace(library, parts=parts))
        pinned.manifest(environment).write(folder)
        yield pinned
