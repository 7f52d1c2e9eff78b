"""Each task's time inside the running model, where its caches are as cold as they will really be."""

import statistics
import time
from collections import defaultdict

from tvmflow.domain.model_jobs import ProfileModel
from tvmflow.native.measure.model import open_model
from tvmflow.native.measure.samples import samples_for

SECONDS = 1.5
FEWEST_RUNS, MOST_RUNS = 3, 100


def profile_model(job: ProfileModel) -> dict[str, float]:
    """The times include the few microseconds that it takes to watch a kernel."""
    model = open_model(job.compiled, job.environment)
    inputs = samples_for(job.compiled.library.inputs, job.model.samples)
    model(inputs)
    marks: list[tuple[str, float]] = []
    model.watch(lambda kernel, _starting: marks.append((kernel, time.perf_counter())))
    runs: list[list[float]] = []
    deadline = time.perf_counter() + SECONDS
    while len(runs) < FEWEST_RUNS or (len(runs) < MOST_RUNS and time.perf_counter() < deadline):
        marks.clear()
        model(inputs)
        runs.append([end - start for (_, start), (_, end) in zip(marks[::2], marks[1::2], strict=True)])
    calls: dict[str, list[float]] = defaultdict(list)
    for (kernel, _), times in zip(marks[::2], zip(*runs, strict=True), strict=True):
        calls[kernel].append(statistics.median(times))

    totals: dict[str, float] = defaultdict(float)
    counts: dict[str, int] = defaultdict(int)
    for kernel, seconds in calls.items():
        if task := job.compiled.library.tasks.get(kernel):
            totals[task] += sum(seconds)
            counts[task] = max(counts[task], len(seconds))
    return {task: total / job.calls.get(task, counts[task]) for task, total in totals.items()}
