"""Small files that stand for more than the machine holds."""

import io
import re
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.models.graphs import parse
from tests.support.capped import outcomes
from tvmflow.errors import InputError
from tvmflow.models.arrays import read_arrays, read_shapes

IMPORTS = "from tvmflow import models; from tvmflow.config.settings import Settings"


def assert_outcomes(found, expected):
    for outcome, pattern in zip(found, expected, strict=True):
        assert re.match(pattern, outcome), outcome


def header(shape, dtype="<f4"):
    start = io.BytesIO()
    np.lib.format.write_array_header_1_0(start, {"descr": dtype, "fortran_order": False, "shape": shape})
    return start.getvalue()


def zipped(path, entries, compression=zipfile.ZIP_DEFLATED):
    """Each entry is its first bytes, and the mebibytes of zeros that follow them."""
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        for name, (start, zeros) in entries.items():
            archive.writestr(name, start + bytes(zeros * 2**20))
    return path


def test_samples_are_checked_before_they_are_unpacked(tmp_path):
    onnx.save(parse("(float[n,4] x) => (float[] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    long_header = np.lib.format.magic(2, 0) + (2**25).to_bytes(4, "little")
    cases = {
        "InputError .*so it can't be 8388608": {"x.npy": (header((2**23,)), 32)},
        "InputError --data names 'z'": {"z.npy": (header((2**27, 4)), 0)},
        "InputError .*would unpack to 6.00 GiB; the limit is 4.00 GiB": {
            f"{name}.npy": (header((2**27, 4)), 0) for name in "xyz"
        },
        "InputError The inputs would have 1,610,612,736 elements": {
            "x.npy": (header((3 * 2**27, 4), "u1"), 0)
        },
        "InputError 'x' .* isn't an array of numbers": {"x.npy": (header((1, 4), "S999999999"), 0)},
        "InputError .*isn't an .npz": {"x.npy": (long_header, 32)},
        "InputError .*isn't an .npz of plain": {"notes.txt": (b"", 32)},
        "InputError .*isn't an .npz of plain arrays": {"x.npy": (header((-1, 4)), 0)},
        "MachineError There isn't enough memory": {"x.npy": (header((2**27, 4)), 0)},
        "accepted": {"x.npy": (header((2**16, 4)), 1)},
    }
    files = [zipped(tmp_path / f"{number}.npz", entries) for number, entries in enumerate(cases.values())]
    statement = f"models.load(Settings(model={str(tmp_path / 'm.onnx')!r}, data=given))"
    assert_outcomes(outcomes(IMPORTS, statement, files, megabytes=24), cases)


def test_a_compression_that_unpacks_without_a_bound_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"numpy\.savez"):
        read_arrays(zipped(tmp_path / "x.npz", {"x.npy": (header((2**18,)), 1)}, zipfile.ZIP_BZIP2))


@settings(max_examples=40)
@given(
    st.dictionaries(
        st.sampled_from(["x", "a/b.0", "größe", "x.npy"]),
        arrays.arrays(
            st.sampled_from(["?", "u1", ">i4", "<f2", "f8"]), arrays.array_shapes(min_dims=0, min_side=0)
        ).map(np.transpose),
        min_size=1,
    ),
    st.sampled_from([np.savez, np.savez_compressed]),
)
def test_whatever_numpy_saves_is_read_back(tmp_path_factory, saved, save):
    path = tmp_path_factory.getbasetemp() / "saved.npz"
    save(path, **saved)
    assert read_shapes(path) == {name: array.shape for name, array in saved.items()}
    for name, array in read_arrays(path).items():
        np.testing.assert_array_equal(array, saved[name], strict=True)


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(1, 255), st.sampled_from([np.save, np.savez, np.savez_compressed]))
def test_a_damaged_byte_never_gives_an_unexplained_error(tmp_path_factory, place, flip, save):
    path, content = tmp_path_factory.getbasetemp() / "damaged.npz", io.BytesIO()
    save(content, np.zeros((2, 3), "f"))
    damaged = bytearray(content.getvalue())
    damaged[place % len(damaged)] ^= flip
    path.write_bytes(damaged)
    try:
        assert [array.shape for array in read_arrays(path).values()] == list(read_shapes(path).values())
    except InputError as error:
        assert "numpy.savez" in str(error)
