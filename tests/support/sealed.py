"""Run a command where Ray can reach nothing: even with its usage reports off, it asks addresses outside.

python -m tests.support.sealed pytest -m ray
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Else it finds its own address by way of a public one.
}
CONFIG = "ray_bootstrap_config.yaml"
"""Without this file in HOME, Ray asks the clouds' metadata addresses where it is."""


def is_sealed():
    return (
        QUIET.items() <= os.environ.items()
        and (Path.home() / CONFIG).exists()
        and [name for _, name in socket.if_nameindex()] == ["lo"]
    )


def in_namespaces(*command):
    """The command gets a network of only loopback, and all that it starts ends with it."""
    user = ["--map-root-user"] if os.geteuid() else []
    spaces = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return ["unshare", *user, *spaces, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh", *command]


def can_seal():
    try:
        return subprocess.run(in_namespaces("true"), capture_output=True).returncode == 0
    except (OSError, AttributeError):
        return False


@contextmanager
def quiet_variables() -> Iterator[dict[str, str]]:
    # Ray's sockets go under it too, and their paths must be short.
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp") as home:
        Path(home, CONFIG).write_text("{}")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "PYTEST_"))}
        # By default Ray lowers its workers' priority, and the other tests would starve them.
        yield kept | QUIET | {"HOME": home, "RAY_TMPDIR": home, "RAY_worker_niceness": "0"}


if __name__ == "__main__":
    with quiet_variables() as variables:
        sys.exit(subprocess.run(in_namespaces(*sys.argv[1:]), env=variables).returncode)
