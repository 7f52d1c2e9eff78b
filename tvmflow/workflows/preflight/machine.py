"""Start the workers, and check the machine before any of the budget is spent."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from tvmflow.config.device_address import is_remote
from tvmflow.config.settings import Settings
from tvmflow.domain.environment import Environment
from tvmflow.domain.jobs import DescribeTarget, Finding, Lane, Probe
from tvmflow.errors import MachineError
from tvmflow.execution.executor import Executor
from tvmflow.execution.faults import result_of
from tvmflow.execution.local.pool import LocalExecutor, default_workers
from tvmflow.execution.rpc.devices import MOST_DEVICES
from tvmflow.execution.rpc.wiring import with_devices
from tvmflow.execution.temporary import temporary_folder
from tvmflow.journal.home import home
from tvmflow.workflows.observer import Observer
from tvmflow.workflows.preflight.housekeeping import tidy
from tvmflow.workflows.preflight.nodes import on_ray

LEAST_FREE_BYTES = 32 * 2**20
COMFORTABLE_FREE_BYTES = 2**30


class Preflight:
    """Its workers start, and resolve the target, while the caller loads the model."""

    def __init__(self, executor: LocalExecutor, temporary: Path, settings: Settings) -> None:
        self._pool = executor
        self.executor = with_devices(executor, settings.measure, temporary)
        self._temporary = temporary
        job = DescribeTarget(target=settings.target, threads=settings.threads, measure=settings.measure)
        self._described = self.executor.submit(job)
        self._settings = settings

    def environment(self) -> Environment:
        return result_of(self._described.result(), "TVM's look-up of the target")

    def on_gpu(self) -> bool:
        return self.environment().on_gpu

    def findings(self) -> list[Finding]:
        probe = self.executor.submit(Probe(environment=self.environment(), scratch=self._temporary))
        here = [_check_space(), _check_store()]
        try:
            built = result_of(probe.result(), "Building and running a tiny kernel")
            return [*built, *_check_cores(self.environment()), *here]
        except MachineError as error:
            return [Finding("kernel", "failed", str(error)), *here]

    def require(self) -> list[str]:
        """Raise MachineError unless a run can work here. Return the warnings."""
        self.environment()
        self._pool.warm_up(Lane.MODEL)
        findings = self.findings()
        if failed := [finding.detail for finding in findings if finding.status == "failed"]:
            raise MachineError("\n".join(failed))
        # These start while the tasks are being extracted, which takes one core.
        if self._settings.executor == "local":
            self._pool.warm_up(Lane.KERNEL)
            if self.environment().device and not self.executor.times_elsewhere:
                self._pool.warm_up(Lane.DEVICE)
        return [finding.detail for finding in findings if finding.status == "warning"]

    def run_executor(self, observer: Observer) -> AbstractContextManager[Executor]:
        """The executor that the settings ask for."""
        if self._settings.executor == "local":
            return self.executor
        observer.preparing("Waiting for the cluster's first node")
        return on_ray(self.executor, self._settings, self.environment())


@contextmanager
def start_preflight(settings: Settings) -> Iterator[Preflight]:
    tidy()
    builders = default_workers(MOST_DEVICES) if is_remote(settings.measure) else None
    with (
        temporary_folder() as temporary,
        LocalExecutor(builders, threads=settings.threads or 1, temporary=temporary) as pool,
    ):
        preflight = Preflight(pool, temporary, settings)
        with preflight.executor:
            yield preflight


def _check_cores(environment: Environment) -> list[Finding]:
    if environment.on_gpu or not environment.slow_cores:
        return []
    detail = (
        f"{environment.slow_cores} of the device's cores are much slower than its others, so by default "
        f"only the fast ones count. The model has {environment.threads} threads, and --threads changes that."
    )
    return [Finding("cores", "warning", detail)]


def _check_space() -> Finding:
    free = shutil.disk_usage(home()).free
    detail = f"{home()} has {free / 2**20:,.0f} MiB free."
    if free >= COMFORTABLE_FREE_BYTES:
        return Finding("disk", "ok", detail)
    advice = "Free some space there, or set TVMFLOW_HOME to a folder on a roomier disk."
    return Finding("disk", "warning" if free >= LEAST_FREE_BYTES else "failed", f"{detail} {advice}")


def _check_store() -> Finding:
    from tvmflow.tracking import new_store, store  # MLflow takes seconds to load; the probe runs meanwhile.

    try:
        new_store.create_if_missing()
        return Finding("store", "ok", store.check_store())
    except MachineError as error:
        return Finding("store", "failed", str(error))
