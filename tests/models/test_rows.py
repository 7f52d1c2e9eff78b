"""The rows of `--data` as samples."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.graphs import load, parse
from tests.support.first_build import first_compiled, this_machine
from tvmflow.compiler.dispatch import handle
from tvmflow.domain.model_jobs import CheckModel
from tvmflow.models.rows import Rows

TABLE = np.random.default_rng(0).standard_normal((64, 3), dtype="float32")
ROW_BY_ROW, TOGETHER = "y = Relu(x)", "y = Softmax<axis = 0>(x)"


def loaded(folder, rows, body, data=TABLE, **options):
    np.savez(folder / "data.npz", x=data)
    return load(
        parse(f"(float[{rows},3] x) => (y) {{ {body} }}"), folder, data=str(folder / "data.npz"), **options
    )


@pytest.mark.parametrize(
    ("rows", "body", "options", "taken", "samples"),
    [
        ("batch", ROW_BY_ROW, {}, 1, 64),
        ("N", ROW_BY_ROW, {}, 1, 64),
        (1, ROW_BY_ROW, {}, 1, 64),
        (10, ROW_BY_ROW, {}, 10, 7),
        ("batch", ROW_BY_ROW, {"input": {"x": (16, 3)}}, 16, 4),
        ("batch", ROW_BY_ROW, {"input": {"x": (64, 3)}}, 64, 0),
        ("N", TOGETHER, {}, 64, 0),
        ("time", ROW_BY_ROW, {}, 64, 0),
    ],
)
def test_more_rows_than_the_model_takes_are_samples(tmp_path, rows, body, options, taken, samples):
    model = loaded(tmp_path, rows, body, **options)
    assert (model.info.inputs[0].shape, len(model.sample_set)) == ((taken, 3), samples)
    assert any(f"are {samples} samples" in notice for notice in model.notices) == bool(samples)
    np.testing.assert_array_equal(model.samples["x"], TABLE[:taken])


def test_whole_samples_may_be_stacked(tmp_path):
    model = loaded(tmp_path, 2, ROW_BY_ROW, TABLE.reshape(32, 2, 3))
    np.testing.assert_array_equal(model.sample_set[31]["x"], TABLE[-2:])


@given(st.integers(1, 40), st.integers(1, 9))
def test_the_samples_hold_every_row_with_its_label_and_its_state(rows, taken):
    numbers = np.arange(rows + taken)
    arrays = {"x": numbers[:, None], "state": np.stack([numbers] * 2), "rate": np.ones(1), "label": numbers}
    declared = {"x": (taken, 1), "state": (2, "batch"), "rate": (1,)}
    cut = Rows.of({name: arrays[name].shape for name in declared}, declared, {"state": (2, taken)})
    samples = [cut.sample(arrays, number) for number in range(len(cut))]
    assert set(np.concatenate([each["label"] for each in samples])) == set(numbers)
    for each in samples:
        assert each["x"][:, 0].tolist() == each["state"][1].tolist() == each["label"].tolist()
        assert {name: each[name].shape for name in declared} == cut.sample_shapes


def test_a_fault_that_only_a_late_sample_shows_is_found_and_its_values_stay_private(tmp_path):
    def clipped_at(limit, folder):
        folder.mkdir()
        body = f"top = Constant<value_float = {limit}>()\n y = Min(x, top)"
        return loaded(folder, "batch", body, data).save(folder / "model")

    data = TABLE.copy()
    data[41] = 765.25
    right, wrong = clipped_at(900.0, tmp_path / "right"), clipped_at(700.0, tmp_path / "wrong")
    checks = [
        handle(
            CheckModel(
                compiled=first_compiled(files, files.source.parent / "compiled"),
                model=right,
                environment=this_machine(),
                awkward=False,
                more_samples=right.sample_set,
            )
        )
        for files in (right, wrong)
    ]
    assert [(check.passed, check.samples) for check in checks] == [(True, 64), (False, 42)]
    assert "sample 41" in checks[1].problems[0] and "765" not in checks[1].model_dump_json()
    assert right.shareable.sample_set == ()
