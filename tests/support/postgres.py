"""A real PostgreSQL server on loopback, with an empty database."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.waiting import wait_until


def programs():
    """Return the folder of the server's programs, which Debian keeps off the PATH, or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


@contextmanager
def postgres():
    """Give the database's address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    # PostgreSQL refuses to run as root.
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as name:
        folder, password = Path(name), secrets.token_hex()
        (folder / "password").write_text(password)
        if user:
            for path in (folder, folder / "password"):
                shutil.chown(path, user)
        there = {"cwd": folder, "user": user}
        create = ["-D", "data", "-U", "mlflow", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8"]
        initdb = [programs() / "initdb", *create, "--no-locale", "--no-sync"]
        subprocess.run(initdb, stdout=subprocess.DEVNULL, check=True, **there)
        serve = [programs() / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with (folder / "log").open("w") as log, subprocess.Popen(serve, stderr=log, **there) as server:

            def is_up():
                assert server.poll() is None, (folder / "log").read_text()
                ask = [programs() / "pg_isready", "-q", "-h", "127.0.0.1", "-p", port]
                return subprocess.run(ask).returncode == 0

            try:
                wait_until(is_up)
                yield f"postgresql+psycopg2://mlflow:{password}@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)
