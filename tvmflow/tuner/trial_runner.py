"""Trials: build each, then time it against its task's best. Remote devices time while others are built."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, cast

from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.failure import FailureKind, Fault, Step
from tvmflow.domain.jobs import Built, Kernel, Lane, Measure, Measured
from tvmflow.domain.task import Workload
from tvmflow.journal.events import DuplicateSkipped, TrialFailed, TrialPassed
from tvmflow.journal.task_state import Best, TaskState
from tvmflow.resolver import diagnosis
from tvmflow.tuner.context import SLOWEST_REFERENCE_FLOPS, TuningContext, raise_unless_ours
from tvmflow.tuner.libraries import Libraries, build_job


@dataclass(frozen=True)
class PendingTrial:
    task: TaskState
    variant: str
    workload: Workload
    candidate: Candidate

    def as_trial(self, built: Built | None = None, *, with_trace: bool = False) -> dict[str, Any]:
        """Return the fields that all events about a trial share."""
        candidate = self.candidate
        if built and with_trace:
            candidate = candidate.model_copy(update={"trace": built.trace})
        return {
            "task": self.task.task.key,
            "variant": self.variant,
            "workload": self.workload.hash,
            "candidate": candidate,
            "build_seconds": (built.seconds or None) if built else None,
        }


@dataclass(eq=False)
class _Trial:
    pending: PendingTrial
    build: Future[Built | Fault]
    rival: Best | None = None
    """The best schedule that it is being timed against."""

    @property
    def key(self) -> str:
        return self.pending.task.task.key

    @property
    def built(self) -> Built:
        return cast(Built, self.build.result())

    @property
    def best(self) -> Best | None:
        return self.pending.task.best_for(self.pending.workload.hash)


class TrialRunner:
    def __init__(self, context: TuningContext) -> None:
        self._context = context
        self._libraries = Libraries(context)
        self._waiting: list[_Trial] = []
        self._running: dict[Future[Measured | Fault], _Trial] = {}

    @property
    def pending(self) -> Counter[str]:
        """How many of each task's trials have no outcome yet."""
        return Counter(trial.key for trial in (*self._waiting, *self._running.values()))

    @property
    def backlog(self) -> int:
        """How many trials should be waiting, so that neither a builder nor a remote device idles."""
        return self._context.builders + self._context.executor.slots(Lane.DEVICE)

    def try_all(self, to_try: Sequence[PendingTrial]) -> None:
        """Journal each trial's outcome. A search trial that time runs out for is left untried."""
        self._work(to_try, until=lambda: False)

    def feed(self, to_try: Sequence[PendingTrial]) -> None:
        """As `try_all`. With remote devices, return when few wait or, given no trial, a task is done."""
        busy = len(self.pending)
        if not self._context.executor.times_elsewhere:
            self.try_all(to_try)
        elif to_try:
            self._work(to_try, until=lambda: len(self._waiting) < self.backlog)
        else:
            self._work((), until=lambda: len(self.pending) < busy)

    def abandon(self) -> None:
        self._waiting.clear()
        self._running.clear()

    def _work(self, to_try: Sequence[PendingTrial], until: Callable[[], bool]) -> None:
        try:
            self._add(to_try)
            while True:
                builds = self._start_timings()
                if not (self._waiting or self._running) or until():
                    return
                awaited: list[Future[Any]] = [*self._running, *builds]
                done = wait(awaited, return_when=FIRST_COMPLETED).done
                for future in [future for future in self._running if future in done]:
                    self._judge(self._running.pop(future), future.result())
        except BaseException:
            self.abandon()
            raise
        finally:
            self._libraries.forget_failures()

    def _add(self, to_try: Sequence[PendingTrial]) -> None:
        context = self._context
        jobs = (
            build_job(context, each.workload, each.candidate, context.plan_of(each.task)) for each in to_try
        )
        trials = [
            _Trial(pending, context.executor.submit(job)) for pending, job in zip(to_try, jobs, strict=True)
        ]
        companions = [build for pending in to_try if context.measures for build in self._companions(pending)]
        if not context.executor.times_elsewhere:
            # Timing stops all building here, so the builds go first, side by side.
            wait(companions)
            trials = [trial for trial in trials if self._needs_timing(trial)]
        # A task's trials go together, while its arguments are at hand.
        order = {key: number for number, key in enumerate(dict.fromkeys(trial.key for trial in trials))}
        self._waiting += sorted(trials, key=lambda trial: order[trial.key])

    def _needs_timing(self, trial: _Trial) -> bool:
        """Wait for the build, and journal the outcome if that settles it."""
        built = trial.build.result()
        if isinstance(built, Fault):
            self._fail(trial.pending, "build", built)
        elif not self._context.measures:
            self._pass(trial.pending, built, Measured(None))
        return self._context.measures and not isinstance(built, Fault)

    def _start_timings(self) -> list[Future[Built | Fault]]:
        """Give free devices trials, of different tasks if possible. Return the builds that they await."""
        executor = self._context.executor
        places = executor.slots(Lane.DEVICE)
        if executor.times_elsewhere:
            places += math.ceil(places / 4)  # These queue, so that no device waits while a batch is chosen.
        awaited = []
        for may_share in (False, True) if executor.times_elsewhere else (False,):
            busy = {trial.key for trial in self._running.values()}
            for trial in list(self._waiting):
                if len(self._running) >= places:
                    return []
                if trial.key in busy and not may_share:
                    continue
                if build := self._missing_build(trial):
                    awaited.append(build)
                elif (trial.key not in busy or self._can_share(trial)) and self._start(trial):
                    busy.add(trial.key)
        return awaited

    def _missing_build(self, trial: _Trial) -> Future[Built | Fault] | None:
        if not trial.build.done():
            return trial.build
        return next((build for build in self._companions(trial.pending) if not build.done()), None)

    def _can_share(self, trial: _Trial) -> bool:
        """Whether it may be timed while others of its task are: it needs a rival, and other code."""
        built = trial.build.result()
        others = (other.built.fingerprint for other in self._running.values() if other.key == trial.key)
        return trial.best is not None and (isinstance(built, Fault) or built.fingerprint not in others)

    def _start(self, trial: _Trial) -> bool:
        self._waiting.remove(trial)
        job = self._measure_job(trial.pending, trial.built) if self._needs_timing(trial) else None
        if job:
            trial.rival = trial.best
            self._running[self._context.executor.submit(job)] = trial
        return job is not None

    def _companions(self, pending: PendingTrial) -> list[Future[Built | Fault]]:
        """Return the builds of the reference and, if there is one, of the best schedule."""
        plan = self._context.plan_of(pending.task)
        builds = [self._libraries.request(pending.workload, None, plan)]
        if best := pending.task.best_for(pending.workload.hash):
            builds.append(
                self._libraries.request(pending.task.workload_of(best.trial), best.trial.candidate, plan)
            )
        return builds

    def _measure_job(self, pending: PendingTrial, built: Built) -> Measure | None:
        """Return None where the trial's outcome is settled without running it."""
        context, task = self._context, pending.task
        best = task.best_for(pending.workload.hash)
        if best and (pending.workload.hash, built.fingerprint) in task.fingerprints:
            context.journal.append(DuplicateSkipped(**pending.as_trial(built)))
            return None
        if best and pending.candidate.origin is Origin.SEARCH and context.seconds_left <= 0:
            return None
        libraries = []
        for build, role in zip(
            self._companions(pending), ("unscheduled kernel", "best schedule"), strict=False
        ):
            result = build.result()
            if isinstance(result, Fault):
                message = f"The {role}, which it is compared with, doesn't build: {result.message}"
                self._fail(pending, "build", result.model_copy(update={"message": message}))
                return None
            libraries.append(result.library)
        plan = context.plan_of(task)
        return Measure(
            kernel=Kernel(pending.workload, built.library),
            reference=libraries[0],
            best=Kernel(task.workload_of(best.trial), libraries[1]) if best else None,
            model_bytes=sum(
                round((each.task.bytes or 0) * each.task.calls) for each in context.state.tasks.values()
            ),
            environment=context.environment,
            scratch=context.scratch(plan),
            timeout=plan.run_seconds + (task.task.flop or 0) / SLOWEST_REFERENCE_FLOPS,
        )

    def _judge(self, trial: _Trial, measured: Measured | Fault) -> None:
        pending, built = trial.pending, trial.built
        if isinstance(measured, Fault):
            self._fail(pending, "run", measured, built)
        elif measured.seconds is None:
            fields = pending.as_trial(built, with_trace=True)
            message = measured.mismatch or "The values differ."
            self._context.journal.append(
                TrialFailed(**fields, kind=FailureKind.WRONG_RESULT, message=message, step="run")
            )
        elif trial.best is trial.rival:
            self._pass(pending, built, measured)
        elif measured.wins:
            self._waiting.insert(0, trial)  # Another won meanwhile, and is now the one to beat.
        else:
            self._pass(pending, built, Measured(measured.seconds))  # Its loss stands, but not its ratio.

    def _pass(self, pending: PendingTrial, built: Built, measured: Measured) -> None:
        wins = measured.wins or pending.task.best_for(pending.workload.hash) is None
        if wins and self._context.measures:
            self._libraries.add(pending.workload, built)
        self._context.journal.append(
            TrialPassed(
                **pending.as_trial(built, with_trace=wins),
                seconds=measured.seconds,
                holder_seconds=measured.best_seconds,
                wins=wins,
                listing=built.listing if wins else None,
                fingerprint=built.fingerprint,
            )
        )

    def _fail(self, pending: PendingTrial, step: Step, fault: Fault, built: Built | None = None) -> None:
        raise_unless_ours(step, fault)
        self._context.journal.append(
            TrialFailed(
                **pending.as_trial(built, with_trace=True),
                kind=diagnosis.kind_of(step, fault),
                message=diagnosis.headline(fault.message),
                step=step,
                fault=fault,
            )
        )
