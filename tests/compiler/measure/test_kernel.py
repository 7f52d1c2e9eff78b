import itertools

import pytest
from tvm import te

from tests.support import workers
from tvmflow.compiler.dispatch import handle
from tvmflow.compiler.measure.arguments import argument_sets, sample_arguments
from tvmflow.compiler.measure.kernel import paired_timing, queued
from tvmflow.compiler.workload import encode
from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.jobs import Kernel, Measure, MeasureRoofline

CONSTRUCTED = Candidate(origin=Origin.CONSTRUCTED)


def clock(*milliseconds):
    times = itertools.chain(milliseconds, itertools.repeat(milliseconds[-1]))
    return lambda: next(times) / 1e3


def measure(workload, library, folder):
    reference = workers.build(workload, None, folder).library
    environment = workers.environment_of()
    kernel = Kernel(workload, library)
    return handle(
        Measure(kernel=kernel, reference=reference, best=None, environment=environment, scratch=folder)
    )


def test_a_right_kernel_is_timed_and_wins_an_empty_place(tmp_path):
    workload = workers.matmul()
    measured = measure(workload, workers.build(workload, CONSTRUCTED, tmp_path).library, tmp_path)
    assert measured.wins
    assert measured.seconds > 0


def test_a_wrong_kernel_is_never_timed(tmp_path):
    a, b = te.placeholder((16, 16)), te.placeholder((16, 16))
    impostor = encode(te.create_prim_func([a, b, te.compute((16, 16), lambda i, j: a[i, j] * b[i, j])]))
    measured = measure(workers.matmul(), workers.build(impostor, CONSTRUCTED, tmp_path).library, tmp_path)
    assert (measured.seconds, measured.wins) == (None, False)
    assert "differ" in measured.mismatch


@pytest.mark.parametrize(
    ("candidate", "best", "wins"),
    [
        ((9,), (10,), True),
        ((10,), (10,), False),
        ((9.9,), (10,), False),
        pytest.param((6, 6, 6, 6, 11), (10,), False, id="a lucky screening is not enough"),
        pytest.param((18, 18, 9), (20, 20, 10), True, id="drift that hits both changes nothing"),
    ],
)
def test_only_a_repeated_gain_wins(candidate, best, wins):
    assert paired_timing(clock(*candidate), clock(*best)).wins is wins


def test_a_hopeless_candidate_gets_one_burst():
    times = iter([0.05])
    assert paired_timing(lambda: next(times), clock(10)).seconds == 0.05


def test_integer_arguments_are_valid_indices_or_safe_divisors():
    table, ids = te.placeholder((3, 4)), te.placeholder((64,), "int32")
    gather = encode(te.create_prim_func([table, ids, te.compute((64, 4), lambda i, j: table[ids[i], j])]))
    assert set(sample_arguments(gather)[1]) == {0, 1, 2}
    divide = encode(te.create_prim_func([ids, te.compute((64,), lambda i: 100 // ids[i])]))
    assert sample_arguments(divide)[0].all()


def test_the_roofline_is_measured():
    roofline = handle(MeasureRoofline(environment=workers.environment_of()))
    assert roofline.gflops > 0
    assert roofline.gigabytes_per_second > 0


@pytest.mark.parametrize(("model_bytes", "sets"), [(0, 1), (5 << 10, 5), (1 << 40, 32)])
def test_weights_are_as_cold_as_their_model_makes_them(model_bytes, sets):
    x, w = te.placeholder((256,), name="data"), te.placeholder((256,), name="weights")
    workload = encode(te.create_prim_func([x, w, te.compute((256,), lambda i: x[i] * w[i])]))
    found = argument_sets(workload, sample_arguments(workload), model_bytes, lambda array: array.copy())
    assert [len(set(map(id, column))) for column in zip(*found, strict=True)] == [1, sets, 1]


def test_a_gpus_burst_waits_only_at_its_ends():
    events = []
    burst = queued(lambda: events.append("launch"), lambda: events.append("wait"))
    events.clear()
    assert burst() > 0
    assert events == ["wait", *["launch"] * (len(events) - 2), "wait"]
