"""The failures in projects/, at a small size, through the command line."""

import json
import os

import pytest

from tests.support import workers
from tests.support.cuda import needs_nvcc
from tests.support.site import ROOT, Site
from tvmflow.compiler.workload import decode, replay
from tvmflow.config.project import read_options
from tvmflow.journal.file import read_state
from tvmflow.journal.records import best_records

PROJECTS = ROOT / "projects"


@pytest.fixture
def site(tmp_path, store_template):
    return Site(tmp_path, store_template)


def kept_source(site, target):
    """Return the GPU code of the schedule that the only run kept for its only task."""
    state = read_state(*site.journals())
    (record,) = best_records(state)
    (workload,) = state.tasks[record.task].task.variant(record.variant).workloads
    assert state.library.kernels == state.library.kernels_with_record == 1
    return workers.device_source(replay(decode(workload), record.trace).mod, target)


@pytest.mark.parametrize(
    "folder", sorted(path for path in PROJECTS.iterdir() if path.is_dir()), ids=os.path.basename
)
def test_a_project_has_valid_options_and_says_how_to_run_it(folder):
    assert "model" in read_options(folder / "project.yaml")
    assert f"projects/{folder.name}" in (folder / "README.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def cured(tmp_path_factory, store_template):
    """A GPU task that has no valid candidate: its site, its command and the summary."""
    site = Site(tmp_path_factory.mktemp("cured"), store_template)
    model = workers.onnx_files(site.folder, workers.RESHAPE_AND_SPLIT).source
    command = ("tune", model, "--target", workers.ORIN, "--space", "stock", "--measure", "none")
    return site, command, site.summary(*command)


@pytest.mark.scenario
def test_a_task_without_a_valid_gpu_candidate_is_cured_by_other_rules(cured):
    site, command, summary = cured
    (failure,) = summary["failures"]
    assert (failure["kind"], failure["outcome"]) == ("no_valid_candidate", "resolved")
    assert "used before its definition" in failure["cause"]
    assert (summary["verified"], summary["latency_ms"], summary["tasks"]["fallback"]) == (False, None, 0)

    refused = site.run(*command, "--no-resolve", "--json")
    assert (refused.returncode, json.loads(refused.stdout)["tasks"]["unresolved"]) == (1, 1)


@pytest.mark.scenario
@needs_nvcc
def test_the_cured_gpu_task_is_compiled(cured):
    site, _, summary = cured
    assert read_state(site.home / "runs" / summary["run_id"] / "journal.jsonl").library.cuda_compiler


@pytest.mark.scenario
def test_a_faulty_gpu_schedule_is_replaced_by_one_launch_over_threads(site):
    (failure,) = site.summary("tune", PROJECTS / "conv_pool_schedule", "--target", "opencl")["failures"]
    assert failure["outcome"] == "resolved" and "Step 8 of the schedule, `sch.bind(" in failure["cause"]
    source = kept_source(site, "opencl")
    assert "get_local_id(0)" in source and "main_kernel_1" not in source


@pytest.mark.scenario
def test_a_kernel_is_tuned_and_verified_while_no_scratch_file_can_be_deleted(site):
    locked = {"PYTHONPATH": os.pathsep.join([str(PROJECTS / "matmul_locked_files/locked"), str(ROOT)])}
    kernel = f"{PROJECTS}/conv_pool_schedule/conv_pool.py:kernel"
    summary = site.summary("tune", kernel, "--trials", 3, variables=locked)
    assert summary["verified"] and not summary["failures"]
    assert summary["trials"]["valid"] == summary["trials"]["total"] > 0
    assert list(site.home.glob("runs/*/scratch/**/*.so"))
