"""The file of a model's weights: each one's plain bytes, once, at the offset that the program gives."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from . import format1
from .buffers import ALIGNMENT, aligned_empty, bytes_of, dtype_of
from .manifest import checksum
from .program import Program, Weight

FILE = "weights.bin"
HEADER = b"tvmflow weights\n"


class Writer:
    """Without arrays it leaves no file."""

    def __init__(self, folder: Path) -> None:
        self._path, self._index = folder / FILE, dict[str, Weight]()

    def __enter__(self) -> Self:
        self._file = self._path.open("wb")
        self._file.write(HEADER)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        if not self._index:
            self._path.unlink()

    def add(self, array: NDArray[Any]) -> str:
        """Return the array's name."""
        content, file = bytes_of(np.asarray(array, array.dtype.newbyteorder("="), order="C")), self._file
        digest = hashlib.sha256(f"{array.dtype.name} {array.shape}".encode())
        digest.update(content.data)
        if (name := digest.hexdigest()[:32]) not in self._index:
            file.write(bytes(-file.tell() % ALIGNMENT))
            self._index[name] = Weight(name, array.shape, array.dtype.name, file.tell())
            file.write(content.data)
        return name

    def fields(self) -> dict[str, Any]:
        """Return those of a `Program` that describe the finished file."""
        if not self._index:
            return {}
        return {
            "weights": FILE,
            "weights_sha256": checksum(self._path),
            "weight_index": (*self._index.values(),),
        }


def write(arrays: Iterable[NDArray[Any]], folder: Path) -> tuple[tuple[str, ...], dict[str, Any]]:
    with Writer(folder) as writer:
        names = tuple(map(writer.add, arrays))
    return names, writer.fields()


def read(program: Program, folder: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the weights one at a time, so that those of an accelerator are never all in the host's memory."""
    if program.weights is None:
        return
    if program.format_version == 1:
        yield from format1.weights_in(folder / program.weights)
        return
    with (folder / program.weights).open("rb") as file:
        for weight in program.weight_index:
            array = aligned_empty(weight.shape, dtype_of(weight.dtype))
            file.seek(weight.offset)
            file.readinto(bytes_of(array).data)
            yield weight.name, array
