"""Sync, report and compare a made-up run of 500 tasks and 100,000 trials, and one a tenth of that size.

    python -m benchmarks.tracking_scale

Each command runs as a user would run it, in its own process, on a new SQLite store. Exits with 1 on a miss.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import mlflow

from tests.support.synthetic_run import SyntheticRun
from tvmflow.journal.folder import RunFolder
from tvmflow.tracking import opening

MAX_SECONDS = 60
MAX_GIGABYTES = 1.5
MAX_REPORT_MEGABYTES = 15
MAX_GROWTH = 13
"""Of the time beyond start-up, for ten times the size. Linear is 10."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    gigabytes: float


def command(*arguments: object) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "tvmflow", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"tvmflow {arguments[0]} ended with exit status {process.returncode}.")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak_bytes / 1e9)


def measure(run: SyntheticRun, folder: Path) -> tuple[list[Cost], float]:
    """Return the cost of each command, and the report's size in MB."""
    ids = []
    for each in (run, replace(run, seed=1)):
        ids.append(opening.open_run(each.settings, each.model, each.environment))
        each.write(RunFolder.of(ids[-1]).journal, ids[-1])
    report = folder / "report.html"
    costs = [
        command("sync", ids[0]),
        command("report", ids[0], "--html", report),
        command("compare", *ids, "--html", folder / "comparison.html"),
    ]
    assert mlflow.get_run(ids[0]).data.metrics["trials/total"] == run.trials
    megabytes = report.stat().st_size / 1e6
    times = "".join(f"{cost.seconds:9.1f}" for cost in costs)
    total, peak = sum(cost.seconds for cost in costs), max(cost.gigabytes for cost in costs)
    print(
        f"{run.tasks:6}{run.trials:9,}{times}{total:9.1f}{cpu_seconds(costs):9.1f}{peak:9.2f}{megabytes:11.1f}"
    )
    return costs, megabytes


def cpu_seconds(costs: list[Cost]) -> float:
    return sum(cost.cpu_seconds for cost in costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=500)
    parser.add_argument("--trials", type=int, default=100_000)
    size = parser.parse_args()
    print(" tasks   trials   sync s report s compare s total s    CPU s  peak GB  report MB")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ |= {"MLFLOW_TRACKING_URI": f"sqlite:///{folder / 'mlflow.db'}", "TVMFLOW_HOME": name}
        os.environ["MLFLOW_EXPERIMENT_ID"] = mlflow.create_experiment("scale", str(folder / "artifacts"))
        start_up, _ = measure(SyntheticRun(tasks=1, trials=1), folder)
        tenth, _ = measure(SyntheticRun(tasks=size.tasks // 10, trials=size.trials // 10), folder)
        full, megabytes = measure(SyntheticRun(tasks=size.tasks, trials=size.trials), folder)
    growth = (cpu_seconds(full) - cpu_seconds(start_up)) / (cpu_seconds(tenth) - cpu_seconds(start_up))
    results = [
        ("seconds in all", sum(cost.seconds for cost in full), MAX_SECONDS),
        ("GB at the peak", max(cost.gigabytes for cost in full), MAX_GIGABYTES),
        ("MB of report", megabytes, MAX_REPORT_MEGABYTES),
        ("times the CPU time of a tenth, beyond start-up", growth, MAX_GROWTH),
    ]
    for what, value, limit in results:
        print(f"{'met   ' if value < limit else 'MISSED'} {value:.1f} {what} (limit {limit})")
    sys.exit(any(value >= limit for _, value, limit in results))


if __name__ == "__main__":
    main()
