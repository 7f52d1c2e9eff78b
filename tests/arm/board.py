"""An emulated Arm board: TVM's RPC server, each of whose sessions is TVM's aarch64 runtime under qemu-user.

python -m tests.arm.board --host 127.0.0.1 --tracker 127.0.0.1:9190 --key board
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CPU = "cortex-a76"
COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
SYSTEM = "/usr/aarch64-linux-gnu"
WHEELS = Path(sys.prefix, "aarch64")
"""Where `.ci/run` unpacks TVM's wheels for aarch64."""


def is_available():
    return bool(shutil.which(COMPILER) and shutil.which(EMULATOR)) and (WHEELS / "tvm").is_dir()


def build_session(folder):
    program, libraries = folder / "session", [WHEELS / "tvm" / "lib", WHEELS / "tvm_ffi" / "lib"]
    command = [COMPILER, Path(__file__).with_name("session.c"), "-o", program, f"-I{WHEELS}/tvm_ffi/include"]
    command += [flag for path in libraries for flag in (f"-L{path}", f"-Wl,-rpath,{path}")]
    subprocess.run(
        [*command, "-Wl,--no-as-needed", "-ltvm_runtime", "-ltvm_runtime_extra", "-ltvm_ffi"], check=True
    )
    return program


def main():
    from tvm.rpc import server

    parser = argparse.ArgumentParser()
    for name in ("--host", "--tracker", "--key"):
        parser.add_argument(name, required=True)
    parser.add_argument("--port", type=int, default=9091)
    parser.add_argument("--port-end", type=int, default=9199)
    options = parser.parse_args()

    def emulate(connection, *_):
        connection.set_inheritable(True)
        os.execvp(EMULATOR, [EMULATOR, "-cpu", CPU, "-L", SYSTEM, program, str(connection.fileno())])

    with tempfile.TemporaryDirectory() as folder:
        program = build_session(Path(folder))
        server._serve_loop = emulate
        server.multiprocessing.set_start_method("fork", force=True)
        host, _, port = options.tracker.rpartition(":")
        server.PopenRPCServerState(
            options.host, options.port, options.port_end, tracker_addr=(host, int(port)), key=options.key
        ).thread.join()


if __name__ == "__main__":
    main()
