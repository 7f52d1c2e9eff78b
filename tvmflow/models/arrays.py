"""Named arrays in `.npz` files."""

import contextlib
import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tvmflow.errors import InputError, MachineError
from tvmflow.models.limits import check_data_size, check_tensor_size

Array = NDArray[Any]
Arrays = dict[str, Array]

HOW_TO_SAVE = "Save the inputs by name: numpy.savez('samples.npz', NAME=array)."
LONGEST_HEADER = 2**14
"""NumPy refuses a longer header too, but only after it has unpacked it."""
NUMPYS_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""Python unpacks the other kinds without a bound, however little is asked for."""
# zipfile raises a RuntimeError for an entry that needs a password, and NumPy parses a header as Python.
BAD_ARCHIVE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
BAD_ARRAY = (ValueError, TypeError, SyntaxError, tokenize.TokenError)


def read_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Check the user's samples by their headers alone, since a small file can unpack to any size."""
    if not path.is_file():
        raise InputError(f"The --data file {path} doesn't exist. {HOW_TO_SAVE}")
    with _explaining(path):
        headers = [(name, *_header(stream)) for name, stream in _entries(path)]
    if not headers:
        raise InputError(f"The --data file {path} holds no arrays. {HOW_TO_SAVE}")
    for name, shape, dtype in headers:
        if dtype.kind not in "biuf":
            raise InputError(f"{name!r} in the --data file {path} isn't an array of numbers. {HOW_TO_SAVE}")
        check_tensor_size(name, shape)
    check_data_size(path, sum(math.prod(shape) * dtype.itemsize for _, shape, dtype in headers))
    return {name: shape for name, shape, _ in headers}


def read_arrays(path: Path) -> Arrays:
    read_shapes(path)
    with _explaining(path):
        return {name: npy.read_array(stream, allow_pickle=False) for name, stream in _entries(path)}


def _entries(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """A lone `.npy` array gets the name that `numpy.savez` would give it."""
    with path.open("rb") as file:
        if file.peek().startswith(npy.MAGIC_PREFIX):
            yield "arr_0", file
            return
        with zipfile.ZipFile(file) as archive:
            for entry in archive.infolist():
                if entry.compress_type not in NUMPYS_COMPRESSIONS:
                    raise ValueError("NumPy doesn't write this kind of compression.")
                with archive.open(entry) as stream:
                    yield entry.filename.removesuffix(".npy"), stream


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    start = io.BytesIO(stream.read(LONGEST_HEADER))
    read = npy.read_array_header_1_0 if npy.read_magic(start) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read(start)
    if dtype.hasobject or min(shape, default=0) < 0:
        raise ValueError("It is no plain array.")
    return shape, dtype


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise MachineError(
            f"There isn't enough memory to unpack the --data file {path}. Use fewer or smaller samples."
        ) from None
    except (*BAD_ARCHIVE, *BAD_ARRAY) as error:
        raise InputError(f"The --data file {path} isn't an .npz of plain arrays. {HOW_TO_SAVE}") from error


def write_arrays(arrays: Arrays, path: Path) -> None:
    # numpy.savez takes names as keywords, where an input called `file` would clash with its own.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                npy.write_array(entry, array, allow_pickle=False)
