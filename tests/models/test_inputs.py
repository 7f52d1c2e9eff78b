import shlex

import numpy as np
import pytest

from tests.models.graphs import load, parse, run
from tvmflow import models
from tvmflow.config.settings import Settings
from tvmflow.errors import InputError

TEXT = """(int64[batch,sequence] ids, int64[batch,sequence] attention_mask) => (float[] y) {
    flat = Unsqueeze(ids, axes)
    words = Gather(table, flat)
    mask = Cast <to=1> (attention_mask)
    y = Mul(words, mask) }"""


def text_model():
    return parse(TEXT, table=(50, 1), axes=np.int64([0]))


def saved(tmp_path, *unnamed, **named):
    np.savez(tmp_path / "samples.npz", *unnamed, **named)
    return str(tmp_path / "samples.npz")


def test_a_mistyped_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'input0'"):
        models.load(Settings(model="segnet", input={"input": (1, 3, 48, 48)}))


def test_a_fixed_axis_cannot_be_changed():
    with pytest.raises(InputError, match="1x3x48x48 in the model, so it can't be 1x3x64x64"):
        models.load(Settings(model="segnet", input={"input0": (1, 3, 64, 64)}))


@pytest.mark.parametrize("axis", ["N", "?", "batch_size", "-1"])
def test_a_lone_batch_axis_defaults_to_one(tmp_path, axis):
    loaded = load(parse(f"(float[{axis},3] x) => (float[{axis},3] y) {{ y = Relu(x) }}"), tmp_path)
    assert loaded.info.inputs[0].shape == loaded.info.outputs[0].shape == (1, 3)
    assert "fixed at 1" in loaded.notices[0]


def test_other_dynamic_axes_get_flags_that_work(tmp_path):
    model = parse(TEXT.replace("Mul(words, mask)", "Identity(words)"), table=(50, 1), axes=np.int64([0]))
    with pytest.raises(InputError) as raised:
        load(model, tmp_path)
    flags = shlex.split(str(raised.value).rpartition(": ")[2])
    assert flags == ["--input", "ids=1x128", "--input", "attention_mask=1x128"]


def test_a_named_axis_carries_over_and_integers_are_valid(tmp_path):
    loaded = load(text_model(), tmp_path, input={"ids": (1, 400)})
    ids, mask = loaded.samples.values()
    assert (ids.min(), ids.max()) == (0, 49)
    assert mask.tolist() == [[1] * 300 + [0] * 100]


def test_generated_values_keep_clear_of_poles(tmp_path):
    graph = """(float[99] a, float[99] b, int32[99] n, int32[99] d) => (float[] y, int32[] q) {
        l = Log(a) y = Div(l, b) q = Div(n, d) }"""
    loaded = load(parse(graph), tmp_path)
    assert np.abs(run(loaded.source, loaded.samples)[0]).max() < 6
    assert loaded.samples["d"].min() == 1


def test_data_fixes_shapes_and_takes_the_declared_types(tmp_path):
    model = parse("(float[time,m] file) => (float[] y) { y = Relu(file) }")
    values = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    files = load(model, tmp_path, data=saved(tmp_path, values)).save(tmp_path / "run")
    with np.load(files.samples) as samples:
        np.testing.assert_array_equal(samples["file"], values.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"idz": [[1]]}, "Did you mean 'ids'"),
        ({"ids": [[1.5]]}, "int64, which can't hold the float64"),
        ({"ids": [[50]]}, "indices up to 49"),
        ({"ids": [1]}, "so it can't be 1"),
        ({"ids": [["a"]]}, "isn't an array of numbers"),
        ({"ids": np.array([[{}]])}, "isn't an .npz of plain arrays"),
        ({}, "holds no arrays"),
    ],
)
def test_bad_data(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load(text_model(), tmp_path, data=saved(tmp_path, **arrays))


def test_data_and_input_must_agree(tmp_path):
    with pytest.raises(InputError, match="in --data it is 1x1"):
        load(text_model(), tmp_path, data=saved(tmp_path, ids=[[1]]), input={"ids": (1, 2)})


def test_the_hash_follows_shapes_and_weights_but_not_the_seed(tmp_path):
    def digest(weight=1, size=1, seed=0):
        model = parse("(float[n] x) => (float[n] y) { y = Add(x, w) }", w=np.float32([weight]))
        return load(model, tmp_path, input={"x": (size,)}, seed=seed).info.sha256

    assert digest() == digest(seed=5)
    assert len({digest(), digest(weight=2), digest(size=2)}) == 3
