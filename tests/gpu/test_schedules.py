"""A quick slice of `benchmarks/gpu_schedules.py`."""

import dataclasses
import re

import pytest

from tests.gpu import harness, subjects
from tests.gpu.harness import needs_harness

pytestmark = [needs_harness, pytest.mark.scenario]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return dict(subjects.of_every_kind(0, tmp_path_factory.mktemp("kinds")))


def assert_sound(named):
    found = zip(named, harness.wrong_values(named.values()), harness.faults(named.values()), strict=True)
    assert [each for each in found if any(each[1:])] == []


def test_every_kind_of_first_schedule_is_right_and_has_no_race(first):
    assert {name.split()[0] for name in first} == {*subjects.KINDS, "sort"}
    assert_sound(first)


def test_searched_schedules_and_those_of_the_stories_are_too(tmp_path):
    assert_sound(dict(subjects.searched(0, tmp_path, count=2)) | dict(subjects.of_stories(tmp_path)))


def with_source(subject, pattern, replacement):
    source, count = re.subn(pattern, replacement, subject.program.source)
    assert count
    return subject._replace(program=dataclasses.replace(subject.program, source=source))


def test_a_removed_barrier_a_stray_access_and_a_wrong_sum_are_caught(first):
    product = next(subject for name, subject in first.items() if name.startswith("product"))
    racing = with_source(product, r"barrier\(.*\);", "")
    short = dataclasses.replace(
        product.program, buffers=[each.ravel()[1:] for each in product.program.buffers]
    )
    race, stray = harness.faults([racing, product._replace(program=short)])
    assert "data race at local memory" in race and "Invalid read" in stray
    assert "values differ" in harness.wrong_values([with_source(product, r"0\.0+e\+00f", "1.0f")])[0]
