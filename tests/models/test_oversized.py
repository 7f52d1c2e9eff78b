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

from tests.models.graphs import assert_repaired, assert_same, load, parse, run
from tests.support.capped import outcomes
from tvmflow.errors import InputError
from tvmflow.models import limits, onnx_file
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


def sum_of(count, operation, **weights):
    """A model that adds the operation's result to its input, so many times."""
    steps = (f"[make{n}] c{n} = {operation} y{n + 1} = Add(y{n}, c{n})" for n in range(count))
    return parse(f"(float[1] y0) => (float[] y{count}) {{ {' '.join(steps)} }}", **weights)


def test_large_constants_are_refused_before_they_are_made(tmp_path):
    square = "(float[1] x) => (float[] y) <int64[2] s = {40000,40000}> { e = Expand(x, s) [make0] y = %s(e) }"
    zero, one, many = np.float32([0, 1, 2e9])
    refused = [
        sum_of(1, "Add(a, b)", a=(30000, 1), b=(1, 30000)),
        sum_of(1, "Range(a, b, c)", a=zero, b=many, c=one),
        sum_of(1, 'Resize <mode="linear"> (a, "", "", s)', a=(2,), s=np.int64([10**9])),
        parse(square % "EyeLike"),
        parse(square % "Trilu"),
        # These are left for TVM to fold.
        sum_of(1, "Pad(a, p)", a=(1, 1), p=np.int64([0, 0, 30000, 30000])),
        sum_of(9, "ConstantOfShape(s)", s=np.int64([10000, 10000])),
    ]
    too_large_here = sum_of(1, "Add(a, b)", a=(10000, 1), b=(1, 10000))
    files = [tmp_path / f"{number}.onnx" for number in range(len(refused) + 1)]
    for model, file in zip([*refused, too_large_here], files, strict=True):
        onnx.save(model, file)
    expected = [r"InputError The constants .* limit of 2\.00 GiB, at the node 'make[05]'"] * len(refused)
    found = outcomes(IMPORTS, "models.load(Settings(model=given))", files)
    assert_outcomes(found, [*expected, "MachineError There isn't enough memory to prepare"])


def unrolled(count):
    """Each step gets its own copy of the body's weight."""
    loop = """(float[1024] x) => (float[] y) {
        y = Loop (n, "", x) <body = b (int64 i, bool c, float[1024] v) => (bool c, float[1024] u) {
            u = Add(v, w) }> }"""
    model = parse(loop, n=np.int64(count))
    weight = onnx.numpy_helper.from_array(np.ones(1024, "f"), "w")
    model.graph.node[0].attribute[0].g.initializer.append(weight)
    return model


@pytest.mark.parametrize(
    "repeating",
    [
        lambda count: sum_of(count, "Add(a, b)", a=(32, 1), b=(1, 32)),
        lambda count: sum_of(count, "ConstantOfShape(s)", s=np.int64([1024])),
        unrolled,
    ],
    ids=["folded", "filled", "unrolled"],
)
def test_small_constants_count_together(tmp_path, monkeypatch, repeating):
    monkeypatch.setattr(limits, "MAX_CONSTANT_BYTES", 2**16)
    assert_repaired(repeating(10), tmp_path)
    with pytest.raises(InputError, match="constants that are worked out ahead of time pass"):
        load(repeating(40), tmp_path)


def test_a_models_own_weights_bring_the_room_to_dequantise_them(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONSTANT_BYTES", 0)
    graph = """(float16[1,256] x) => (float16[] y) {
        w = DequantizeLinear <axis=1, block_size=32> (q, scale, zero) t = Transpose(w) y = MatMul(x, t) }"""
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    weights = {"q": np.ones((64, 256), int4), "scale": np.ones((64, 8), "e"), "zero": np.zeros((64, 8), int4)}
    assert load(parse(graph, 21, **weights), tmp_path).info.outputs[0].shape == (1, 64)


@pytest.mark.parametrize("in_nodes", [False, True], ids=["small weights", "Constant nodes"])
def test_no_saved_file_passes_protobufs_limit(tmp_path, monkeypatch, in_nodes):
    """At a scale of 1 to 10,000. In the first case, only the repair makes the model too large."""
    monkeypatch.setattr(onnx_file, "MAX_INLINE_BYTES", 180_000)
    model = sum_of(60, "Add(a, b)", a=(32, 1), b=(1, 32))
    if in_nodes:
        model = sum_of(60, "Constant <value = float[1] {0}> ()")
        for node in model.graph.node[::2]:
            node.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.ones(1024, "f")))
    loaded = load(model, tmp_path)
    files = loaded.save(tmp_path / "run")
    for path in (files.source, files.prepared):
        assert path.stat().st_size < 180_000
        assert_same(run(onnx.load(path), loaded.samples), run(model, loaded.samples))
