import pytest

from tvmflow.domain.precision import Accuracy


@pytest.mark.parametrize(
    ("measure", "error", "samples", "budget", "asks_for"),
    [
        (None, 0.004, 8, 0.01, None),
        (None, 0.004, 7, 0.01, "16"),
        ("distance", 0.0137, 16, 0.02, None),
        ("lost", 0.0, 16, 0.02, "300"),
        ("lost", 1 / 149, 149, 0.02, "300"),
        ("lost", 1 / 150, 150, 0.02, None),
        ("lost", -1 / 50, 50, 0.001, "6,000"),
        ("lost", 0.0, 16, None, None),
    ],
)
def test_a_measure_that_counts_samples_needs_enough_to_show_its_budget(
    measure, error, samples, budget, asks_for
):
    found = Accuracy(error=error, samples=samples, real=True, held_out=True, simulated=False, measure=measure)
    told = f"There are too few samples to trust the error. Pass a folder of at least {asks_for} with --data."
    assert found.doubt(budget) == (told if asks_for else None)
