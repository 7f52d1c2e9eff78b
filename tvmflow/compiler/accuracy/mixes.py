"""Which tasks to lower. ONNX Runtime computes each mix, so that none has to be compiled to be judged."""

import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tvmflow.compiler.accuracy.error import Scorer, simulator
from tvmflow.domain.precision import Choices, Lower, Mix
from tvmflow.domain.precision_jobs import Option, Tried, TryMixes

SECONDS_FOR_HARMS, SECONDS_FOR_A_MIX = 20, 4
MOST_SAMPLES_FOR_HARMS, FEWEST_SAMPLES_FOR_A_MIX = 8, 4
MOST_EXTRAS = 4
"""So many single tasks are tried on top of the best mix that the bisection found."""


class Step(NamedTuple):
    task: str
    precision: Lower
    damage: float
    """What it adds to the square of the error, since the tasks' errors are nearly independent."""


def try_mixes(job: TryMixes) -> Tried:
    scorer, run = Scorer(job), simulator(job.switchable, job.environment.threads)

    def error(tasks: Choices, count: int, by_norm: bool = False) -> float:
        switches = [np.array(tasks.get(task) == precision) for task, precision in job.gains]
        return scorer.error(lambda inputs: run([*inputs.values(), *switches]), count, by_norm=by_norm)

    error({}, 1, by_norm=True)
    start = time.perf_counter()
    error({}, 1, by_norm=True)
    seconds = time.perf_counter() - start
    few = max(1, min(MOST_SAMPLES_FOR_HARMS, int(SECONDS_FOR_HARMS / seconds / max(1, len(job.gains)))))
    # A measure such as lost accuracy needs many samples to move at all, so the norm ranks the tasks.
    harms = {task: dict(known) for task, known in job.harms.items()}
    for task, precision in job.gains:
        if precision not in harms.setdefault(task, {}):
            harms[task][precision] = error({task: precision}, few, by_norm=True)
    many = len(scorer) if job.measure else max(FEWEST_SAMPLES_FOR_A_MIX, int(SECONDS_FOR_A_MIX / seconds))
    steps = ranked_steps(job.gains, harms)
    return Tried(harms, tuple(search(steps, lambda tasks: error(tasks, many), job.target)))


def ranked_steps(gains: Mapping[Option, float], harms: Mapping[str, Mapping[Lower, float]]) -> list[Step]:
    """The most gain for its damage comes first. A task's later steps lower it further."""
    ranked: list[tuple[float, Step]] = []
    for task in dict.fromkeys(task for task, _ in gains):
        gained, harmed, worth = 0.0, 0.0, math.inf
        for harm, precision in sorted((harms[task][each], each) for own, each in gains if own == task):
            if (gain := gains[task, precision]) > gained:
                damage = harm**2 - harmed**2
                worth = min(worth, (gain - gained) / damage if damage else math.inf)
                ranked.append((worth, Step(task, precision, damage)))
                gained, harmed = gain, harm
    return [step for _, step in sorted(ranked, key=lambda pair: -pair[0])]


def search(steps: Sequence[Step], error_of: Callable[[Choices], float], target: float) -> list[Mix]:
    """Bisect for the most steps that fit, and then add those of the rest that do least damage."""
    tried: list[Mix] = []

    def fits(taken: Sequence[Step]) -> bool:
        tasks = {step.task: step.precision for step in taken}
        tried.append(Mix(tasks=tasks, error=error_of(tasks)))
        return tried[-1].error <= target

    fitting, too_many = 0, len(steps) + 1
    while too_many - fitting > 1:
        middle = (fitting + too_many) // 2
        fitting, too_many = (middle, too_many) if fits(steps[:middle]) else (fitting, middle)
    taken, rest = list(steps[:fitting]), sorted(steps[fitting + 1 :], key=lambda step: step.damage)
    for step in itertools.takewhile(lambda step: fits([*taken, step]), rest[:MOST_EXTRAS]):
        taken.append(step)
    return tried
