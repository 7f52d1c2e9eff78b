"""What went wrong: the raw fault of a job, and the diagnosis of an attempt."""

import signal
from enum import StrEnum
from typing import Final, Literal

from pydantic import Field

from tvmflow.domain.evidence import Ending, Evidence
from tvmflow.domain.frozen import Frozen
from tvmflow.domain.job_stage import JobStage

WHOLE_MODEL: Final = "whole_model"
"""Stands for the task in failures of a stage that handles the whole model."""

Step = Literal["propose", "build", "run"]
"""Where on its way a candidate is."""


class FailureKind(StrEnum):
    NO_VALID_CANDIDATE = "no_valid_candidate"
    SEARCH_EXCEPTION = "search_exception"
    BUILD_ERROR = "build_error"
    BUILD_TIMEOUT = "build_timeout"
    RUN_ERROR = "run_error"
    RUN_TIMEOUT = "run_timeout"
    WORKER_CRASH = "worker_crash"
    OUT_OF_MEMORY = "out_of_memory"
    WRONG_RESULT = "wrong_result"
    DEVICE_LIMIT = "device_limit"
    TOO_SLOW = "too_slow"
    ACCURACY = "accuracy"
    STARVED = "starved"
    ENVIRONMENT = "environment"
    GRAPH_STAGE = "graph_stage"
    EXPORT = "export"
    UNKNOWN = "unknown"


class Fault(Frozen):
    """How a job ended when it gave no result."""

    ending: Ending
    message: str
    error_type: str | None = None
    """The exception's class name."""
    errno: int | None = None
    exit_status: int | None = None
    """Set when the exception was one of tvmflow's own, whose message is meant for the user."""
    signal: str | None = None
    details: str = ""
    """The traceback, or the last that a dead worker printed."""
    inputs: str | None = None
    """The kind of awkward input that a model was given."""
    stage: JobStage | None = None


_WINDOWS_CRASHES = {0xC0000005: "SIGSEGV", 0xC00000FD: "SIGSEGV", 0xC000001D: "SIGILL", 0xC0000094: "SIGFPE"}


def signal_name(status: int) -> str | None:
    """Name the signal behind an exit status, or the one that a Windows exception stands for."""
    if status >= 0:
        return _WINDOWS_CRASHES.get(status)
    try:
        return signal.Signals(-status).name
    except ValueError:
        return f"signal {-status}"


class ProcessDied(Exception):
    """A worker has died, or a process that it started for its job."""

    def __init__(self, status: int, last_words: str) -> None:
        self.status, self.last_words = status, last_words
        self.inputs: str | None = None
        super().__init__(self.fault.message)

    @property
    def fault(self) -> Fault:
        name = signal_name(self.status)
        how = f"was ended by {name}" if name else f"exited with status {self.status}"
        return Fault(
            ending="crash",
            message=f"The worker {how}.",
            signal=name,
            details=self.last_words,
            inputs=self.inputs,
        )


class Failure(Frozen):
    """The diagnosis of a failed attempt."""

    kind: FailureKind
    cause: str
    """In plain words."""
    evidence: Evidence = Evidence()
    script: str | None = Field(default=None, repr=False)
    """A program that reproduces it with plain TVM."""


class FailureAsText(Frozen):
    """A failure as a user's own remedy gets it."""

    kind: FailureKind
    cause: str
    evidence: dict[str, str]
