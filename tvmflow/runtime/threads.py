"""Which thread calls into TVM, and how many threads TVM uses."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from . import engine, host

Result = TypeVar("Result")

SHARE_ALL_CORES = -3
"""TVM's default instead pins threads, the caller's too, to the first cores, whatever the process may use."""
SPIN_COUNT = 10_000
"""How often an idle thread yields before it sleeps. Exit waits for it: with TVM's 300,000, for many minutes
on a busy machine."""


def choose(asked: int | None, tuned_for: int) -> int:
    """Take the caller's count, else that of TVM_NUM_THREADS, else the tuned one; at most one a core."""
    if asked is not None and asked < 1:
        raise ValueError(f"threads must be at least 1, not {asked}.")
    variable = os.environ.get("TVM_NUM_THREADS", "").strip()
    wanted = asked or (int(variable) if variable.isdecimal() else 0) or tuned_for
    return min(wanted, host.most_threads())


class _Caller:
    """TVM gives each calling thread a pool of its own, whose workers spin while they wait.

    A server's many threads would so fight each other for the cores. The main thread calls TVM directly,
    and all others hand their calls to one thread.
    """

    def __init__(self) -> None:
        self._direct: int | None = threading.main_thread().ident
        self._reset()

    def _reset(self) -> None:
        self._delegate = ThreadPoolExecutor(1, thread_name_prefix="tvmflow-model")
        self._pool = threading.local()

    def after_fork(self) -> None:
        # The child has the forking thread's pool, but none of its workers, and would wait for them for ever.
        self._direct = None
        self._reset()

    def run(self, work: Callable[[], Result], threads: int) -> Result:
        if threading.get_ident() == self._direct:
            return self._run_here(work, threads)
        return self._delegate.submit(self._run_here, work, threads).result()

    def _run_here(self, work: Callable[[], Result], threads: int) -> Result:
        count = getattr(self._pool, "count", None)
        if count is None or count() != threads:
            os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", str(SPIN_COUNT))
            function = engine.ffi().get_global_func
            cpus = [str(cpu) for cpu in host.usable_cpus()]
            function("runtime.config_threadpool")(SHARE_ALL_CORES, threads, cpus)
            self._pool.count = function("runtime.NumThreads")
        return work()


_caller = _Caller()
run = _caller.run
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_caller.after_fork)
