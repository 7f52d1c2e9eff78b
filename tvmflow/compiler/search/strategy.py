"""A MetaSchedule strategy, with the database and cost model that it learns from."""

import bisect
import math
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from tvm import s_tir
from tvm.s_tir import meta_schedule as ms

from tvmflow.compiler.search.sampling import is_new
from tvmflow.compiler.search.space import Space
from tvmflow.domain.plan import Plan
from tvmflow.errors import InputError
from tvmflow.python_address import python_address
from tvmflow.user_code import call_function

BATCH = 16
"""Candidates from one round of evolution, which takes seconds. They are handed out as they are asked for."""
POPULATION = 64
MEASURED_SHARE = 0.2
"""Of a first generation: the fastest records so far. Evolution reads no others from its database."""
WARM_UP = 16
"""Timed candidates that the cost model needs. Until then evolution is no better than sampling."""
NO_LIMIT = 2**30

Outcome = tuple[s_tir.Schedule, float | None]


class MetaScheduleStrategy:
    def __init__(self, space: Space, plan: Plan) -> None:
        self._target = space.target
        self._database = ms.database.MemoryDatabase()
        self._workload = self._database.commit_workload(space.module)
        self._arguments = ms.arg_info.ArgInfo.from_prim_func(space.module["main"])
        self._model = ms.cost_model.XGBModel(num_warmup_samples=WARM_UP, num_tuning_cores=1)
        self._context = space.context(_create(plan))
        self._context.pre_tuning(NO_LIMIT, BATCH, space.sketches, self._database, self._model)
        self._waiting: deque[s_tir.Schedule] = deque()
        self._recorded_seconds: list[float] = []
        parents = math.ceil(MEASURED_SHARE * (plan.population or POPULATION))
        self._records_read = NO_LIMIT if plan.has_users_strategy else parents

    def learn(self, outcomes: Sequence[Outcome]) -> None:
        candidates = [ms.MeasureCandidate(schedule, self._arguments) for schedule, _ in outcomes]
        results = [
            ms.runner.RunnerResult([seconds], None) if seconds else ms.runner.RunnerResult(None, "no time")
            for _, seconds in outcomes
        ]
        timed = [(schedule, seconds) for schedule, seconds in outcomes if seconds]
        for schedule, seconds in sorted(timed, key=lambda outcome: outcome[1]):
            self._record(schedule, seconds)
        if timed:
            self._model.update(self._context, candidates, results)
        if outcomes:
            self._context.notify_runner_results(candidates, results)

    def _record(self, schedule: s_tir.Schedule, seconds: float) -> None:
        """Leave out what would never be read: a record takes 30 KB, and the database can't drop one."""
        if bisect.bisect(self._recorded_seconds, seconds) < self._records_read:
            bisect.insort(self._recorded_seconds, seconds)
            self._database.commit_tuning_record(
                ms.database.TuningRecord(
                    schedule.trace, self._workload, [seconds], self._target, self._arguments
                )
            )

    def take(self, count: int, seen: set[int]) -> list[s_tir.Schedule]:
        """Return up to `count` waiting candidates whose code isn't in `seen`, and add them to it."""
        taken: list[s_tir.Schedule] = []
        while self._waiting and len(taken) < count:
            if is_new(schedule := self._waiting.popleft(), seen):
                taken.append(schedule)
        return taken

    def generate(self) -> None:
        self._waiting.extend(candidate.sch for candidate in self._context.generate_measure_candidates() or ())


def _create(plan: Plan) -> ms.SearchStrategy:
    address = python_address(plan.strategy)
    if address is None:
        population = plan.population or POPULATION
        # Stock, it gives up on spaces with few valid samples, and mutates for four generations.
        return ms.search_strategy.EvolutionarySearch(
            population_size=population,
            init_measured_ratio=MEASURED_SHARE,
            init_min_unmeasured=max(1, population // 8),
            genetic_num_iters=3,
        )
    strategy = call_function(Path(address.file), address.name)
    if not isinstance(strategy, ms.SearchStrategy):
        raise InputError(
            f"{plan.strategy} returned a {type(strategy).__name__}. It must return a MetaSchedule "
            "SearchStrategy, such as ms.search_strategy.ReplayTrace() or a derived PySearchStrategy."
        )
    return strategy
