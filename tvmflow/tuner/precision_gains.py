"""What each task gains in a lower precision, as a share of the exact model's time."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from tvmflow.domain.precision import Precision
from tvmflow.domain.speedup import SMALLEST_WIN, Speedup
from tvmflow.domain.task import Task

CLEAR_LOSS = 0.9
FELT_SECONDS = 1e-3
"""A small model that gains nowhere is still converted, since its user wants to see the error."""


def products_by_task(tasks: Iterable[Task], products: Collection[str]) -> dict[str, tuple[str, ...]]:
    """A node that became several kernels belongs to the task with the most arithmetic."""
    found, left = {}, set(products)
    for task in sorted(tasks, key=lambda task: -(task.flop or 0)):
        if own := tuple(node for node in task.cores or task.nodes if node in left):
            found[task.key] = own
            left -= set(own)
    return found


def estimated(tasks: Mapping[str, Task], keys: Iterable[str], speed: float) -> dict[str, float]:
    """Where nothing is timed, arithmetic stands for time."""
    work = {key: task.calls * (task.flop or 1) for key, task in tasks.items()}
    return {key: work[key] / sum(work.values()) * (1 - 1 / speed) for key in keys}


def timed(
    exact: Mapping[str, Task],
    lowered: Mapping[str, Task],
    keys: Collection[str],
    seconds: tuple[Mapping[str, float], Mapping[str, float]],
) -> dict[str, float]:
    """`seconds` has each task's time inside the lowered model, and inside the exact one.

    The two models are cut differently, so a task's time is shared among the source's nodes that it computes.
    """
    owners = {node: key for key in keys for node in exact[key].cores or exact[key].nodes}

    def by_owner(tasks: Mapping[str, Task], times: Mapping[str, float]) -> dict[str, float]:
        shares = dict.fromkeys(keys, 0.0)
        for key, task in tasks.items():
            nodes = task.cores or [node for node in task.nodes if node in owners]
            for owner, count in Counter(map(owners.get, nodes)).items():
                if owner:
                    shares[owner] += times.get(key, 0) * count / len(nodes)
        return shares

    after, before, whole = (
        by_owner(lowered, seconds[0]),
        by_owner(exact, seconds[1]),
        sum(seconds[1].values()),
    )
    return {
        key: (before[key] - after[key]) / whole if before[key] > SMALLEST_WIN * after[key] > 0 else 0.0
        for key in keys
    }


def is_futile(asked: Precision, tasks_gain: bool, speedup: Speedup, seconds: float) -> bool:
    """A task that gains among lowered neighbours can cost exact ones more, by turning their layout."""
    if asked == "auto":
        return not speedup.wins
    return speedup.high < CLEAR_LOSS and (tasks_gain or seconds * (1 - speedup.ratio) > FELT_SECONDS)
