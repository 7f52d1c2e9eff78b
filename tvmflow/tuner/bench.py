"""Trials in batches: build them all, then time each against its task's holder."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.failure import FailureKind, Fault, Step
from tvmflow.domain.jobs import Built, Kernel, Lane, Measure, Measured
from tvmflow.domain.task import Workload
from tvmflow.journal.events import DuplicateSkipped, TrialFailed, TrialPassed
from tvmflow.journal.task_state import TaskState
from tvmflow.resolve import diagnosis
from tvmflow.tuner.libraries import Libraries, build_job
from tvmflow.tuner.run import Run, raise_unless_ours

_SLOWEST_REFERENCE_FLOPS = 1e8
"""A measurement also runs the unscheduled kernel, and its time-out allows for that."""


@dataclass(frozen=True)
class Offer:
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


class Bench:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._libraries = Libraries(run)

    def try_all(self, offers: Sequence[Offer]) -> None:
        """Journal each offer's outcome. A search trial that time runs out for is left untried."""
        run = self._run
        builds = [
            run.executor.submit(build_job(run, offer.workload, offer.candidate, run.plan_of(offer.task)))
            for offer in offers
        ]
        try:
            if run.measures:
                wait([*builds, *(build for offer in offers for build in self._companions(offer))])
            ready = []
            for offer, build in zip(offers, builds, strict=True):
                built = build.result()
                if isinstance(built, Fault):
                    self._fail(offer, "build", built)
                elif run.measures:
                    ready.append((offer, built))
                else:
                    self._pass(offer, built, Measured(None))
            self._measure_all(ready)
        finally:
            self._libraries.forget_failures()

    def _companions(self, offer: Offer) -> list[Future[Built | Fault]]:
        """Return the builds of the reference and, if there is one, of the holder."""
        plan = self._run.plan_of(offer.task)
        builds = [self._libraries.request(offer.workload, None, plan)]
        if holder := offer.task.holder(offer.workload.hash):
            builds.append(
                self._libraries.request(offer.task.workload_of(holder.trial), holder.trial.candidate, plan)
            )
        return builds

    def _measure_all(self, ready: Sequence[tuple[Offer, Built]]) -> None:
        """Keep every device busy, but never with two of one task: the first may replace the holder."""
        queues: dict[str, deque[tuple[Offer, Built]]] = {}
        for offer, built in ready:
            queues.setdefault(offer.task.task.key, deque()).append((offer, built))
        idle = deque(queues.values())
        running: dict[Future[Measured | Fault], deque[tuple[Offer, Built]]] = {}
        while idle or running:
            while idle and len(running) < self._run.executor.slots(Lane.DEVICE):
                queue = idle.popleft()
                while queue and not (job := self._measure_job(*queue[0])):
                    queue.popleft()
                if queue and job:
                    running[self._run.executor.submit(job)] = queue
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                queue = running.pop(future)
                self._judge(*queue.popleft(), future.result())
                idle.appendleft(queue)

    def _measure_job(self, offer: Offer, built: Built) -> Measure | None:
        """Return None where the offer's outcome is settled without running it."""
        run, task = self._run, offer.task
        holder = task.holder(offer.workload.hash)
        if holder and (offer.workload.hash, built.fingerprint) in task.fingerprints:
            run.journal.append(DuplicateSkipped(**offer.as_trial(built)))
            return None
        if holder and offer.candidate.origin is Origin.SEARCH and run.seconds_left <= 0:
            return None
        libraries = []
        for build, role in zip(
            self._companions(offer), ("unscheduled kernel", "best schedule"), strict=False
        ):
            result = build.result()
            if isinstance(result, Fault):
                message = f"The {role}, which it is compared with, doesn't build: {result.message}"
                self._fail(offer, "build", result.model_copy(update={"message": message}))
                return None
            libraries.append(result.library)
        plan = run.plan_of(task)
        return Measure(
            kernel=Kernel(offer.workload, built.library),
            reference=libraries[0],
            holder=Kernel(task.workload_of(holder.trial), libraries[1]) if holder else None,
            environment=run.environment,
            scratch=run.scratch(plan),
            timeout=plan.run_seconds + (task.task.flop or 0) / _SLOWEST_REFERENCE_FLOPS,
        )

    def _judge(self, offer: Offer, built: Built, measured: Measured | Fault) -> None:
        if isinstance(measured, Fault):
            self._fail(offer, "run", measured, built)
        elif measured.seconds is None:
            trial = offer.as_trial(built, with_trace=True)
            message = measured.mismatch or "The values differ."
            self._run.journal.append(
                TrialFailed(**trial, kind=FailureKind.WRONG_RESULT, message=message, step="run")
            )
        else:
            self._pass(offer, built, measured)

    def _pass(self, offer: Offer, built: Built, measured: Measured) -> None:
        wins = measured.wins or offer.task.holder(offer.workload.hash) is None
        if wins and self._run.measures:
            self._libraries.add(offer.workload, built)
        self._run.journal.append(
            TrialPassed(
                **offer.as_trial(built, with_trace=wins),
                seconds=measured.seconds,
                holder_seconds=measured.holder_seconds,
                wins=wins,
                listing=built.listing if wins else None,
                fingerprint=built.fingerprint,
            )
        )

    def _fail(self, offer: Offer, step: Step, fault: Fault, built: Built | None = None) -> None:
        raise_unless_ours(step, fault)
        self._run.journal.append(
            TrialFailed(
                **offer.as_trial(built, with_trace=True),
                kind=diagnosis.kind_of(step, fault),
                message=diagnosis.headline(fault.message),
                step=step,
                fault=fault,
            )
        )
