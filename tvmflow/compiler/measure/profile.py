"""Each task's time inside the running model, where its caches are as cold as they will really be."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from tvmflow.compiler.measure.libraries import open_model
from tvmflow.compiler.measure.rounds import LEAST_SECONDS, LONG_BURST, Burst, Rounds
from tvmflow.compiler.measure.samples import Arrays, samples_by_entry
from tvmflow.domain.model_jobs import ProfileModel
from tvmflow.domain.outcome import PARTS, Library
from tvmflow.runtime import CompiledModel

SECONDS = 1.5
FEWEST_RUNS, ENOUGH_RUNS = 3, 100

Watched = Callable[[], list[tuple[str, float]]]
"""Calls each entry of a model once, and gives the kernels that ran, in their order, with their seconds."""


def profile_model(job: ProfileModel) -> dict[str, float]:
    """The times include the few microseconds that it takes to watch a kernel."""
    inputs = samples_by_entry(job.compiled.library, job.model.samples)
    return by_task(watched(open_model(job.compiled, job.environment), inputs), job)


def watched(model: CompiledModel, inputs: Sequence[Arrays]) -> Watched:
    marks: list[tuple[str, float]] = []
    model.watch(lambda kernel, _starting: marks.append((kernel, time.perf_counter())))

    def run() -> list[tuple[str, float]]:
        marks.clear()
        for each in inputs:
            model(each)
        pairs = zip(marks[::2], marks[1::2], strict=True)
        return [(kernel, end - start) for (kernel, start), (_, end) in pairs]

    return run


def task_burst(run: Watched, library: Library, model_seconds: float = LONG_BURST) -> Burst:
    """Its parts are the tasks, each with all of its calls. A short model first refills the caches."""

    def burst() -> dict[str, float]:
        if model_seconds < LONG_BURST:
            run()
        totals: dict[str, float] = defaultdict(float)
        for kernel, seconds in run():
            if task := library.tasks.get(kernel):
                totals[task] += max(seconds, LEAST_SECONDS) / len(library.entries)
        return totals

    return burst


def by_task(run: Watched, job: ProfileModel) -> dict[str, float]:
    library, calls = job.compiled.library, {PARTS: 1, **job.calls}
    for kernel, count in Counter(kernel for kernel, _ in run()).most_common():
        calls.setdefault(library.tasks.get(kernel, ""), count / len(library.entries))
    rounds = Rounds({"model": task_burst(run, library)}).play(FEWEST_RUNS, SECONDS, ENOUGH_RUNS)
    return {task: rounds.seconds("model", task) / calls[task] for task in rounds.times.get("model", ())}
