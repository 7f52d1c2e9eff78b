import shutil

import nbclient
import nbformat
import pytest

from tests.support.site import ROOT
from tests.support.tracked import own_store


@pytest.mark.scenario
def test_the_tour_runs_and_shows_what_it_says(store_template, tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "projects/notebook_tour", tmp_path / "tour")
    notebook = nbformat.read(folder / "tour.ipynb", as_version=4)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    with own_store(store_template, tmp_path) as client:
        nbclient.execute(notebook, cwd=folder, timeout=900)
        (searched,) = client.search_runs(["0"], "tags.search = 'yes'")
    tuning, plots, comparison, assembly, history = (
        cell.outputs for cell in notebook.cells if "outputs" in cell
    )
    progress = [each.data["text/plain"] for each in tuning if each.output_type == "display_data"]
    assert len(progress) == 2 and searched.info.run_id in progress[1] and "Verified against" in progress[1]
    assert "<th" in tuning[-1].data["text/html"] and searched.info.run_name == "searched"
    assert sum("application/vnd.plotly.v1+json" in each.data for each in plots) == 2
    assert "Slowest tasks" in plots[-1].data["text/html"] and "verdict_B" in comparison[-1].data["text/plain"]
    assert len(assembly[0].text.splitlines()) == 12
    assert all(name in history[0].data["text/html"] for name in ("constructed", "searched"))
