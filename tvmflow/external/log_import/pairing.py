"""Pairs each past task with a task of ours. A worker reads the kernels that a work folder stores."""

from collections import Counter
from collections.abc import Iterator

from tvmflow.domain.environment import NOT_RECORDED, Environment
from tvmflow.domain.import_jobs import ReadWorkload, StoredKernel
from tvmflow.domain.jobs import DescribeTarget
from tvmflow.domain.task import STOCK_VARIANT, Task, Variant, Workload
from tvmflow.execution.executor import Executor
from tvmflow.execution.local.pool import LocalExecutor
from tvmflow.external.log_import.past import PastTask, PastWork
from tvmflow.external.log_import.past_journal import Pairing
from tvmflow.external.log_import.work_folder import join

HANDLER = "tvmflow.compiler.external.tasks:handle"


def pair_tasks(work: PastWork) -> tuple[list[Pairing], Environment | None, int]:
    """Return the tasks, the environment where it is known, and how many workloads TVM couldn't read."""
    stored = [past for past in work.tasks if past.workload]
    kernels: dict[int, StoredKernel] = {}
    environment = None
    if stored:
        with LocalExecutor(workers=1, handler=HANDLER) as executor:
            kernels = dict(_read_kernels(executor, work))
            environment = _environment(executor, work)
        join(work, {key: kernel.script for key, kernel in kernels.items()})
    pairings = []
    uses: Counter[str] = Counter()
    for past in work.tasks:
        kernel = kernels.get(id(past))
        task = kernel.task if kernel else _task_without_kernel(past)
        uses[task.key] += 1
        key = task.key if uses[task.key] == 1 else f"{task.key}-{uses[task.key]}"
        task = task.model_copy(update={"key": key, "calls": past.calls or 1})
        pairings.append(Pairing(past, task, kernel.listing if kernel else None))
    return pairings, environment, len(stored) - len(kernels)


def _read_kernels(executor: Executor, work: PastWork) -> Iterator[tuple[int, StoredKernel]]:
    names = {past.script: past.name for past in work.tasks if past.script and past.name}
    for past in work.tasks:
        if past.workload:
            best = past.best_seconds
            trace = next((trial.trace for trial in past.trials if best and trial.seconds == best), None)
            kernel = executor.run(ReadWorkload(workload=past.workload, names=names, trace=trace))
            if isinstance(kernel, StoredKernel):
                yield id(past), kernel


def _environment(executor: Executor, work: PastWork) -> Environment | None:
    """A record names its target but not its device, so reuse checks and times it again."""
    if not work.targets:
        return None
    found = executor.run(DescribeTarget(target=work.targets[0], threads=1, measure="none"))
    if not isinstance(found, Environment):
        return None
    return found.model_copy(update=dict.fromkeys(("device", "tvm_version", "ffi_version"), NOT_RECORDED))


def _task_without_kernel(past: PastTask) -> Task:
    workload = past.workload or Workload(hash=past.key, module="", arguments="[]")
    return Task(
        key=past.key,
        operators=(past.name,) if past.name else (),
        flop=past.flop,
        variants=(Variant(name=STOCK_VARIANT, workloads=(workload,)),),
    )
