"""Which thread calls into TVM, and how many threads TVM uses."""

import atexit
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from . import engine, host, thread_pool

Result = TypeVar("Result")

SHARE_ALL_CORES = -3
"""TVM's default instead pins threads, the caller's too, to the first cores, whatever the process may use."""


def choose(asked: int | None, tuned_for: int) -> int:
    """Take the caller's count, else that of TVM_NUM_THREADS, else the tuned one; at most one a core."""
    if asked is not None and asked < 1:
        raise ValueError(f"threads must be at least 1, not {asked}.")
    variable = os.environ.get("TVM_NUM_THREADS", "").strip()
    wanted = asked or (int(variable) if variable.isdecimal() else 0) or tuned_for
    return min(wanted, host.most_threads())


class _Request:
    def __init__(self, work: Callable[[], Any], threads: int) -> None:
        self.work, self.threads, self.caller = work, threads, threading.get_ident()
        self.result: Any = None
        self.error: BaseException | None = None
        self.pending = threading.Lock()  # A future would double the cost of handing a call over.
        self.pending.acquire()


class _Caller:
    """Lets one parallel call run at a time, and keeps calls apart from forks and from the exit.

    A library without tvmflow's pool, such as one of the first release, uses TVM's. TVM gives each calling
    thread a pool of its own, so those calls are handed to one thread. The pools of a server's many threads
    would spin on each other's cores. And a child that was forked by a thread with a pool can't exit, since
    TVM then waits for workers that it doesn't have.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        thread_pool.reset()
        self._requests: queue.SimpleQueue[_Request] = queue.SimpleQueue()
        self._delegate: threading.Thread | None = None
        self._exiting: int | None = None
        self._count_threads: Callable[[], int] | None = None
        # A fork holds the gate, so that no new call can overtake it while it waits for those under way.
        self._locks = [threading.RLock() for _ in range(4)]
        self._gate, self._serial_call, self._pooled_call, self._parallel_call = self._locks

    def before_fork(self) -> None:
        """A child would inherit a call that is half done, and its locks."""
        for lock in self._locks:
            lock.acquire()

    def after_fork(self) -> None:
        for lock in self._locks:
            lock.release()

    def at_exit(self) -> None:
        """A daemon thread's call must not be under way while the process takes TVM down."""
        self._exiting = threading.get_ident()
        with self._gate:
            self._serial_call.acquire()
            self._pooled_call.acquire()
            with self._parallel_call:
                pass

    def run_serial(self, work: Callable[[], Result], _threads: int) -> Result:
        """For work that starts no pool. The calling thread does it."""
        with self._gate:
            pass
        with self._serial_call:
            return work()

    def join_pool(self, library: Any, threads: int | None = None) -> bool:
        """Give `threads` if the library will be called without `run_pooled`."""
        with self._pooled_call:
            has_joined = thread_pool.join(library)
            if has_joined and threads:
                thread_pool.resize(threads)
            return has_joined

    def run_pooled(self, work: Callable[[], Result], threads: int) -> Result:
        """For the kernels of libraries that have joined the pool. The calling thread does its share."""
        with self._gate:
            pass
        with self._pooled_call:
            thread_pool.resize(threads)
            return work()

    def run(self, work: Callable[[], Result], threads: int) -> Result:
        """For work that may start TVM's pool."""
        if self._delegate is None:
            self._start()
        self._requests.put(request := _Request(work, threads))
        request.pending.acquire()
        outcome: tuple[Result, BaseException | None] = request.result, request.error
        # The delegate may keep the request for a while yet.
        del request.work, request.result, request.error
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def _start(self) -> None:
        with self._gate:
            if self._delegate is None:
                # Not an executor's thread, which takes no work once the main thread has returned.
                self._delegate = threading.Thread(target=self._serve, name="tvmflow-model", daemon=True)
                self._delegate.start()

    def _serve(self) -> None:
        while True:
            request = self._requests.get()
            with self._gate:
                if self._exiting not in (None, request.caller):
                    continue
                self._parallel_call.acquire()
            try:
                self._configure(request.threads)
                request.result = request.work()
            except BaseException as error:
                request.error = error
            self._parallel_call.release()
            request.pending.release()

    def _configure(self, threads: int) -> None:
        if self._count_threads is None or self._count_threads() != threads:
            os.environ.setdefault(thread_pool.SPIN_VARIABLE, str(thread_pool.SPIN_COUNT))
            function = engine.ffi().get_global_func
            cpus = [str(cpu) for cpu in host.usable_cpus()]
            function("runtime.config_threadpool")(SHARE_ALL_CORES, threads, cpus)
            self._count_threads = function("runtime.NumThreads")


_caller = _Caller()
run, run_serial = _caller.run, _caller.run_serial
run_pooled, join_pool = _caller.run_pooled, _caller.join_pool
atexit.register(_caller.at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_caller.before_fork, after_in_parent=_caller.after_fork, after_in_child=_caller.reset
    )
