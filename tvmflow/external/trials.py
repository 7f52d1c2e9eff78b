"""Trials that TVM's own tuners made, as journal events. Autolog and import share them."""

import math
import re

from tvmflow.domain.candidate import FAILED_SECONDS, Candidate
from tvmflow.domain.evidence import Evidence
from tvmflow.domain.failure import Failure, FailureKind, Fault, Step
from tvmflow.journal.events import TrialFailed, TrialPassed
from tvmflow.journal.task_state import TaskState
from tvmflow.resolver import diagnosis

MOST_MESSAGE_LETTERS = 4000


def passed(task: TaskState, candidate: Candidate, seconds: float | None, listing: str | None) -> TrialPassed:
    variant = task.task.variants[0]
    seconds = seconds if seconds and 0 < seconds < FAILED_SECONDS else None
    best = task.best_for(variant.workloads[0].hash)
    wins = best is None or (seconds or math.inf) < (best.seconds or math.inf)
    return TrialPassed(
        task=task.task.key,
        variant=variant.name,
        workload=variant.workloads[0].hash,
        candidate=candidate,
        seconds=seconds,
        wins=wins,
        listing=listing if wins else None,
    )


def failed(
    task: TaskState,
    candidate: Candidate,
    error: str | Fault,
    step: Step | None,
    kind: FailureKind | None = None,
) -> TrialFailed:
    """Without `kind`, the error's text decides it."""
    variant, fault = task.task.variants[0], error if isinstance(error, Fault) else fault_in(error)
    return TrialFailed(
        task=task.task.key,
        variant=variant.name,
        workload=variant.workloads[0].hash,
        candidate=candidate,
        kind=kind or diagnosis.kind_of(step or "run", fault),
        message=diagnosis.headline(fault.message),
        step=step,
        fault=None if kind else fault,
    )


def fault_in(error: str) -> Fault:
    """MetaSchedule's builders and runners give a heading, and under it a traceback."""
    details = error[-MOST_MESSAGE_LETTERS:]
    if re.search(r"Timeout, killed after", error):
        return Fault(ending="timeout", message=details.strip())
    raised = list(re.finditer(r"^(?:\w+\.)*(\w*(?:Error|Exception)): ", error, re.MULTILINE))
    if not raised:
        return Fault(ending="exception", message=details.strip(), error_type="Error")
    message = error[raised[-1].end() :][:MOST_MESSAGE_LETTERS].strip()
    return Fault(ending="exception", message=message, error_type=raised[-1][1], details=details)


def failure_of_trials(task: TaskState) -> tuple[Failure, TrialFailed] | None:
    """Diagnose the failed trials of a task's current attempt, if it has any."""
    trials = task.failed_trials(task.task.variants[0].workloads[0].hash)
    if not trials:
        return None
    failure, example = diagnosis.of_trials(trials)
    if example.fault is None:
        evidence = Evidence(candidates=failure.evidence.candidates)
        happened = f"Every trial failed ({evidence.candidates}). {example.message}"
        failure = diagnosis.explained(failure.kind, happened, evidence)
    return failure, example
