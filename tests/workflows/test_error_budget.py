"""Lower precision as a user meets it: chosen within a budget, told, stored, and held to."""

import json

import numpy as np
import onnx
import pytest

import tvmflow
from tests.models.graphs import parse
from tests.support.site import Site
from tests.support.waiting import wait_until

pytestmark = pytest.mark.scenario

NET = """(float[256,384] x) => (float[256,128] y) {
    [tame] a = MatMul(x, u)  r = Relu(a)
    [touchy] b = MatMul(x, v)  c = Mul(b, rate)  s = Sin(c)
    [wide] d = MatMul(r, w)  y = Add(d, s)
}"""
RANDOM = np.random.default_rng(0)
WEIGHTS = {
    name: RANDOM.standard_normal(shape, "float32") / np.float32(shape[0] ** 0.5)
    for name, shape in {"u": (384, 512), "v": (384, 128), "w": (512, 128)}.items()
}
AUTO = ("tune", "net.onnx", "--trials", 0, "--precision", "auto", "--data", "samples")


def exact(x):
    return np.maximum(x @ WEIGHTS["u"], 0) @ WEIGHTS["w"] + np.sin(100 * (x @ WEIGHTS["v"]))


def sample(scale=1):
    return RANDOM.uniform(-scale, scale, (256, 384)).astype("float32")


@pytest.fixture(scope="module")
def site(tmp_path_factory, store_template):
    site = Site(tmp_path_factory.mktemp("site"), store_template)
    onnx.save(parse(NET, rate=np.float32(100), **WEIGHTS), site.folder / "net.onnx")
    for folder, scale in {"samples": 1, "louder": 3}.items():
        (site.folder / folder).mkdir()
        for number in range(16):
            np.savez(site.folder / folder / f"{number}.npz", x=sample(scale))
    site.summary("tune", "net.onnx", "--trials", 0)
    return site


@pytest.fixture(scope="module")
def summary(site):
    return site.summary(*AUTO, "--max-error", "3%")


def test_the_touchy_task_is_named_and_raised_in_a_child_run(site, summary):
    (failure,) = summary["failures"]
    assert (failure["kind"], failure["outcome"]) == ("accuracy", "resolved")
    assert "cost most are matmul-256x384-256x128" in failure["cause"]
    assert summary["verified"] and summary["precision"] == "auto" and 0 < summary["error"] <= 0.03
    run = site.client.get_run(summary["run_id"])
    assert run.data.metrics["error"] == summary["error"]
    (child,) = site.client.search_runs(
        [run.info.experiment_id], f"tags.mlflow.parentRunId = '{summary['run_id']}'"
    )
    assert (
        child.data.params["remedy"] == "raise_precision" and "to model" in child.data.tags["tvmflow.changed"]
    )
    folder = site.client.download_artifacts(summary["run_id"], "")
    table = json.loads((site.folder / folder / "tasks.json").read_text())
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    touchy = [
        row["precision"] for row in rows if "touchy" in row["nodes"] and row["task"].startswith("matmul")
    ]
    assert touchy == ["model"] and {row["precision"] for row in rows} > {"model"}
    assert "Speed against error" in (site.folder / folder / "report.html").read_text()
    assert len(site.client.get_metric_history(summary["run_id"], "estimated_latency_ms")) == 1


def test_new_samples_show_that_error_and_the_exact_version_keeps_its_alias(site, summary, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", site.store)
    x = sample()

    def error(address):
        return np.linalg.norm(tvmflow.load_model(address)(x)["y"] - exact(x)) / np.linalg.norm(exact(x))

    assert error(summary["model_uri"]) == pytest.approx(summary["error"], rel=0.1)
    assert error("net") < 1e-4
    version = site.client.get_model_version("net", summary["model_uri"].rpartition("/")[2])
    assert not version.aliases and "within its budget of 3%" in version.description.replace("\\", "")


def test_verify_and_rebuild_hold_it_to_the_budget(site, summary):
    uri = summary["model_uri"]
    assert site.summary("verify", uri)["error"] == summary["error"]
    louder = site.run("verify", uri, "--data", "louder")
    assert louder.returncode == 1 and "over its budget of 3%" in louder.stdout
    again = site.summary("rebuild", uri)
    assert again["verified"] and again["error"] == summary["error"]
    first, second = (
        row["model_sha256"] for row in site.summary("models") if row["model_uri"] in (uri, again["model_uri"])
    )
    assert first == second
    raised = site.summary("rebuild", uri, "--data", "louder")
    assert raised["failures"][0]["kind"] == "accuracy" and (raised["error"] or 0) <= 0.03


def test_without_the_resolver_nothing_over_the_budget_is_registered(site):
    result = site.run(*AUTO, "--no-resolve", "--measure", "none", "--name", "unresolved", "--json")
    assert result.returncode == 1 and json.loads(result.stdout)["model_uri"] is None


def test_the_users_own_measure_gets_the_labels_and_travels_with_the_version(site):
    (site.folder / "labelled").mkdir()
    np.savez(site.folder / "labelled" / "only.npz", x=sample(), label=np.array(0.25))
    (site.folder / "lost.py").write_text(
        "def lost(outputs, reference, sample):\n    return sample['label']\n"
    )
    options = ("--precision", "bfloat16", "--data", "labelled", "--store-data", "--error", "lost.py:lost")
    summary = site.summary("tune", "net.onnx", "--trials", 0, "--name", "own", *options)
    assert (summary["error"], summary["precision"], summary["failures"]) == (0.25, "bfloat16", [])
    assert any("too few samples" in notice for notice in summary["notices"])
    (site.folder / "lost.py").unlink()
    assert site.summary("verify", summary["model_uri"])["error"] == 0.25


def test_auto_keeps_float32_where_no_instruction_gains(site):
    summary = site.summary(*AUTO, "--target", "cortex-a53", "--measure", "none", "--name", "board")
    assert (summary["precision"], summary["error"]) == ("model", None)
    assert any("has no instruction that gains" in notice for notice in summary["notices"])


def test_a_run_that_was_killed_while_it_timed_a_precision_resumes(site):
    earlier = set(site.journals())

    def trying():
        return [path for path in set(site.journals()) - earlier if b'"is_trial":true' in path.read_bytes()]

    with site.start(*AUTO, "--max-error", "3%", "--name", "killed"):
        (journal,) = wait_until(trying)
    resumed = site.summary("resume", journal.parent.name)
    assert resumed["verified"] and 0 < resumed["error"] <= 0.03


def test_a_task_that_overflows_float16_is_raised_though_there_is_no_budget(site):
    graph = "(float[8,8] x) => (y) { [small] a = MatMul(x, w)  b = Mul(a, big)  [large] y = MatMul(b, v) }"
    onnx.save(parse(graph, w=(8, 16), v=(16, 4), big=np.float32(1e6)), site.folder / "overflow.onnx")
    summary = site.summary("tune", "overflow.onnx", "--trials", 0, "--precision", "float16")
    assert [failure["kind"] for failure in summary["failures"]] == ["accuracy"]
    assert summary["verified"] and 0 < summary["error"] < 0.01
