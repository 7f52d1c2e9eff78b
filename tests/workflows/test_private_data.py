"""The arrays of `--data` stay with their owner."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import tvmflow
from tests.models.graphs import load, parse
from tests.support.first_build import this_machine
from tests.support.tracked import own_store
from tests.tuner import harness
from tvmflow.compiler.dispatch import handle
from tvmflow.journal.folder import RunFolder
from tvmflow.registry.download import locate
from tvmflow.workflows.export import export
from tvmflow.workflows.rebuild import rebuild
from tvmflow.workflows.verify import verify

SALARIES = np.float32([[731537, 731541, 731549, 731557]])
IDS = np.int64([[731537, 731541, 731538]])
PLAIN = parse("(float[1,4] x) => (float[1,4] y) { y = Abs(x) }")
PICKY = parse(
    "(int64[1,3] x) => (float[1,3] y) { i = Sub(x, first)  y = Gather(table, i) }",
    table=(9,),
    first=np.int64(731535),
)
"""Generated ids lie outside its table."""


def holds(folder, array):
    """Say whether any file holds the array's first value, as bytes or as digits."""
    marks = (array.ravel()[:1].tobytes(), b"731537")
    contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    for archive in [zipfile.ZipFile(io.BytesIO(each)) for each in contents if each.startswith(b"PK\3\4")]:
        contents += map(archive.read, archive.namelist())
    return any(mark in content for mark in marks for content in contents if b"plotly" not in content)


@pytest.fixture
def store(store_template, tmp_path):
    (tmp_path / "store").mkdir()
    with own_store(store_template, tmp_path / "store"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("TVMFLOW_HOME", str(tmp_path / "home"))
        yield tmp_path / "store"


def tune(folder, model, array, **options):
    onnx.save(model, folder / "net.onnx")
    np.savez(folder / "data.npz", x=array)
    return tvmflow.tune(folder / "net.onnx", data=folder / "data.npz", trials=0, threads=1, **options)


@pytest.mark.scenario
def test_they_reach_the_store_only_when_asked(store, tmp_path):
    assert tune(tmp_path, PLAIN, SALARIES).verified
    export(tune(tmp_path, PLAIN, SALARIES, measure="none").model_uri, store / "shipped")
    assert verify("net").verified
    assert not holds(store, SALARIES)
    assert np.load(Path(locate("net").location, "source/samples.npz"))["x"].shape == (1, 4)

    kept = tune(tmp_path, PLAIN, SALARIES, store_data=True).model_uri
    folder = Path(locate(kept).location)
    assert json.loads((folder / "input_example.json").read_text()) == {"x": SALARIES.tolist()}
    assert holds(folder / "source", SALARIES)

    # The first release stored them without saying so, and a rebuild doesn't hand them on.
    provenance = json.loads((folder / "provenance.json").read_text())
    del provenance["samples"]
    (folder / "provenance.json").write_text(json.dumps(provenance))
    assert not holds(Path(locate(rebuild(kept, threads=1).model_uri).location), SALARIES)


@pytest.mark.scenario
def test_where_generated_samples_cannot_drive_the_model_they_are_asked_for(store, tmp_path):
    assert tune(tmp_path, PICKY, IDS).verified
    for command in (verify, rebuild):
        with pytest.raises(tvmflow.InputError, match="Pass them with --data"):
            command("net")
    assert verify("net", data=str(tmp_path / "data.npz")).verified
    assert rebuild("net", data=tmp_path / "data.npz", threads=1).verified
    assert not holds(store, IDS)


def journal_of(folder, model, array, reference):
    """Tune a model whose check is made against another."""
    np.savez(folder / "data.npz", x=array)
    files = load(model, folder, data=str(folder / "data.npz")).save(folder / "model")
    onnx.save(reference, files.source)
    try:
        state = harness.tune(
            folder / "run", harness.Immediate(handle), files, this_machine(), trials=0, resolve=False
        )
        said = state.graph_attempts[0].failure.cause
    except tvmflow.InputError as error:
        said = str(error)
    return said, said + RunFolder(folder / "run").journal.read_text()


def test_a_failures_evidence_holds_none_of_their_values(tmp_path):
    wrong = parse("(float[1,4] x) => (float[1,4] y) { y = Neg(x) }")
    cause, everything = journal_of(tmp_path, PLAIN, SALARIES, wrong)
    assert "disagrees with ONNX Runtime" in cause and "--store-data" in cause
    assert "731537" not in everything and "1463114" not in everything


def test_an_error_of_the_reference_quotes_none_of_them(tmp_path):
    strict = parse("(int64[1,3] x) => (float[1,3] y) { y = Gather(table, x) }", table=(9,))
    cause, everything = journal_of(tmp_path, PICKY, IDS, strict)
    assert "out of data bounds" in cause
    assert "731537" not in everything


def test_a_refusal_of_the_samples_quotes_none_of_them(tmp_path):
    np.savez(tmp_path / "data.npz", x=IDS)
    model = parse("(int64[1,3] x) => (float[1,3] y) { y = Gather(table, x) }", table=(9,))
    with pytest.raises(tvmflow.InputError, match="out of range") as raised:
        load(model, tmp_path, data=str(tmp_path / "data.npz"))
    assert "7315" not in str(raised.value).replace(str(tmp_path), "")
