"""Named arrays in `.npz` files."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvmflow.errors import InputError
from tvmflow.models.limits import check_tensor_size

Array = NDArray[Any]
Arrays = dict[str, Array]

HOW_TO_SAVE = "Save the inputs by name: numpy.savez('samples.npz', NAME=array)."


def read_arrays(path: Path) -> Arrays:
    """Read the user's samples. A lone `.npy` array gets the name that `numpy.savez` would give it."""
    if not path.is_file():
        raise InputError(f"The --data file {path} doesn't exist. {HOW_TO_SAVE}")
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"The --data file {path} isn't an .npz of plain arrays. {HOW_TO_SAVE}") from error
    if not arrays:
        raise InputError(f"The --data file {path} holds no arrays. {HOW_TO_SAVE}")
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise InputError(f"{name!r} in the --data file {path} isn't an array of numbers. {HOW_TO_SAVE}")
        check_tensor_size(name, array.shape)
    return arrays


def write_arrays(arrays: Arrays, path: Path) -> None:
    # numpy.savez takes names as keywords, where an input called `file` would clash with its own.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
