"""Cross-compiled code on an emulated board. Its values count, and its times mean nothing."""

import platform
import subprocess

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.arm import board
from tests.compiler.lowering.tiled.test_words import Case
from tests.support.rpc import running_tracker
from tests.support.site import Site
from tvmflow.journal.file import read_state
from tvmflow.workflows.doctor import doctor

pytestmark = [
    pytest.mark.scenario,
    pytest.mark.skipif(not board.is_available(), reason="needs what .ci/run installs for aarch64"),
]

NET = """
<ir_version: 8, opset_import: ["": 18]>
net (float[1,8,12,12] image) => (float[1,10] scores, float[1,3] top, int64[1,3] best)
<int64[1] k = {3}> {
    wide = Conv<pads = [1, 1, 1, 1]>(image, w)
    gate = Sigmoid(wide)
    gated = Mul(wide, gate)
    deep = Conv<group = 20, strides = [2, 2]>(gated, d)
    flat = Flatten(deep)
    logits = MatMul(flat, m)
    scores = Softmax(logits)
    top, best = TopK(logits, k)
}"""


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    with running_tracker(tmp_path_factory.mktemp("rpc")) as tracker:
        tracker.add_servers(program=[board.__file__])
        yield tracker


@pytest.fixture(scope="module")
def site(tmp_path_factory, store_template):
    site = Site(tmp_path_factory.mktemp("site"), store_template)
    model, random = onnx.parser.parse_model(NET), np.random.default_rng(0)
    for name, shape in {"w": (20, 8, 3, 3), "d": (20, 1, 3, 3), "m": (500, 10)}.items():
        weight = random.standard_normal(shape, dtype="float32") / 4
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, site.folder / "net.onnx")
    return site


@pytest.fixture(scope="module")
def summary(site, tracker):
    options = ("--target", board.CPU, "--measure", tracker.address, "--layout", "channels_last")
    return site.summary("tune", "net.onnx", *options, "--trials", 2)


def listing_of(site, summary):
    folder = site.folder / summary["run_id"]
    assert site.run("export", summary["model_uri"], folder).returncode == 0
    command = ["aarch64-linux-gnu-objdump", "-d", *folder.glob("*.so")]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_model_is_tuned_for_arm_and_verified_there(site, summary):
    assert summary["verified"] and summary["model_uri"] == "models:/net/1"
    assert summary["tasks"]["ok"] == summary["tasks"]["total"]
    assert summary["trials"]["failed"] == 0
    state = read_state(site.journals()[0])
    assert (state.start.environment.architecture, state.verification.reference) == ("aarch64", "onnxruntime")
    assert all(output.depends_on_input for output in state.verification.outputs)


def test_its_tiles_are_neon_multiply_adds(site, summary):
    assert sum("fmla\tv" in line and ".4s" in line for line in listing_of(site, summary).splitlines()) >= 16


def test_a_stored_model_is_verified_on_the_board(site, tracker, summary):
    result = site.summary("verify", summary["model_uri"], "--measure", tracker.address)
    assert result["verified"] and result["device"].endswith("over RPC)")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this machine's code would run there")
def test_this_machines_target_is_refused_with_the_fix(tracker):
    with pytest.raises(ValueError, match=r"(?s)can't load code for x86_64.*--target"):
        doctor(measure=tracker.address)


def test_arms_dot_product_gives_exact_sums(site, tracker):
    folder = site.folder / "bytes"
    folder.mkdir()
    Case(2, "int8").prepared(folder)
    options = ("--target", board.CPU, "--measure", tracker.address, "--trials", 0, "--name", folder.name)
    summary = site.summary("tune", folder / "net.onnx", *options)
    assert summary["verified"] and not summary["failures"]
    assert "sdot\tv" in listing_of(site, summary)


def test_a_standalone_export_passes_its_check_there_and_marks_the_version(site, summary):
    uri, folder = summary["model_uri"], site.folder / "shipped"
    assert (
        site.run("export", uri, folder, "--standalone", "--runtime", board.WHEELS / "wheels").returncode == 0
    )

    def check(cpu):
        variables = [f"CC={board.COMPILER}", f"RUN={board.EMULATOR} -cpu {cpu} -L {board.SYSTEM}"]
        return subprocess.run(["make", "check", *variables], cwd=folder, capture_output=True, text=True)

    assert "this CPU lacks dotprod, fullfp16" in check("cortex-a53").stderr
    assert check(board.CPU).returncode == 0
    assert site.summary("verify", uri, "--result", folder / "result.json")["verified"]
    assert site.client.get_model_version("net", 1).tags["tvmflow.checked_by"] == "make check"
