"""The interface between the coordinator and whatever runs its jobs."""

from abc import ABC, abstractmethod
from concurrent.futures import Future
from typing import Self

from tvmflow.domain.failure import Fault
from tvmflow.domain.jobs import Job, Lane, Result


class Executor(ABC):
    times_elsewhere = False
    """Libraries run on devices of their own, which building here doesn't disturb."""

    @abstractmethod
    def submit(self, job: Job[Result]) -> Future[Result | Fault]:
        """Queue a job. An exception, crash or time-out in its worker comes back as a Fault."""

    @abstractmethod
    def slots(self, lane: Lane) -> int:
        """How many jobs of this lane can run at once."""

    @abstractmethod
    def close(self) -> None:
        """Cancel what is queued, and end all workers at once."""

    def news(self) -> list[str]:
        """What the user should hear of since the last call, such as a lost node."""
        return []

    def account(self) -> list[str]:
        """Where the work was done, if there is more than one place."""
        return []

    def run(self, job: Job[Result]) -> Result | Fault:
        return self.submit(job).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
