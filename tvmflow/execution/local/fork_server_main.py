"""The program that a fork server runs: import once, then fork a worker for each request."""

import gc
import importlib
import os
import pkgutil
import selectors
import signal
import socket
import sys
from contextlib import suppress

from tvmflow.execution.local.serve import ask_to_die_with_parent, serve


def fork_on_request(handler: str, preload: list[str]) -> None:
    """If an import fails, the fork server ends. The interpreter that starts in its place says why."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    ask_to_die_with_parent()
    gc.disable()
    # TVM imports PyTorch wherever that is installed, which triples its start. A user's file still can.
    sys.modules["torch"] = None  # type: ignore[assignment]
    for module in preload:
        importlib.import_module(module)
    del sys.modules["torch"]
    pkgutil.resolve_name(handler)
    # A collection in a fork would otherwise copy every page that holds an object.
    gc.freeze()
    gc.enable()
    if _Forker().run():
        serve(handler, preload)


class _Forker:
    def __init__(self) -> None:
        self._requests = socket.socket(fileno=os.dup(0))
        self._signals, self._wakeup = socket.socketpair()
        self._channels: dict[int, socket.socket] = {}
        self._selector = selectors.PollSelector()
        for source in (self._requests, self._signals):
            self._selector.register(source, selectors.EVENT_READ)
        self._wakeup.setblocking(False)
        signal.set_wakeup_fd(self._wakeup.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self) -> bool:
        """Return True in each fork, and False in the fork server once its parent has gone."""
        while True:
            # One at a time, since handling one event may close the source of the next.
            key = self._selector.select()[0][0]
            if key.fileobj is self._signals:
                self._report_endings()
            elif key.fileobj is self._requests:
                _, descriptors, _, _ = socket.recv_fds(self._requests, 16, 4)
                if not descriptors:
                    return False
                if self._fork(*descriptors):
                    return True
            else:
                self._selector.unregister(key.fileobj)
                os.kill(key.data, signal.SIGKILL)

    def _fork(self, stdin: int, stdout: int, stderr: int, descriptor: int) -> bool:
        channel = socket.socket(fileno=descriptor)
        if pid := os.fork():
            self._channels[pid] = channel
            self._selector.register(channel, selectors.EVENT_READ, pid)
        else:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _tell(channel, f"pid {os.getpid()}")
            for each in (channel, self._requests, self._signals, self._wakeup, *self._channels.values()):
                each.close()
        for standard, pipe in enumerate((stdin, stdout, stderr)):
            if not pid:
                os.dup2(pipe, standard)
            os.close(pipe)
        return not pid

    def _report_endings(self) -> None:
        with suppress(BlockingIOError):
            self._signals.recv(4096, socket.MSG_DONTWAIT)
        for pid in list(self._channels):
            if ending := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                status = ending.si_status if ending.si_code == os.CLD_EXITED else -ending.si_status
                with self._channels.pop(pid) as channel:
                    with suppress(KeyError):
                        self._selector.unregister(channel)
                    _tell(channel, f"status {status}")
                os.waitpid(pid, 0)  # Last, so that the parent never takes a vanished worker for a living one.


def _tell(channel: socket.socket, news: str) -> None:
    with suppress(OSError):  # The parent has given this worker up.
        channel.send(news.encode())
