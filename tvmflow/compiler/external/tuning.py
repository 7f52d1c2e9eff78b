"""One call of MetaSchedule's task scheduler, inside the user's own process."""

import contextlib
import json
import os
import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import s_tir
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms

from tvmflow.compiler.external.tasks import task_of
from tvmflow.compiler.schedules.fallback import fallback_schedule
from tvmflow.compiler.search import sampling
from tvmflow.compiler.search.decisions import decisions_of
from tvmflow.compiler.search.propose import propose
from tvmflow.compiler.search.space import Space
from tvmflow.compiler.target.describe import describe_target
from tvmflow.compiler.target.text import to_config
from tvmflow.compiler.workload import replay, trace_json
from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.environment import Environment
from tvmflow.domain.failure import Step
from tvmflow.domain.jobs import DescribeTarget, Propose, Proposed
from tvmflow.domain.plan import EVOLUTIONARY, REPLAY_TRACE, Plan
from tvmflow.errors import InputError

MOST_RETRY_TRIALS = 16


@dataclass(frozen=True)
class Outcome:
    candidate: Candidate
    listing: str
    seconds: float | None
    error: str | None = None
    step: Step = "run"


class _OwnSpace(Space):
    """The script's space, with its own rules and postprocessors, for sampling only."""

    def __init__(self, context: ms.TuneContext) -> None:
        context = context.clone()
        self.module, self.target = context.mod, context.target
        self.sketches = list(context.generate_design_space())
        self.postprocs = list(context.space_generator.postprocs or ())


class Tuning:
    def __init__(self, scheduler: ms.TaskScheduler, arguments: dict[str, Any]) -> None:
        """`arguments` are those of `TaskScheduler.tune`, by name."""
        self._scheduler, self._arguments = scheduler, dict(arguments)
        self._contexts: Sequence[ms.TuneContext] = arguments["tasks"]
        self._builder, self._runner = arguments["builder"], arguments["runner"]
        self.database = arguments["database"]
        self.budget = int(arguments["max_trials_global"])
        self.tasks = [
            task_of(context.mod, str(context.task_name), max(1, round(float(weight))))
            for context, weight in zip(self._contexts, arguments["task_weights"], strict=True)
        ]
        self.environment = self._describe()

    @property
    def settings(self) -> dict[str, Any]:
        first, numbers = (
            self._contexts[0],
            ("max_trials_global", "max_trials_per_task", "num_trials_per_iter"),
        )
        parts = {name: self._arguments[name] for name in ("builder", "runner", "database", "cost_model")}
        parts |= {
            "task_scheduler": self._scheduler,
            "space_generator": first.space_generator,
            "search_strategy": first.search_strategy,
        }
        return {
            "target": str(first.target),
            **{name: int(self._arguments[name]) for name in numbers},
            **{name: None if part is None else type(part).__name__ for name, part in parts.items()},
        }

    @property
    def plan(self) -> Plan:
        """The script's settings, as far as a remedy can change them."""
        evolves = isinstance(self._contexts[0].search_strategy, ms.search_strategy.EvolutionarySearch)
        plan = Plan(strategy=EVOLUTIONARY if evolves else REPLAY_TRACE)
        return plan.changed(build_seconds=self._builder.timeout_sec) if self._builds_locally else plan

    @property
    def tracker(self) -> str | None:
        """The address of the script's devices, where its runner is TVM's own for RPC."""
        if not isinstance(self._runner, ms.runner.RPCRunner):
            return None
        config = self._runner.rpc_config
        return f"rpc://{config.tracker_host}:{config.tracker_port}/{config.tracker_key}"

    def listening(self, listener: Callable[[int, Iterator[Outcome]], None]) -> dict[str, Any]:
        """Return the arguments that make the tuning give `listener` each task's number and batch, once.

        MetaSchedule calls back only when a task's next turn comes, which is after every other task has had
        one. So the runner passes on the batches that are done.
        """
        records, runner = self._scheduler, self._runner
        waiting: dict[int, Any] = {}
        told: set[int] = set()

        def pass_on_finished(futures: Any) -> None:
            tasks = list(records.tasks_)
            sent = (n for n, task in enumerate(tasks) if task.builder_results is not None)
            waiting.update({n: futures for n in sent if n not in waiting and n not in told})
            for index in [n for n, own in waiting.items() if all(future.done() for future in own)]:
                task, own = tasks[index], iter(waiting[index])
                builds = list(task.builder_results)
                runs = [None if build.error_msg is not None else next(own).result() for build in builds]
                del waiting[index]
                told.add(index)
                listener(index, _outcomes(task.measure_candidates, builds, runs, Origin.SEARCH))

        @derived_object
        class Running(ms.runner.PyRunner):  # type: ignore[misc]
            def run(self, inputs: Any) -> Any:
                futures = runner.run(inputs)
                with contextlib.suppress(Exception):  # The callback still comes, and so does the error.
                    pass_on_finished(futures)
                return futures

        @derived_object
        class Listening(ms.measure_callback.PyMeasureCallback):  # type: ignore[misc]
            def apply(self, _: object, index: int, candidates: Any, builds: Any, runs: Any) -> None:
                waiting.pop(int(index), None)
                if int(index) not in told:
                    listener(int(index), _outcomes(candidates, builds, runs, Origin.SEARCH))
                told.discard(int(index))

        return {
            "runner": Running(),
            "measure_callbacks": [Listening(), *self._arguments["measure_callbacks"]],
        }

    def stored(self, index: int) -> Outcome | None:
        """Return the best record that the database already has for a task."""
        context = self._contexts[index]
        with contextlib.suppress(Exception):  # A user's own database need not answer queries.
            record = self.database.query_tuning_record(context.mod, context.target, context.task_name)
            if record is not None:
                schedule = record.as_measure_candidate().sch
                return _outcome(schedule, Origin.REUSED, record.run_secs, None, "run")
        return None

    def sample(self, index: int) -> Proposed:
        """Draw from a task's own space, to learn why the search proposed nothing."""
        space = _OwnSpace(self._contexts[index])
        samples = sampling.draw(space, 1, set(), random.Random(0))
        if samples.valid or samples.refused is None:
            return Proposed(tuple(_candidate(schedule, Origin.SEARCH) for schedule in samples.valid))
        error = sampling.hidden_error(samples, space)
        return Proposed((), dict(samples.rejections), error, _candidate(samples.refused, Origin.SEARCH))

    def propose(self, index: int, plan: Plan, seed: int) -> Proposed:
        if plan.fallback:
            schedule = fallback_schedule(self._contexts[index].mod, self.environment)
            return Proposed((_candidate(schedule, Origin.FALLBACK),))
        limits = (int(self._arguments[name]) for name in ("max_trials_per_task", "num_trials_per_iter"))
        job = Propose(
            workload=self.tasks[index].variants[0].workloads[0],
            plan=plan,
            environment=self.environment,
            history=(),
            count=max(1, min(MOST_RETRY_TRIALS, *limits)),
            seed=seed,
        )
        return propose(job)

    def measure(self, index: int, proposed: Sequence[Candidate], plan: Plan) -> list[Outcome]:
        """Build and run with the script's own builder and runner, and add the records to its database."""
        context = self._contexts[index]
        schedules = [replay(context.mod, candidate.trace or "") for candidate in proposed]
        tensors = ms.arg_info.ArgInfo.from_entry_func(context.mod, remove_preproc=True)
        candidates = [ms.MeasureCandidate(schedule, tensors) for schedule in schedules]
        with self._build_time(plan.build_seconds):
            builds = self._builder.build([ms.builder.BuilderInput(s.mod, context.target) for s in schedules])
        runs = [self._run(build, context, tensors) for build in builds]
        for callback in self._arguments["measure_callbacks"]:
            if isinstance(callback, ms.measure_callback.RemoveBuildArtifact):
                callback.apply(self._scheduler, index, candidates, builds, runs)
        workload = self.database.commit_workload(context.mod)
        for schedule, run in zip(schedules, runs, strict=True):
            times = [1e10] if run.error_msg is not None else run.run_secs
            record = ms.database.TuningRecord(schedule.trace, workload, times, context.target, tensors)
            self.database.commit_tuning_record(record)
        return list(_outcomes(candidates, builds, runs, proposed[0].origin))

    def _run(self, build: ms.builder.BuilderResult, context: ms.TuneContext, tensors: Any) -> Any:
        if build.error_msg is not None:
            return ms.runner.RunnerResult(None, build.error_msg)
        device = "cpu" if context.target.kind.name == "llvm" else context.target.kind.name
        (future,) = self._runner.run([ms.runner.RunnerInput(build.artifact_path, device, tensors)])
        return future.result()

    @property
    def _builds_locally(self) -> bool:
        return isinstance(self._builder, ms.builder.LocalBuilder)

    @contextlib.contextmanager
    def _build_time(self, seconds: float) -> Iterator[None]:
        if not self._builds_locally:
            yield
            return
        own, self._builder.timeout_sec = self._builder.timeout_sec, seconds
        try:
            yield
        finally:
            self._builder.timeout_sec = own

    def _describe(self) -> Environment:
        target = self._contexts[0].target
        threads = int(os.environ.get("TVM_NUM_THREADS") or target.attrs.get("num-cores") or 1)
        text = json.dumps(to_config(target))
        if isinstance(self._runner, ms.runner.LocalRunner):
            with contextlib.suppress(InputError):
                return describe_target(DescribeTarget(target=text, threads=threads, measure="local"))
        environment = describe_target(DescribeTarget(target=text, threads=threads, measure="none"))
        return environment.model_copy(update={"device": f"the device of {type(self._runner).__name__}"})


def _outcomes(candidates: Any, builds: Any, runs: Any, origin: Origin) -> Iterator[Outcome]:
    for candidate, build, run in zip(candidates, builds, runs, strict=True):
        if build.error_msg is not None:
            yield _outcome(candidate.sch, origin, None, str(build.error_msg), "build")
        else:
            error = None if run.error_msg is None else str(run.error_msg)
            yield _outcome(candidate.sch, origin, run.run_secs, error, "run")


def _outcome(schedule: s_tir.Schedule, origin: Origin, times: Any, error: str | None, step: Step) -> Outcome:
    # The mean, by which TVM's databases rank their records.
    seconds = statistics.fmean(float(getattr(time, "value", time)) for time in times) if times else None
    return Outcome(_candidate(schedule, origin), str(schedule.trace), seconds, error, step)


def _candidate(schedule: s_tir.Schedule, origin: Origin) -> Candidate:
    trace = trace_json(schedule)
    return Candidate(origin=origin, decisions=decisions_of(trace), trace=trace)
