"""A version of a Python source is what its function returned, whatever the function returns today."""

from pathlib import Path

import numpy as np
import pytest

import tvmflow
from tests.support.tracked import own_store
from tvmflow.registry import model_versions
from tvmflow.registry.download import locate
from tvmflow.workflows.rebuild import rebuild
from tvmflow.workflows.verify import verify

pytestmark = pytest.mark.scenario

SOURCE = """
import numpy as np
from tvm import relax
from helper import FACTOR

def model():
    x, w = (relax.Var(name, relax.TensorType((2, 4), "float32")) for name in "xw")
    builder = relax.BlockBuilder()
    with builder.function("main", [x, w]):
        builder.emit_func_output(builder.emit(x * w))
    unseeded = np.random.default_rng().random((2, 4), "float32")
    weights = unseeded if FACTOR is None else np.full((2, 4), FACTOR, "float32")
    return builder.get(), [weights]
"""
ONES = np.ones((2, 4), "float32")


@pytest.fixture
def client(store_template, tmp_path):
    (tmp_path / "net.py").write_text(SOURCE)
    with own_store(store_template, tmp_path) as client:
        yield client


def set_factor(factor):
    Path("helper.py").write_text(f"FACTOR = {factor}")


def result_of(summary):
    assert summary.verified
    return tvmflow.load_model(summary.model_uri)(ONES)["output0"]


def test_verify_and_rebuild_use_the_stored_module(client):
    set_factor(None)
    first = result_of(tvmflow.tune("net.py:model", trials=0, threads=1))
    set_factor(5.0)
    assert verify("net").verified
    Path("net.py").unlink()
    np.testing.assert_array_equal(result_of(rebuild("net", threads=1)), first)
    assert (
        len({version.tags["tvmflow.model_sha256"] for version in model_versions.versions(client, "net")}) == 1
    )


def test_a_version_without_its_module_is_left_alone_once_its_source_gives_another(client):
    set_factor(2.0)
    tvmflow.tune("net.py:model", trials=0, threads=1)
    Path(locate("net").location, "source/returned.json").unlink()  # As the first release stored it.
    before = model_versions.versions(client, "net")
    set_factor(5.25)
    for command in (verify, rebuild):
        with pytest.raises(tvmflow.InputError, match="now gives another module or other weights"):
            command("net")
    assert (model_versions.versions(client, "net"), len(client.search_runs(["0"]))) == (before, 1)
    set_factor(2.0)
    np.testing.assert_array_equal(result_of(rebuild("net", threads=1)), 2 * ONES)
