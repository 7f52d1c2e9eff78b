"""`--axis`: which sizes are compiled, and when the others are padded or split."""

import dataclasses
import pickle
import re
import shlex

import numpy as np
import pytest

from tests.models.compiling import Built
from tests.models.graphs import assert_same, load, parse, run
from tvmflow.config.merge import settings_from
from tvmflow.config.values import axis_sizes
from tvmflow.errors import InputError
from tvmflow.runtime import CallError

ENCODER = """(int64[batch, tokens] ids, int64[batch, tokens] mask) => (float[batch, tokens, 16] y)
<float one = {1}, float low = {-1e9}, int64[1] middle = {1}> {
    x = Gather(table, ids)
    q = MatMul(x, w)
    k = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(q, k)
    seen = Cast<to = 1>(mask)
    hidden = Sub(one, seen)
    penalty = Mul(hidden, low)
    rows = Unsqueeze(penalty, middle)
    masked = Add(scores, rows)
    shares = Softmax<axis = -1>(masked)
    y = MatMul(shares, x)
}"""


def encoder():
    return parse(ENCODER, table=(300, 16), w=(16, 16))


def tokens(rows, length):
    random = np.random.default_rng(rows * length)
    lengths = random.integers(1, length + 1, (rows, 1))
    return {
        "ids": random.integers(0, 300, (rows, length)),
        "mask": (np.arange(length) < lengths).astype("int64"),
    }


def ways(model, folder, **axis):
    return {each.name: each.way for each in load(model, folder, axis=axis).plan.axes}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return Built(encoder(), tmp_path_factory.mktemp("sizes"), axis={"tokens": "2..11", "batch": "1..5"})


def test_every_size_in_the_ranges_gives_the_sources_values(built):
    assert {entry.shapes["ids"] for entry in built.compiled.library.entries}.isdisjoint([(3, 8), (1, 7)])
    for rows in range(1, 6):
        for length in range(2, 12):
            assert_same(built(**tokens(rows, length)), run(encoder(), tokens(rows, length)))


def test_callers_see_the_open_axes_in_a_copy_too(built):
    model = pickle.loads(pickle.dumps(built.model))
    assert [spec.shape for spec in (*model.inputs, *model.outputs)] == [(-1, -1), (-1, -1), (-1, -1, 16)]
    assert model(tokens(3, 7))["y"].flags.c_contiguous


def test_the_entries_share_their_weights(built):
    assert sum(np.prod(weight.shape) >= 300 * 16 for weight in built.compiled.library.weight_index) == 1


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (
            tokens(1, 12),
            r"takes tokens=2\.\.11, but 'ids' has 12.*tvmflow rebuild MODEL_URI --axis tokens=2\.\.12",
        ),
        (tokens(1, 1), r"--axis tokens=1\.\.11"),
        (tokens(6, 4), r"--axis batch=1\.\.6"),
        (tokens(2, 4) | {"mask": np.ones((2, 5), "int64")}, "disagree on tokens"),
        (tokens(2, 4) | {"mask": np.ones(4, "int64")}, r"'mask' must have the shape \(-1, -1\)"),
        (tokens(2, 5) | {"mask": np.zeros((2, 5), "int64")}, "a row of 'mask' hides all of its places"),
    ],
)
def test_what_it_cannot_serve_is_refused(built, inputs, message):
    with pytest.raises(CallError, match=message):
        built(**inputs)


@pytest.mark.scenario
def test_the_check_covers_sizes_between_the_entries(built):
    assert (verification := built.check()).passed and verification.tried[-1].endswith("other sizes")
    library = built.compiled.library
    axes = [dataclasses.replace(axis, fills=dict.fromkeys(axis.fills, 1)) for axis in library.axes]
    wrong = dataclasses.replace(built.compiled, library=dataclasses.replace(library, axes=tuple(axes)))
    assert not (failed := built.check(wrong)).passed and "tokens=" in failed.failed_on


@pytest.mark.parametrize(
    ("nodes", "way"),
    [
        ("y = Relu(x)", "pad"),
        ("y = ReduceSum(x, last)", "pad"),
        ("y = CumSum(x, two)", "pad"),
        ("y = Conv<pads = [1, 1]>(x, w)", "pad"),
        ("y = Concat<axis = 2>(w1, x)", "pad"),
        ("y = Concat<axis = 2>(x, w1)", "exact"),
        ("y = ReduceMean<axes = [2]>(x)", "exact"),
        ("y = ReduceMax<axes = [2]>(x)", "exact"),
        ("y = ReduceMin<axes = [2]>(x)", "exact"),
        ("y = Softmax<axis = 2>(x)", "exact"),
        ("y = CumSum<reverse = 1>(x, two)", "pad"),
        ("h = Conv<pads = [1, 1]>(x, w) y = Conv<pads = [1, 1]>(h, w)", "exact"),
        ("y = Conv<strides = [2], pads = [1, 1]>(x, w)", "exact"),
    ],
)
def test_an_axis_is_padded_only_where_that_changes_nothing(nodes, way, tmp_path):
    graph = f"(float[1, 3, time] x) => (y) <int64[1] last = {{2}}, int64 two = {{2}}> {{ {nodes} }}"
    assert ways(parse(graph, w=(3, 3, 3), w1=(1, 3, 2)), tmp_path, time="3..12") == {"time": way}


@pytest.mark.parametrize(
    ("nodes", "way"),
    [("y = MatMul(x, w)", "split"), ("y = Softmax<axis = 0>(x)", "exact"), ("y = CumSum(x, zero)", "pad")],
)
def test_a_batch_is_split_only_where_its_rows_stand_alone(nodes, way, tmp_path):
    model = parse(f"(float[batch, 4] x) => (y) <int64 zero = {{0}}> {{ {nodes} }}", w=(4, 4))
    assert ways(model, tmp_path, batch="1..9") == {"batch": way}


def test_a_range_that_needs_too_many_entries_is_refused_with_a_flag_that_works(tmp_path):
    model = parse("(float[1, time] x) => (y) { y = Softmax<axis = 1>(x) }")
    with pytest.raises(InputError, match=r"time can be neither padded nor split.*'y'") as refused:
        load(model, tmp_path, axis={"time": "1..500"})
    flag = shlex.split(str(refused.value).rpartition("as in: ")[2])[1]
    assert len(load(model, tmp_path, axis=axis_sizes(flag)).plan.cases) == 3


def test_listed_sizes_of_an_unnamed_axis_are_exact_and_the_batch_stays_free(tmp_path):
    model = parse("(float[?, ?] x) => (y) { y = Softmax<axis = 1>(x) }")
    built = Built(model, tmp_path, axis={"x:1": "3,5"})
    for shape in ((1, 3), (70, 5), (0, 3)):
        x = np.random.default_rng(0).random(shape, "float32")
        assert_same(built(x=x), run(model, {"x": x}))
    with pytest.raises(CallError, match="--axis x:1=3,4,5"):
        built(x=np.zeros((1, 4), "float32"))


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        ({"token": "1..4"}, "Did you mean 'tokens'"),
        ({"ids:2": "1..4"}, "no dynamic axis of 'ids'"),
        ({"tokens": "4", "ids:1": "4"}, "twice"),
    ],
)
def test_a_wrong_axis_is_named(axis, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(encoder(), tmp_path, axis=axis)


@pytest.mark.parametrize(
    "given",
    [["a=1..8", "b=64, 32"], "a=1..8,b=32,64", {"a": range(1, 9), "b": [64, 32]}, {"a": "1-8", "b": "32,64"}],
)
def test_sizes_are_read_as_people_write_them(given):
    assert settings_from({"model": "segnet", "axis": given}).axis == {"a": "1..8", "b": "32,64"}


@pytest.mark.parametrize("given", ["a", "a=", "a=8..1", "a=1..x", "a=-1"])
def test_other_sizes_are_refused(given):
    with pytest.raises(InputError, match="--axis"):
        settings_from({"model": "segnet", "axis": given})


CACHED = """(float[batch, length, 4] x, float[batch, past, 4] cache, float[batch, "MASK"] mask) => (y)
<int64[1] last = {2}> {
    all = Concat<axis = 1>(cache, x)
    column = Unsqueeze(mask, last)
    y = Mul(all, column)
}"""


@pytest.mark.parametrize("mask", ["past + 1", "past + length", "total_length"])
def test_the_suggested_shapes_work_together(mask, tmp_path):
    model = parse(CACHED.replace("MASK", mask))
    with pytest.raises(InputError) as missing:
        load(model, tmp_path)
    flags = re.findall(r"--input (\S+)", str(missing.value))
    assert load(model, tmp_path, input=settings_from({"model": "segnet", "input": flags}).input).info.outputs


def test_shapes_that_clash_are_named(tmp_path):
    with pytest.raises(InputError, match="have the shapes 1x7x4 and 1x6x1"):
        load(
            parse(CACHED.replace("MASK", "all")),
            tmp_path,
            input={"x": (1, 2, 4), "cache": (1, 5, 4), "mask": (1, 6)},
        )


def test_an_extent_that_is_a_sum_follows_its_axis(tmp_path):
    model = parse(CACHED.replace("MASK", "past + 1"))
    plan = load(model, tmp_path, axis={"past": "2,6"}, input={"x": (1, 1, 4)}).plan
    assert [case.inputs["mask"] for case in plan.cases] == [(1, 7), (1, 3)]


SWITCHED = """(float[1, n] x, float[1, past] cache, {kind}[1] flag) => (y) <{kind}[1] on = {{{on}}}> {{
    chosen = Equal(flag, on)
    y = If(chosen) <then_branch = a () => (joined) {{ joined = Concat<axis = 1>(cache, x) }},
                    else_branch = b () => (other) {{ other = {otherwise} }}>
}}"""
SHAPES = {"x": (1, 2), "cache": (1, 3)}


def switched_inputs(flag):
    return {"x": np.float32([[1, 2]]), "cache": np.float32([[3, 4, 5]]), "flag": np.array([flag])}


def test_both_branches_of_a_switch_work_where_both_fit(tmp_path):
    model = parse(SWITCHED.format(kind="bool", on=1, otherwise="Neg(x)"))
    built = Built(model, tmp_path, input=SHAPES)
    assert built(**switched_inputs(True))[0].tolist() == [[3, 4, 5, 1, 2]]
    assert built(**switched_inputs(False))[0].tolist() == [[-1, -2]]


def test_a_branch_that_does_not_fit_is_refused_when_it_is_taken(tmp_path):
    built = Built(
        parse(SWITCHED.format(kind="int64", on=16000, otherwise="Add(x, cache)")), tmp_path, input=SHAPES
    )
    assert built(**switched_inputs(16000))[0].tolist() == [[3, 4, 5, 1, 2]]
    with pytest.raises(CallError, match="compiled only for flag=16000"):
        built(**switched_inputs(8000))


def test_branches_of_one_shape_share_an_entry(tmp_path):
    model = parse(SWITCHED.format(kind="bool", on=1, otherwise="Concat<axis = 1>(x, cache)"))
    assert not load(model, tmp_path, input=SHAPES).plan.cases
