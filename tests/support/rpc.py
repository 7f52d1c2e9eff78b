"""TVM's own RPC tracker, proxy and servers, as processes on loopback."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

from tests.support.waiting import wait_until

HOST = "127.0.0.1"
KEY = "board"


def free_port():
    with closing(socket.create_server((HOST, 0))) as listener:
        return listener.getsockname()[1]


def _listens(port):
    with suppress(OSError), socket.create_connection((HOST, port)):
        return True
    return False


class Peer:
    """A program with the processes that it starts, and its log."""

    def __init__(self, arguments, log):
        self.log = log
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                stdout=output,
                stderr=output,
                env=os.environ | {"TMPDIR": str(log.parent)},
                start_new_session=True,
            )

    @property
    def sessions(self):
        return self.log.read_text().count("connected from")

    def send(self, number):
        if self._process.returncode is None:
            os.killpg(self._process.pid, number)

    def kill(self):
        self.send(signal.SIGKILL)
        self._process.wait()


class Tracker:
    def __init__(self, folder):
        self.port = free_port()
        self.address = f"rpc://{HOST}:{self.port}/{KEY}"
        self._folder, self._peers = folder, []

    def start(self):
        self._start("-m", "tvm.exec.rpc_tracker", *self._on(self.port))
        wait_until(lambda: _listens(self.port))

    def add_servers(self, count=1, program=("-m", "tvm.exec.rpc_server")):
        """Start servers, and return them once the tracker has them."""
        before = self.servers()
        joining = ("--tracker", f"{HOST}:{self.port}", "--key", KEY)
        servers = [self._start(*program, *self._on(free_port()), *joining) for _ in range(count)]
        wait_until(lambda: len(self.servers() - before) == count)
        return servers

    def add_proxy(self, *keys):
        """Start a proxy with a server behind it for each key, and return once the tracker has them."""
        port, before = free_port(), self.free()
        # Its web server would listen on all addresses.
        options = ("--web-port", 0, "--tracker", f"{HOST}:{self.port}")
        self._start("-m", "tvm.exec.rpc_proxy", *self._on(port), *options)
        wait_until(lambda: _listens(port))
        for key in keys:
            self._start("-m", "tvm.exec.rpc_server", *self._on(port), "--through-proxy", "--key", key)
        wait_until(lambda: self.free() == before + len(keys))

    def servers(self):
        return {tuple(server["addr"]) for server in self._summary()["server_info"]}

    def free(self):
        return sum(queue["free"] for queue in self._summary()["queue_info"].values())

    def _summary(self):
        from tvm import rpc

        with closing(rpc.connect_tracker(HOST, self.port)) as tracker:
            return tracker.summary()

    def kill_all(self):
        for peer in self._peers:
            peer.kill()

    def _on(self, port):
        return "--host", HOST, "--port", port, "--port-end", port + 1

    def _start(self, *arguments):
        self._peers.append(Peer(arguments, self._folder / f"rpc-{len(self._peers)}.log"))
        return self._peers[-1]


@contextmanager
def running_tracker(folder):
    tracker = Tracker(folder)
    try:
        tracker.start()
        yield tracker
    finally:
        tracker.kill_all()
