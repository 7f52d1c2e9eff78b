"""What tracking costs a real run, and how long earlier records take to find among 1,000 runs.

    python -m benchmarks.tracking_cost [MODEL] [--time 3m]

Exits with 1 on a miss.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import mlflow
from mlflow.entities import Metric, Param, RunTag

import tvmflow
from benchmarks.synthetic_run import SyntheticRun
from tvmflow.journal.folder import RunFolder
from tvmflow.tracking import reuse, store
from tvmflow.tracking.projector import Projector

MAX_SHARE = 0.02
MAX_LOOK_UP_SECONDS = 2.0
ARCHITECTURES = 10


def share_of_a_run(model: str, budget: str) -> float:
    """Return the projector's CPU time, its final upload included, over the run's wall-clock time."""
    projectors = []

    def watched(*arguments: object) -> Projector:
        projectors.append(Projector(*arguments))
        return projectors[-1]

    with mock.patch("tvmflow.workflows.session.Projector", watched):
        started = time.perf_counter()
        summary = tvmflow.tune(model, time=budget, reuse=False)
        seconds = time.perf_counter() - started
    (projector,) = projectors
    print(
        f"{model}: {summary.trials.total} trials in {seconds:.0f} s, {projector.cpu_seconds:.2f} s tracking"
    )
    return projector.cpu_seconds / seconds


def look_up_seconds(runs: int) -> float:
    """Fill the store with copies of a few runs the size of YOLO11n's, and time the first look-up."""
    client = mlflow.MlflowClient()
    for index in range(ARCHITECTURES):
        run = SyntheticRun(tasks=90 + index, trials=200, retry_every=100)
        run_id = store.open_run(run.settings, run.model, run.environment)
        run.write(RunFolder.of(run_id).journal, run_id)
        with Projector(run_id, RunFolder.of(run_id)):
            pass
        original = client.get_run(run_id)
        for _ in range(runs // ARCHITECTURES - 1):
            copy = client.create_run(original.info.experiment_id).info
            client.log_batch(
                copy.run_id,
                metrics=[Metric(key, value, 0, 0) for key, value in original.data.metrics.items()],
                params=[Param(*item) for item in original.data.params.items()],
                tags=[RunTag(*item) for item in original.data.tags.items()],
            )
            target = Path(copy.artifact_uri) / reuse.ARTIFACT
            target.parent.mkdir(parents=True)
            shutil.copyfile(Path(original.info.artifact_uri) / reuse.ARTIFACT, target)
    times = []
    for _ in range(5):
        started = time.perf_counter()
        found = reuse.earlier_work(None, run.environment, run.model)
        times.append(time.perf_counter() - started)
        assert len(found.records) == run.tasks and not found.notices
    print(
        f"{runs:,} runs: the first look-up took {times[0]:.2f} s, the median {statistics.median(times):.2f} s"
    )
    return times[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="yolov11n")
    parser.add_argument("--time", default="3m")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", choices=["share", "look-up"])
    options = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as name:
        os.environ |= {"MLFLOW_TRACKING_URI": f"sqlite:///{Path(name) / 'mlflow.db'}", "TVMFLOW_HOME": name}
        os.environ["MLFLOW_EXPERIMENT_ID"] = mlflow.create_experiment("cost", str(Path(name) / "artifacts"))
        if options.only != "look-up":
            results.append(
                ("% of the run's time", 100 * share_of_a_run(options.model, options.time), 100 * MAX_SHARE)
            )
        if options.only != "share":
            results.append(("s to find earlier records", look_up_seconds(options.runs), MAX_LOOK_UP_SECONDS))
    for what, value, limit in results:
        print(f"{'met   ' if value < limit else 'MISSED'} {value:.2f} {what} (limit {limit:g})")
    sys.exit(any(value >= limit for _, value, limit in results))


if __name__ == "__main__":
    main()
