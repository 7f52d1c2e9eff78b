import signal
import subprocess
import sys

import pytest

from tests.support.site import PATIENCE, ROOT
from tvmflow.cli import signals

STUCK = """
import time
from tvmflow.cli import signals

signals.GRACE_SECONDS = 0.2
with signals.interruptible():
    try:
        print("working", flush=True)
        while True:
            time.sleep(0.05)
    finally:
        time.sleep(10**6)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")
def test_a_clean_up_that_hangs_is_cut_short():
    assert signals.GRACE_SECONDS < 5
    with subprocess.Popen([sys.executable, "-c", STUCK], cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 130
        finally:
            process.kill()
