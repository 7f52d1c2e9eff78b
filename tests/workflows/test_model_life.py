"""A model's life in the registry, with real tuning runs and real timings."""

import subprocess
import sys

import mlflow.onnx
import numpy as np
import onnx
import pytest

import tvmflow
from tests.runtime.libraries import parse
from tests.support.tracked import own_store
from tvmflow.journal.folder import RunFolder
from tvmflow.registry import model_versions, tags
from tvmflow.registry.listing import list_versions
from tvmflow.runtime import host
from tvmflow.workflows.export import export
from tvmflow.workflows.promote import promote
from tvmflow.workflows.rebuild import rebuild
from tvmflow.workflows.verify import verify

pytestmark = pytest.mark.scenario

IMAGE = np.random.default_rng(9).standard_normal((1, 128, 16, 16), dtype="float32")
PORTABLE = {"x86_64": "x86-64-v2", "aarch64": "llvm -mtriple=aarch64-linux-gnu"}
FOREIGN = {"x86_64": PORTABLE["aarch64"], "aarch64": "llvm -mtriple=x86_64-linux-gnu"}


def trained(seed):
    """Return a model, and what it makes of IMAGE."""
    model = parse("net (float[1,128,16,16] image) => (float[1,128,16,16] out) { out = Conv(image, weight) }")
    weight = np.random.default_rng(seed).standard_normal((128, 128, 1, 1), dtype="float32")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    return model, np.einsum("oi,nihw->nohw", weight[:, :, 0, 0], IMAGE)


def tune(model, **options):
    summary = tvmflow.tune(model, name="net", trials=0, threads=1, **options)
    assert (summary.exit_status, summary.verified) == (0, True)
    return summary


def assert_loads(address, version, expected):
    model = tvmflow.load_model(address)
    assert model.address in {f"models:/net/{number}" for number in np.atleast_1d(version)}
    np.testing.assert_allclose(model(IMAGE)["out"], expected, atol=1e-3)


def test_the_name_always_loads_the_right_weights(store_template, tmp_path):
    (first, old), (second, new) = trained(0), trained(1)
    path = tmp_path / "net.onnx"
    onnx.save(first, path)
    with own_store(store_template, tmp_path) as client:
        fast = {"layout": "channels_last"}
        tuned = tune(path, **fast)
        assert_loads("net", 1, old)

        # Without search, TVM's own pipeline is several times slower.
        assert "slower than version 1" in " ".join(tune(path, space="stock").notices)
        assert_loads("net", 1, old)
        promote("models:/net/2")
        assert_loads("net", 2, old)
        assert "faster than version 2" in " ".join(tune(path, **fast).notices)
        assert_loads("net", 3, old)

        with mlflow.start_run() as training:
            mlflow.log_input(mlflow.data.from_numpy(IMAGE, name="photos"), "training")
            mlflow.onnx.log_model(second, name="net", registered_model_name="trained", pip_requirements=[])
        weekly = {"records": tuned.run_id, **fast}
        assert "tvmflow promote models:/net/4" in " ".join(tune("models:/trained/1", **weekly).notices)
        assert_loads("net", 3, old)
        assert tune("models:/trained/1", alias="champion", fail_if_slower="900%", **weekly).tasks.ok == 0
        assert_loads("net", 5, new)

        portable, foreign = rebuild(
            "net", [PORTABLE[host.architecture()], FOREIGN[host.architecture()]], threads=1
        )
        assert (portable.model_uri, portable.verified, foreign.verified) == ("models:/net/6", True, False)
        client.set_model_version_tag("net", "6", tags.STATE, "unverified")
        rebuilt = model_versions.find(client, "net", 6)
        assert (rebuilt.state, rebuilt.tags[tags.REBUILT_FROM]) == ("unverified", "models:/net/5")
        assert rebuilt.tags[tags.TRAINING_RUN] == training.info.run_id
        assert rebuilt.tags[tags.IDENTITY] == model_versions.find(client, "net", 5).tags[tags.IDENTITY]
        assert_loads("net", 5, new)
        checked = verify(portable, data=np.concatenate([IMAGE, -IMAGE, 2 * IMAGE]))
        assert (checked.verified, checked.samples) == (True, 3)
        assert_loads("net", [5, 6], new)
        assert model_versions.find(client, "net", "@champion").number == 5

        origin = export("models:/net/6", tmp_path / "shipped").origin
        assert (origin.version, origin.run_id) == (portable.model_uri, portable.run_id)
        assert (origin.training_run_id, origin.datasets[0].name) == (training.info.run_id, "photos")
        for model in (
            tvmflow.load_model(portable.model_uri),
            tvmflow.load_model(tmp_path / "shipped"),
            mlflow.pyfunc.load_model(portable.model_uri).get_raw_model(),
        ):
            assert str(model.origin) == str(origin)
        assert list_versions("net")[5].datasets == origin.datasets
        assert str(origin) in tvmflow.get_run(portable)._repr_html_()

        # Its home has no copy of the model, and the original is gone.
        assert {file.name for file in RunFolder.of(tuned.run_id).model.iterdir()} == {"model.json"}
        path.unlink()
        assert tvmflow.resume(tuned.run_id, time=0.1).verified
    np.savez(tmp_path / "in.npz", image=IMAGE)
    subprocess.run([sys.executable, "shipped/example.py", "in.npz", "out.npz"], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["out"], new, atol=1e-3)
