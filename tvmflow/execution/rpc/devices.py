"""Sends the jobs that run a library to devices behind an RPC tracker, and outlasts their dropping out."""

import logging
import threading
import time
from concurrent.futures import CancelledError, Future
from typing import Any

from tvmflow.domain.device_jobs import REQUEST_SECONDS, DeviceAddress, OnDevice, Served, Unserved
from tvmflow.domain.failure import Fault
from tvmflow.domain.jobs import DescribeTarget, Job, Lane, Measure, MeasureRoofline, Probe, Result
from tvmflow.domain.model_jobs import CheckModel, ProfileModel, TimeModel
from tvmflow.domain.precision_jobs import MeasureError
from tvmflow.errors import MachineError
from tvmflow.execution.executor import Executor

DEVICE_JOBS = (
    DescribeTarget,
    Probe,
    MeasureRoofline,
    Measure,
    CheckModel,
    MeasureError,
    TimeModel,
    ProfileModel,
)
MOST_DEVICES = 64
LOSSES_A_JOB = 3
"""A link that breaks so often under one job is broken by that job's code."""
POLL_SECONDS = 1.0

log = logging.getLogger(__name__)


class RemoteDevices(Executor):
    """A job's future raises MachineError once no device has been had for the address's `wait`."""

    times_elsewhere = True

    def __init__(self, builders: Executor, links: Executor, address: DeviceAddress) -> None:
        """Each of the workers of `links` talks to one device at a time. `builders` gets all other jobs."""
        self._builders, self._links, self._address = builders, links, address
        self._changed = threading.Condition()
        self._closed = False
        self._devices = 1
        self._in_use = 0
        self._has_served = False
        self._starved_since: float | None = None
        self._news: list[str] = []

    def slots(self, lane: Lane) -> int:
        return self._devices if lane is Lane.DEVICE else self._builders.slots(lane)

    def news(self) -> list[str]:
        with self._changed:
            news, self._news = self._news, []
        return [*self._builders.news(), *news]

    def account(self) -> list[str]:
        return self._builders.account()

    def submit(self, job: Job[Result]) -> Future[Result | Fault]:
        if not isinstance(job, DEVICE_JOBS):
            return self._builders.submit(job)
        future: Future[Result | Fault] = Future()
        threading.Thread(target=self._serve, args=(job, future), daemon=True).start()
        return future

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._links.close()
        self._builders.close()

    def _serve(self, job: Job[Any], future: Future[Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(self._see_through(job))
            except BaseException as error:
                future.set_exception(error)

    def _see_through(self, job: Job[Any]) -> object:
        losses = 0
        while True:
            match outcome := self._attempt(job):
                case Served():
                    return outcome.result
                case Fault(ending="exception"):
                    return outcome
                case Unserved(reason="expired"):
                    return Fault(ending="timeout", message=outcome.message)
                case Unserved(reason="unlike"):
                    raise MachineError(outcome.message)
                case Unserved(reason="absent" | "busy"):
                    self._go_without(outcome)
                case _:
                    # The device ends a job that takes too long, so a worker's time-out is a silent link's.
                    losses += 1
                    if losses == LOSSES_A_JOB:
                        message = f"The device's process died {losses} times under this job."
                        return Fault(ending="crash", message=message, details=outcome.message)
                    self._tell(f"A link to a device under {self._address.key!r} broke. Its job was repeated.")

    def _attempt(self, job: Job[Any]) -> Served | Unserved | Fault:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._in_use < self._devices)
            if self._closed:
                raise CancelledError
            self._in_use += 1
        outcome = None
        try:
            timeout = job.timeout + 3 * REQUEST_SECONDS
            waits = not isinstance(job, CheckModel | MeasureError)  # Its reference is computed here.
            outcome = self._links.run(OnDevice(job=job, address=self._address, timeout=timeout, waits=waits))
        finally:
            with self._changed:
                self._in_use -= 1
                if isinstance(outcome, Served):
                    seen = max(outcome.devices, self._devices if outcome.may_be_more else 1)
                    self._devices = min(seen, self._links.slots(Lane.KERNEL))
                    self._has_served, self._starved_since = True, None
                elif isinstance(outcome, Unserved) and outcome.reason in ("absent", "busy"):
                    self._devices = max(1, min(self._devices, self._in_use))
                self._changed.notify_all()
        return outcome

    def _go_without(self, unserved: Unserved) -> None:
        """Return when it is worth asking again."""
        wait = self._address.wait
        with self._changed:
            if unserved.reason == "absent" and not self._has_served:
                raise MachineError(unserved.message)
            if self._in_use:  # Another of our jobs may have the last device.
                return
            if self._starved_since is None:
                self._starved_since = time.monotonic()
                # The tuner is held up, so it can't pass this on yet.
                log.warning("Waiting for up to %g s for a device. %s", wait, unserved.message)
                self._tell(f"The run had to wait for a device under {self._address.key!r}.")
            if time.monotonic() - self._starved_since >= wait:
                raise MachineError(f"No device has been available for {wait:g} s. {unserved.message}")
            self._changed.wait(POLL_SECONDS)

    def _tell(self, text: str) -> None:
        with self._changed:
            self._news.append(text)
