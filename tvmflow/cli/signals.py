"""Ctrl-C, SIGTERM and a closed terminal all end a command in the same way."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tvmflow.errors import INTERRUPTED

GRACE_SECONDS = 3.0
"""How long the clean-up may take. The journal is whole at every moment, so cutting it short is safe."""


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise KeyboardInterrupt at the first signal only: `mlflow run` sends two at once."""
    deadline = threading.Timer(GRACE_SECONDS, os._exit, args=(INTERRUPTED,))
    deadline.daemon = True
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            deadline.start()
            raise KeyboardInterrupt

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
    # `nohup` asks for SIGHUP to be ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    except Exception as error:
        # Libraries wrap an interrupt that lands in an import or a callback in errors of their own.
        if received:
            raise KeyboardInterrupt from error
        raise
    finally:
        if not received:
            for number, handler in previous.items():
                signal.signal(number, handler)
