import json
import zipfile

import huggingface_hub.constants
import onnx
import pytest

from tests.models.graphs import assert_same, parse, run
from tests.support.site import copy_store
from tests.support.yaml_aliases import nested_merges
from tvmflow import models
from tvmflow.config.settings import Settings
from tvmflow.errors import InputError, MachineError
from tvmflow.models import onnx_file

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def load(model):
    return models.load(Settings(model=str(model)))


def dense():
    return parse("(float[1,256] x) => (float[1,256] y) { y = MatMul(x, w) }", w=(256, 256))


def save_in_two_files(folder):
    onnx.save(dense(), folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    return folder / "model.onnx"


def assert_is_dense(loaded):
    assert_same(run(loaded.prepared, loaded.samples), run(dense(), loaded.samples))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", LFS, "Git LFS pointer"),
        ("m.onnx", b"", "is empty"),
        ("m.onnx", b"\n<!DOCTYPE html><html>", "a web page"),
        ("m.onnx", dense().SerializeToString()[:999], "cut short"),
        ("m.onnx", b"hello", "other kind of file"),
        ("m.pt", b"\x80\x02}q", "PyTorch"),
        ("m.safetensors", b"\x08\0\0\0\0\0\0\0{}", "no graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_named_for_what_it_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


def test_a_renamed_checkpoint_is_recognised(tmp_path):
    with zipfile.ZipFile(tmp_path / "best.onnx", "w") as archive:
        archive.writestr("best/data.pkl", b"\x80\x02")
    with pytest.raises(InputError, match="PyTorch"):
        load(tmp_path / "best.onnx")


def test_what_is_not_found_gets_a_suggestion(tmp_path):
    onnx.save(dense(), tmp_path / "my model.onnx")
    assert load(tmp_path / "my model.onnx").info.name == "my model"
    for given, message in {
        tmp_path / "my modle.onnx": "Did you mean 'my model.onnx'",
        tmp_path: "is a folder",
        "yolov12n": "Did you mean 'yolov11n'",
        "https://example.invalid/m.onnx": "Download this model",
        "hf://owner/repo": "names no file",
    }.items():
        with pytest.raises(InputError, match=message):
            load(given)


def test_external_data_may_be_a_link_and_is_missed_by_name(tmp_path):
    path, weights = save_in_two_files(tmp_path), tmp_path / "weights.bin"
    blob = weights.rename(tmp_path / "blob")
    with pytest.raises(InputError, match=r"external data file weights\.bin"):
        load(path)
    weights.symlink_to(blob)
    assert_is_dense(load(path))
    for content, message in ((bytes(99), "cut short"), (LFS, "Git LFS pointer")):
        blob.write_bytes(content)
        with pytest.raises(InputError, match=message):
            load(path)


def test_external_data_stays_inside_the_models_folder(tmp_path):
    model = onnx.load(save_in_two_files(tmp_path), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside its own folder"):
        load(tmp_path / "inner/m.onnx")


def test_large_models_are_saved_with_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "MAX_INLINE_BYTES", 1000)
    loaded = load(save_in_two_files(tmp_path))
    for _ in range(2):
        files = loaded.save(tmp_path / "run")
    assert (tmp_path / "run/prepared.onnx.data").stat().st_size == 4 * 256 * 256
    assert_same(run(onnx.load(files.prepared), loaded.samples), run(dense(), loaded.samples))


def test_saved_files_are_found_again_unless_they_are_lost_or_too_new(tmp_path):
    files = load("conv_pool").save(tmp_path)
    assert models.saved_files(tmp_path) == files
    files.prepared.unlink()
    with pytest.raises(InputError, match="no complete saved model"):
        models.saved_files(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(InputError, match="newer tvmflow"):
        models.saved_files(tmp_path)


def test_a_python_file_is_read_but_not_run(tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text("raise SystemExit\ndef matmul(): ...\n")
    loaded = load(f"{path}:matmul")
    assert (loaded.info.name, loaded.info.weights) == ("kernels", "none")
    files = loaded.save(tmp_path / "run")
    assert (files.source, files.function) == (path, "matmul")
    for given, message in {f"{path}:matmull": "Did you mean 'matmul'", path: "kernels.py:matmul"}.items():
        with pytest.raises(InputError, match=message):
            load(given)

    path.write_text("def matmul(:")
    with pytest.raises(InputError, match="isn't valid Python"):
        load(f"{path}:matmul")
    assert "SystemExit" in models.saved_files(tmp_path / "run").source.read_text()


def test_the_hub_gives_a_model_with_its_external_data(tmp_path, monkeypatch):
    """The real client, offline, on a cache that this test fills."""
    repository, commit = tmp_path / "models--owner--encoder", "a" * 40
    (repository / f"snapshots/{commit}/onnx").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    save_in_two_files(repository / f"snapshots/{commit}/onnx")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    loaded = load("hf://owner/encoder/onnx/model.onnx")
    assert (loaded.info.name, loaded.info.weights) == ("encoder", "trained")
    assert_is_dense(loaded)
    with pytest.raises(MachineError, match="Check the network"):
        load("hf://owner/encoder/other.onnx")


def test_an_mlflow_model_is_linked_to_its_training_run(tmp_path, store_template, monkeypatch):
    import mlflow

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", copy_store(store_template, tmp_path))
    experiment = mlflow.create_experiment("training", str(tmp_path / "artifacts"))
    with mlflow.start_run(experiment_id=experiment) as training:
        mlflow.onnx.log_model(dense(), name="net", registered_model_name="ranker", pip_requirements=[])

    run_id = training.info.run_id
    for address, name in {"models:/ranker/1": "ranker-tvm", f"runs:/{run_id}/net": "net-tvm"}.items():
        loaded = load(address)
        assert (loaded.info.name, loaded.info.source, loaded.info.training_run_id) == (name, address, run_id)
        assert_is_dense(loaded)
    for address in (
        "models:/ranker/2",
        "models:/ranker@best",
        "models:/a/b/c",
        f"runs:/{run_id}/x",
        "runs:/1/x",
    ):
        with pytest.raises(InputError, match="has no model at"):
            load(address)

    (description,) = (tmp_path / "artifacts").rglob("MLmodel")
    for text, message in {
        f"{description.read_text()}\nmetadata: {{<<: {nested_merges(5)}}}": "limit of 100,000 characters",
        "flavors: [onnx]": "is damaged",
    }.items():
        description.write_text(text)
        with pytest.raises(InputError, match=f"The MLmodel file of models:/ranker/1.*{message}"):
            load("models:/ranker/1")
