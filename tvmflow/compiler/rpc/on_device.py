"""One job on one borrowed device, and what became of it."""

import dataclasses
import gc
import itertools
import time
from collections.abc import Callable
from typing import Any

from tvm.rpc import RPCSession

from tvmflow.compiler.rpc import kernels, models, tracker
from tvmflow.compiler.rpc.device import Device, agent_for
from tvmflow.compiler.rpc.identity import Identity
from tvmflow.compiler.target.describe import describe_target
from tvmflow.domain.device_jobs import OnDevice, Served, Unserved
from tvmflow.domain.environment import Environment
from tvmflow.domain.jobs import DescribeTarget, Job
from tvmflow.errors import InputError

HANDLERS: dict[str, Callable[[Any, Device], object]] = {
    "Probe": kernels.probe,
    "MeasureRoofline": kernels.measure_roofline,
    "Measure": kernels.measure_kernel,
    "CheckModel": models.check_model,
    "MeasureError": models.measure_error,
    "TimeModel": models.time_model,
    "ProfileModel": models.profile_model,
}
NAME_THE_TARGET = "Name the device with --target, as in cortex-a76 or nvidia/jetson-orin-nano."
EXPIRED = "RPCSessionTimeoutError"
SESSIONS_A_COLLECTION = 16
"""TVM has room for 32 sessions, and a closed one keeps its place while a cycle refers to it."""

_sessions = itertools.count(1)


class UnlikeDevice(Exception):
    """The device isn't of the model that the run began on."""


def run_on_device(order: OnDevice) -> Served | Unserved:
    if next(_sessions) % SESSIONS_A_COLLECTION == 0:
        gc.collect()
    job: Any = order.job
    environment = describe_target(job) if isinstance(job, DescribeTarget) else job.environment
    agent_for(environment)
    borrowed = tracker.borrow(order.address, job.timeout)
    if isinstance(borrowed, Unserved):
        return borrowed
    (session, fleet), start = borrowed, time.monotonic()
    try:
        result = _work(job, session, environment)
        # A handler may have caught the error of a broken link, and made it a result.
        if tracker.is_alive(session):
            return Served(result, fleet.devices, fleet.may_be_more)
        problem = "The device stopped answering."
    except UnlikeDevice as error:
        return Unserved(
            "unlike",
            f"The run is for {environment.device}, but the tracker also has {error} under "
            f"{order.address.key!r}. Give each model of device a key of its own.",
        )
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        if EXPIRED not in problem and tracker.is_alive(session):
            raise
    finally:
        tracker.give_back(session)
    # The server's own word for it is lost if it closes the link between two calls.
    if EXPIRED in problem or time.monotonic() - start >= job.timeout:
        return Unserved("expired", f"No result from the device within {job.timeout:g} s.")
    return Unserved("lost", problem)


def _work(job: Job[Any], session: RPCSession, environment: Environment) -> object:
    is_first = isinstance(job, DescribeTarget)
    try:
        device = Device(session, environment)
    except RuntimeError as error:
        problem = f"can't load code for {environment.architecture} {environment.system}"
        if not tracker.is_alive(session):
            raise
        if is_first:
            raise InputError(f"The device {problem} ({error}). {NAME_THE_TARGET}") from error
        raise UnlikeDevice(f"one that {problem}") from error
    identity = Identity(device)
    if isinstance(job, DescribeTarget):
        if shortfall := identity.shortfall:
            raise InputError(
                f"{identity.name} can't run the target {job.target!r}: {shortfall}. {NAME_THE_TARGET}"
            )
        environment = describe_target(dataclasses.replace(job, threads=job.threads or identity.cores))
        return environment.changed(
            device=identity.name, gpu_state=identity.gpu_state, slow_cores=identity.slow_cores
        )
    if (name := identity.name) != environment.device or identity.shortfall:
        raise UnlikeDevice(name)
    return HANDLERS[type(job).__name__](job, device)
