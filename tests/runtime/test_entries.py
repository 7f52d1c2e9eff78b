"""A version of several entries and steps, which share one copy of their weights."""

import dataclasses
import json
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import tvmflow
from tests.runtime.libraries import SCALE, SHIFT, in_two_steps
from tvmflow import runtime
from tvmflow.registry import flavor
from tvmflow.runtime import buffers, weights
from tvmflow.runtime.program import Program


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return in_two_steps(tmp_path_factory.mktemp("steps"))


@pytest.fixture(scope="module")
def model(built):
    return runtime.load(built.folder)


def rows(count):
    return np.arange(4 * count, dtype="float32").reshape(count, 4) - 5


@pytest.mark.parametrize(("count", "runs"), [(2, 1), (4, 1), (6, 3), (8, 2)])
def test_the_entry_with_the_fewest_runs_is_chosen_and_each_step_runs(built, count, runs):
    model, kernels, x = runtime.load(built.folder), [], rows(count)
    model({"x": rows(2)})
    model.watch(lambda kernel, starting: kernels.append(kernel))
    model({"x": rows(2)})
    in_one_run = len(kernels)
    kernels.clear()
    result = model({"x": x})
    np.testing.assert_array_equal(result["scaled"], x * SCALE.astype("float32"), strict=True)
    np.testing.assert_array_equal(result["y"], result["scaled"] + x + SHIFT, strict=True)
    assert len(kernels) == runs * in_one_run > 0


def test_other_shapes_are_refused_with_those_of_each_entry(model):
    with pytest.raises(runtime.CallError, match=r"fit none of the shapes(?s:.*)\(2, 4\)(?s:.*)\(4, 4\)"):
        model(rows(3))


def test_entries_share_one_copy_of_each_weight(built, monkeypatch):
    assert [one.dtype for one in built.manifest.weight_index] == ["bfloat16", "int8"]
    placed, place = [], buffers.place_weight
    monkeypatch.setattr(buffers, "place_weight", lambda one, device: placed.append(one) or place(one, device))
    runtime.load(built.folder)
    assert [one.dtype.name for one in placed if one.dtype != "uint8"] == ["bfloat16", "int8"]


def test_it_is_stored_read_and_pickled_whole(built, model, tmp_path):
    flavor.write_model(flavor.Package(built.provenance(), built.folder), tmp_path)
    library = flavor.read_provenance(tmp_path).library
    assert dataclasses.replace(library, file="model.so") == built.compiled.library
    for twin in (tvmflow.load_model(tmp_path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin(rows(4))["y"], model(rows(4))["y"])


def test_bfloat16_weights_load_without_the_compiler(built):
    script = (
        "import sys, numpy; from tvmflow import runtime\n"
        "print(runtime.load(sys.argv[1])(numpy.ones((2, 4), 'f'))['scaled'][0, 0], 'tvm' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, built.folder], capture_output=True, text=True)
    assert done.stdout == "1.5 False\n", done.stderr


def test_weights_of_any_type_and_layout_come_back_and_equal_ones_are_stored_once(tmp_path):
    square = np.arange(9, dtype="float32").reshape(3, 3)
    arrays = [
        *(square.astype(dtype) for dtype in (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, "int8", "bool")),
        *(square, square.T, square.ravel(), square.view("int32"), np.array(2.0), square[:0]),
        square.astype(">f4"),
    ]
    names, fields = weights.write(arrays, tmp_path)
    stored = dict(weights.read(Program(file="", sha256="", entries=(), **fields), tmp_path))
    assert len(stored) == len(arrays) - 1 and names[-1] == names[4]
    for name, array in zip(names[:-1], arrays, strict=False):
        np.testing.assert_array_equal(stored[name], array, strict=True)
        assert buffers.place_weight(stored[name], None).dtype == array.dtype.name


def test_a_step_of_an_unknown_kind_asks_for_an_upgrade(built, tmp_path):
    manifest = json.loads(json.dumps(built.manifest.as_stored()))
    provenance = built.provenance().model_dump(mode="json")
    for name, stored, program in (
        ("manifest", manifest, manifest),
        ("provenance", provenance, provenance["library"]),
    ):
        program["entries"][1]["steps"][1] = {"kind": "openvino", "part": "part.xml"}
        (tmp_path / f"{name}.json").write_text(json.dumps(stored))
    for read, error in (
        (tvmflow.load_model, tvmflow.MachineError),
        (flavor.read_provenance, tvmflow.InputError),
    ):
        with pytest.raises(error, match=r"step of the kind 'openvino'.* Upgrade tvmflow"):
            read(tmp_path)
