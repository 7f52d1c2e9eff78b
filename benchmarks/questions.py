"""How long `history` and `failures` take after start-up, among 1,000 runs and among ten times as many.

    python -m benchmarks.questions [--runs 1000 10000] [--store sqlite|server]

The runs are made up, and as large as YOLO11n's. Each has a failure. Exits with 1 on a miss.
"""

import argparse
import contextlib
import dataclasses
import io
import sys
import time

from benchmarks.look_up import empty_store, multiply
from tests.support.synthetic_run import SyntheticRun
from tests.support.tracked import track
from tvmflow.cli import main as command
from tvmflow.workflows import failures, history  # noqa: F401 (imported as part of the start-up)

MAX_SECONDS = 5.0
"""For each 1,000 runs."""
QUESTIONS = ("history --task conv2d_3x3_silu_1x16x20x20", "history", "history --json", "failures")


def seconds_of(question):
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        command(question.split())
    assert "conv2d" in printed.getvalue()
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--store", choices=["sqlite", "server"], default="sqlite")
    options, missed = parser.parse_args(), False
    for count in options.runs:
        with empty_store(options.store) as database:
            run = SyntheticRun(tasks=73, trials=10, retry_every=100)
            multiply(database, [track(dataclasses.replace(run, seed=seed)) for seed in range(5)], count)
            for question in QUESTIONS:
                seconds = seconds_of(question)
                missed |= seconds > MAX_SECONDS * count / 1000
                print(f"{options.store}, {count:,} runs, {question}: {seconds:.1f} s", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
