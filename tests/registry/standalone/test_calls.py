"""The C side serves what the Python loader serves, and refuses what that refuses."""

import contextlib
import dataclasses
import math
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.models.compiling import Built
from tests.models.graphs import assert_same, parse, run
from tests.models.test_sizes import encoder, tokens
from tests.support.first_build import this_machine
from tvmflow.compiler.dispatch import handle
from tvmflow.domain.model_jobs import WriteCases
from tvmflow.registry.standalone.folder import standalone_files

pytestmark = pytest.mark.scenario


class Refused(Exception):
    pass


def exported(built, folder, library=None):
    compiled = dataclasses.replace(built.compiled, library=library or built.compiled.library)
    manifest = compiled.manifest(this_machine().changed(threads=2))
    files = {name: (compiled.folder / name).read_bytes() for name in manifest.files}
    for name, content in (files | standalone_files(manifest, compiled.folder, "net", ())).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    built = Built(encoder(), tmp_path_factory.mktemp("built"), axis={"tokens": "2..11", "batch": "1..5"})
    return built, exported(built, tmp_path_factory.mktemp("sized"))


@pytest.fixture(scope="module")
def programs(sized):
    """They are compiled once, since they serve any folder. The sanitizers end them at a stray access."""
    _, folder = sized
    flags = "-O1 -Wall -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
    subprocess.run(["make", "-s", "compare", f"CFLAGS={flags}"], cwd=folder, check=True)
    drive = [Path(__file__).with_name("drive.c"), "tvmflow.o", "-I.", "-o", "drive", "-ldl", "-pthread"]
    subprocess.run(["cc", *flags.split(), "-w", *drive], cwd=folder, check=True)
    return folder


@pytest.fixture
def opened(programs):
    with contextlib.ExitStack() as stack:

        def open_folder(folder, outputs=1):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen([programs / "drive", folder], **pipes))
            stack.callback(ends_well, process)
            return lambda inputs: call(process, inputs, outputs)

        yield open_folder


def ends_well(process):
    process.stdin.close()
    assert process.wait() == 0


def call(process, inputs, outputs):
    for array in inputs.values():
        heading = " ".join(map(str, (array.dtype, array.itemsize, array.ndim, *array.shape)))
        process.stdin.write(f"{heading}\n".encode() + array.tobytes())
    process.stdin.flush()
    if error := process.stdout.readline().decode().strip():
        raise Refused(error)
    results = []
    for _ in range(outputs):
        dtype, *extents = process.stdout.readline().decode().split()
        shape = tuple(map(int, extents))
        content = process.stdout.read(math.prod(shape) * np.dtype(dtype).itemsize)
        results.append(np.frombuffer(content, dtype).reshape(shape))
    return results


def test_every_size_in_the_ranges_gives_the_sources_values(sized, opened):
    model = opened(sized[1])
    for rows in range(1, 6):
        for length in range(2, 12):
            assert_same(model(tokens(rows, length)), run(encoder(), tokens(rows, length)))


def test_what_it_cannot_serve_is_an_error_after_which_it_goes_on(sized, opened):
    model = opened(sized[1])
    for inputs, message in [
        (tokens(1, 12), r"takes tokens=2\.\.11, but 'ids' has 12"),
        (tokens(6, 4), r"takes batch=1\.\.5"),
        (tokens(2, 4) | {"mask": np.ones((2, 5), "int64")}, "disagree on tokens"),
        (tokens(2, 4) | {"mask": np.ones(4, "int64")}, "'mask' must have 2 axes"),
        (tokens(2, 4) | {"mask": np.ones((2, 4), "int32")}, "'mask' must be int64, but int32"),
        (tokens(2, 5) | {"mask": np.zeros((2, 5), "int64")}, "a row of 'mask' hides all of its places"),
        (tokens(2, 4) | {"ids": np.full((2, 4), 300)}, "Gather"),
    ]:
        with pytest.raises(Refused, match=message):
            model(inputs)
    assert_same(model(tokens(3, 7)), run(encoder(), tokens(3, 7)))


def test_a_batch_is_split_as_the_version_allows(tmp_path, opened):
    source = parse(
        """(float[2,300] x, float[300] shift) => (float[2,3] top, int64[2,3] best, bool[2,300] large,
                                                  float16[2,300] half)
        <int64[1] k = {3}> {
            moved = Add(x, shift)  y = MatMul(moved, w)  top, best = TopK(y, k)
            large = Greater(x, shift)  half = Cast<to = 10>(x) }""",
        w=(300, 2000),
    )
    built, random = Built(source, tmp_path), np.random.default_rng(0)
    assert built.compiled.library.weights
    inputs = {"x": random.standard_normal((6, 300), "float32"), "shift": random.random(300, "float32")}
    split = exported(built, tmp_path / "split", built.compiled.library.with_first_entry(batched=("x",)))
    parts = [run(source, inputs | {"x": rows}) for rows in np.split(inputs["x"], 3)]
    model = opened(split, 4)
    assert_same(model(inputs), map(np.concatenate, zip(*parts, strict=True)))
    with pytest.raises(Refused, match="a multiple of 2 on the first axis, but 'x' has 3"):
        model(inputs | {"x": inputs["x"][:3]})
    with pytest.raises(Refused, match=r"'x' has the shape \(6, 300\).* it takes is \(2, 300\)"):
        opened(exported(built, tmp_path / "whole"), 4)(inputs)


def test_an_output_has_the_size_that_the_data_gives_it(tmp_path, opened):
    source = parse("(float[3,4] x) => (int64[2,n] places) { places = NonZero(x) }")
    model = opened(exported(Built(source, tmp_path, strict=True), tmp_path / "out"))
    for x in (np.eye(3, 4, dtype="float32"), np.zeros((3, 4), "float32"), np.ones((3, 4), "float32")):
        assert_same(model({"x": x}), run(source, {"x": x}))


def compared(programs, folder):
    variables = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}  # It leaves its cases to the system.
    return subprocess.run([programs / "compare"], cwd=folder, env=variables, capture_output=True, text=True)


def write_cases(built, folder):
    file = folder / "cases.bin"
    handle(WriteCases(compiled=built.compiled, model=built.files, environment=this_machine(), file=file))


def test_the_check_covers_sizes_between_the_entries(sized, programs, tmp_path):
    built, folder = sized
    write_cases(built, folder)
    assert compared(programs, folder).returncode == 0
    library = built.compiled.library
    axes = [dataclasses.replace(axis, fills=dict.fromkeys(axis.fills, 1), masks={}) for axis in library.axes]
    exported(built, tmp_path, dataclasses.replace(library, axes=tuple(axes)))
    shutil.copy(folder / "cases.bin", tmp_path)
    done = compared(programs, tmp_path)
    assert (done.returncode, "The output 'y' is wrong" in done.stdout) == (1, True)


def test_a_lowered_model_is_held_to_its_own_arithmetic(programs, tmp_path):
    source = parse("(float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }", w=(64, 64))
    built = Built(source, tmp_path, precision="float16")
    write_cases(built, folder := exported(built, tmp_path / "out"))
    assert built.files.is_lowered and compared(programs, folder).returncode == 0


@pytest.mark.parametrize("name", ["model.so", "weights.bin", "model.txt", "lib/libtvm_runtime.so"])
def test_a_damaged_file_is_named_and_nothing_runs(sized, programs, tmp_path, name):
    content = (exported(sized[0], tmp_path) / name).read_bytes()
    (tmp_path / name).write_bytes(b"text" if name.startswith("lib/") else content[:-1])
    (tmp_path / "result.json").write_text("An earlier result.")
    done = compared(programs, tmp_path)
    assert (done.returncode, name in done.stderr, (tmp_path / "result.json").exists()) == (3, True, False)
