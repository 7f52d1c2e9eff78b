import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tvmflow.runtime.agreement import compare


def detections(classes):
    rng = np.random.default_rng(0)
    boxes = rng.uniform(0, 640, (1, 4, 2100))
    scores = 1 / (1 + np.exp(-rng.normal(-5, 1, (1, classes, 2100))))
    return np.concatenate([boxes, scores], axis=1).astype("float32")


def rounded(values, scale, share=1e-4):
    noise = np.random.default_rng(1).uniform(-share, share, values.shape)
    return (values + noise * scale).astype(values.dtype)


@pytest.mark.parametrize("classes", [1, 80])
@pytest.mark.parametrize("transposed", [False, True])
def test_small_scores_are_checked_beside_large_boxes(classes, transposed):
    expected = detections(classes)
    right = rounded(expected, expected.mean(axis=2, keepdims=True))
    wrong = expected.copy()
    wrong[0, -1, 7] += 0.001
    if transposed:
        expected, right, wrong = (array.transpose(0, 2, 1) for array in (expected, right, wrong))
    assert compare("y", right, expected).agrees
    check = compare("y", wrong, expected)
    assert not check.agrees
    assert check.problem.startswith("1 of ")
    assert check.error == pytest.approx(0.001, rel=0.01)


@given(
    shape=st.lists(st.integers(1, 12), min_size=1, max_size=4).filter(lambda shape: np.prod(shape) > 8),
    exponent=st.integers(-12, 12),
    seed=st.integers(0, 99),
)
def test_rounding_passes_and_one_wrong_value_fails_at_any_scale(shape, exponent, seed):
    rng = np.random.default_rng(seed)
    scale = 10.0**exponent
    expected = (rng.normal(size=shape) * scale).astype("float32")
    assert compare("y", rounded(expected, scale), expected).agrees
    wrong = expected.copy()
    wrong.flat[rng.integers(wrong.size)] += 0.02 * scale
    assert not compare("y", wrong, expected).agrees


def test_a_channel_that_relu_nearly_silenced_keeps_the_scale_of_its_sums():
    sums = np.random.default_rng(0).normal(size=(1, 16, 20, 20)).astype("float32")
    sums[0, 3] -= sums[0, 3].max() - 1e-3
    assert compare("y", np.maximum(rounded(sums, 1.0), 0), np.maximum(sums, 0)).agrees


def test_a_mask_value_hides_no_fault():
    expected = np.random.default_rng(0).normal(size=(32, 32)).astype("float32")
    expected[np.triu_indices(32, 1)] = np.finfo("float32").min
    wrong = expected.copy()
    wrong[20, 10] += 0.1
    assert not compare("y", wrong, expected).agrees


def test_tolerance_follows_the_type():
    expected = np.linspace(-9, -1, 64)
    actual = expected + 0.0078
    assert compare("y", actual.astype("float16"), expected.astype("float16")).agrees
    assert not compare("y", actual.astype("float32"), expected.astype("float32")).agrees
    assert compare("y", actual.astype("float32"), expected.astype("float32"), precision="float16").agrees
    assert not compare("y", expected + 1e-4, expected).agrees


@pytest.mark.parametrize(
    ("actual", "expected", "agrees"),
    [
        ([np.nan, np.inf, 1.0000001], [np.nan, np.inf, 1.0], True),
        ([np.nan, np.inf, 1.1], [np.nan, np.inf, 1.0], False),
        ([np.nan, 1.0], [0.0, 1.0], False),
        ([0.0, 1.0], [np.nan, 1.0], False),
        ([-np.inf], [np.inf], False),
        ([np.nan], [np.nan], True),
        ([0.0, 1e-12], [0.0, 0.0], True),
        ([0.0, 1e-3], [0.0, 0.0], False),
        (2.0000001, 2.0, True),
        (2.1, 2.0, False),
        (3, 4, False),
        ([2**62 + 1], [2**62], False),
        ([True, False], [True, False], True),
        ([True, True], [True, False], False),
        (np.zeros((0, 3)), np.zeros((0, 3)), True),
        (np.zeros((0, 3)), np.zeros((0, 2)), False),
        (np.ones(2, "int32"), np.ones(2, "int64"), False),
    ],
)
def test_special_values(actual, expected, agrees):
    check = compare("y", actual, expected)
    assert check.agrees is agrees
    assert (check.problem is None) is agrees
