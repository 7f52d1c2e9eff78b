"""Each test writes a run's `schedules/<task>.py`, runs it, and applies its functions with real TVM."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import tvm_ffi
from tvm import s_tir, te

from tests.external.log_import import samples
from tests.support import workers
from tests.support.synthetic_run import SyntheticRun
from tests.support.tracked import history_of
from tvmflow.compiler.dispatch import handle
from tvmflow.compiler.workload import decode, encode, replay, trace_json
from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.jobs import SplitWorkload
from tvmflow.domain.plan import GraphPlan
from tvmflow.domain.task import Task, Variant
from tvmflow.external import log_import
from tvmflow.external.log_import.pairing import pair_tasks
from tvmflow.external.log_import.past_journal import entries_of
from tvmflow.journal import events
from tvmflow.journal.file import read_state
from tvmflow.report.history import History
from tvmflow.tracking.artifacts import write_sources

RELEASED = Path(__file__).parents[1] / "released/6a8e6ac/journal.jsonl"


def state_of(variant, candidates, folder, target="native", listed=True):
    task = Task(key="task", variants=(variant,))
    story = [events.TasksExtracted(graph=GraphPlan(), tasks=(task,))]
    for workload, candidate in zip(variant.workloads, candidates, strict=True):
        built = workers.build(workload, candidate, folder, target, trace_only=True)
        story.append(
            events.TrialPassed(
                task=task.key,
                variant=variant.name,
                workload=workload.hash,
                candidate=candidate.model_copy(update={"trace": built.trace}),
                seconds=1e-3,
                wins=True,
                listing=built.listing if listed else None,
            )
        )
    return history_of(story).state


def state_of_kernel(workload, candidate, folder, **options):
    return state_of(Variant(name="stock", workloads=(workload,)), [candidate], folder, **options)


def written(state, folder):
    write_sources(state, folder)
    (file,) = (folder / "schedules").iterdir()
    return file


def assert_applies(state, folder):
    """Each function must give the very code that the run kept. Return the file's names."""
    names = runpy.run_path(str(written(state, folder)))
    (task,) = state.tasks.values()
    workloads = task.task.variant(task.variant).workloads
    assert list(names["SCHEDULES"]) == [workload.hash for workload in workloads]
    for workload, best in zip(workloads, task.chosen, strict=True):
        schedule = s_tir.Schedule(decode(workload))
        names["SCHEDULES"][workload.hash](schedule)
        assert schedule.trace.insts
        assert tvm_ffi.structural_equal(
            schedule.mod, replay(decode(workload), best.trial.candidate.trace).mod
        )
    return names


def constructed(variant):
    return [Candidate(origin=Origin.CONSTRUCTED, decisions=workload.start) for workload in variant.workloads]


@pytest.mark.parametrize("listed", [True, False])
def test_a_constructed_schedule(tmp_path, listed):
    files = workers.onnx_files(tmp_path, workers.TWO_CONVOLUTIONS)
    variant = workers.extract(files, graph=GraphPlan()).tasks[0].variants[0]
    names = assert_applies(state_of(variant, constructed(variant), tmp_path, listed=listed), tmp_path)
    assert list(names["SCHEDULES"].values()) == [names["apply_trace"]]


@pytest.mark.parametrize("target", ["native", workers.ORIN])
def test_a_schedule_of_metaschedules(tmp_path, target):
    workload = workers.matmul(64)
    candidate = workers.propose(workload, target).candidates[0]
    assert_applies(state_of_kernel(workload, candidate, tmp_path, target=target), tmp_path)


def test_a_task_of_several_kernels_has_a_function_for_each(tmp_path):
    (task,) = workers.extract(workers.onnx_files(tmp_path, workers.RESHAPE_AND_SPLIT)).tasks
    variant = handle(SplitWorkload(variant=task.variants[0], environment=workers.environment_of()))
    assert len(variant.workloads) > 1
    candidates = [workers.FALLBACK] * len(variant.workloads)
    names = assert_applies(state_of(variant, candidates, tmp_path), tmp_path)
    assert names["apply_trace_0"] is not names["apply_trace_1"]


def test_a_schedule_whose_listing_uses_tvmscript(tmp_path):
    workload = workers.matmul()
    schedule = s_tir.Schedule(decode(workload))
    schedule.transform_layout("product", ("write", 0), lambda i, j: (i // 5, j, i % 5), pad_value=0.0)
    assert "T.float32" in str(schedule.trace)
    candidate = Candidate(origin=Origin.GIVEN, trace=trace_json(schedule))
    assert_applies(state_of_kernel(workload, candidate, tmp_path), tmp_path)


def test_a_journal_of_the_first_release(tmp_path):
    assert_applies(read_state(RELEASED), tmp_path)


def test_autotvm_knobs_stay_comments(tmp_path):
    (tmp_path / "autotvm.log").write_text(samples.AUTOTVM)
    (work,) = log_import.read(tmp_path / "autotvm.log")
    start = next(iter(SyntheticRun().story("run")))
    state = History.of(entries_of(start, work, pair_tasks(work)[0], ())).state
    lines = written(state, tmp_path).read_text().splitlines()
    assert any("tile_ow" in line for line in lines) and all(line.startswith("#") for line in lines)


@pytest.mark.scenario
def test_a_schedule_for_tensor_cores_applies_in_a_new_process(tmp_path):
    a, b = (te.placeholder((64, 64), "float16", name) for name in "ab")
    k = te.reduce_axis((0, 64), "k")
    product = te.compute((64, 64), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="product")
    workload = encode(te.create_prim_func([a, b, product]))
    candidates = workers.propose(workload, workers.ORIN, count=8).candidates
    candidate = next(each for each in candidates if "Tensorize" in each.trace)
    state = state_of_kernel(workload, candidate, tmp_path, target=workers.ORIN)
    assert_applies(state, tmp_path)
    script = (
        "import runpy, sys; from tvm import s_tir; "
        "module = s_tir.meta_schedule.database.Workload.from_json(sys.argv[2:]).mod; "
        "runpy.run_path(sys.argv[1])['apply_trace'](s_tir.Schedule(module))"
    )
    file = written(state, tmp_path)
    subprocess.run([sys.executable, "-c", script, file, workload.hash, workload.module], check=True)
