"""How fast tvmflow's registered models run, beside ONNX Runtime and OpenVINO, and what tuning them costs.

    pip install -e '.[benchmark]' && pip uninstall -y openvino-telemetry
    python benchmarks/speed.py [MODEL ...] [--time 3m] [--stock 2m] [--bfloat16]
    python benchmarks/speed.py --outside --time 1m

Each model is tuned twice in a temporary store, with `--trials 0` and with `--time`. Both versions and both
peers then take short turns in one fresh process. Run nothing else meanwhile.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnx
import psutil
from memory import resident_bytes
from speed_contenders import DEFAULT, time_contenders
from speed_stock import stock_trials
from trained import IN_SUITE, OUTSIDE, TRAINED, exported

from tvmflow.config.merge import settings_from
from tvmflow.domain.candidate import Origin
from tvmflow.domain.precision import percent
from tvmflow.journal.events import TrialPassed
from tvmflow.journal.file import Reader, read_state
from tvmflow.journal.folder import RunFolder
from tvmflow.models import zoo
from tvmflow.registry import flavor
from tvmflow.registry.download import fetched, locate
from tvmflow.registry.stored_source import stored_model
from tvmflow.report.history import History

MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
SUITE = ("yolov11n", "shufflenetv2", "resnet50", "mobilenetv2", "segnet3d", "matmul_add", MINILM, *IN_SUITE)
INPUTS = {MINILM: [f"--input={name}=1x128" for name in ("input_ids", "attention_mask", "token_type_ids")]}


class Tuned:
    """One run of the command line, with its wall time and the peak memory of all its processes."""

    def __init__(self, model, *options):
        command = [sys.executable, "-m", "tvmflow", "tune", model, *INPUTS.get(model, ()), *options, "--json"]
        start, self.peak_bytes = time.perf_counter(), 0
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            process = psutil.Popen(command, stdout=output, stderr=errors)
            while process.poll() is None:
                self.peak_bytes = max(self.peak_bytes, resident_bytes(process))
                time.sleep(0.5)
            output.seek(0)
            errors.seek(0)
            if process.returncode:
                raise subprocess.SubprocessError(f"{' '.join(command)} failed:\n{errors.read()}")
            self.summary = json.load(output)
        self.seconds = time.perf_counter() - start
        self.folder = RunFolder.of(self.summary["run_id"])
        self.state = read_state(self.folder.journal)

    def convolutions(self):
        return [task for task in self.state.tasks.values() if "conv2d" in task.task.operators]

    def convolution_trials_a_minute(self):
        """Count the convolutions' valid trials against all of the search's time, other tasks' included."""
        trials = [row.trial for task in self.convolutions() for row in task.trials]
        valid = sum(isinstance(t, TrialPassed) and t.candidate.origin is Origin.SEARCH for t in trials)
        return 60 * valid / self.state.search_seconds


@contextlib.contextmanager
def other_work():
    """Keep one core busy in spells of a few seconds, as a neighbour would."""
    program = (
        "import random, time\n"
        "while True:\n"
        "    end = time.time() + random.uniform(0.5, 4)\n"
        "    while time.time() < end: pass\n"
        "    time.sleep(random.uniform(0, 2))"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        try:
            yield
        finally:
            process.kill()


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def spread(quartiles, digits=2):
    low, middle, high = (f"{value:.{digits}f}" for value in quartiles)
    return f"{middle} ({low} to {high})"


def benchmark(model, options, folder):
    source = str(in_fresh_process(exported, model)) if model in TRAINED else model
    start = Tuned(source, "--trials=0", "--no-reuse")
    with other_work() if options.busy else contextlib.nullcontext():
        tuned = Tuned(source, f"--time={options.time}", "--no-reuse")
    runs = {"start": start, "tuned": tuned}
    if model == "yolov11n":
        onnx.save(zoo.build(model, seed=1), folder / "retrained.onnx")
        runs["reused"] = Tuned(str(folder / "retrained.onnx"), "--trials=0")
    if options.bfloat16:
        runs["bfloat16"] = Tuned(source, "--trials=0", "--precision=bfloat16")
    uris = {name: run.summary["model_uri"] for name, run in runs.items()}
    environment, stored = tuned.state.start.environment, folder / tuned.summary["run_id"]
    with fetched(locate(uris["tuned"])) as root:
        stored_model(flavor.read_provenance(root), root, stored)
    rounds, errors, peak = in_fresh_process(
        time_contenders, uris, stored / "model", environment, options.seconds
    )
    peer = min(("onnxruntime", "openvino"), key=rounds.seconds)
    ratios = {
        "against the faster peer": rounds.quartiles("tuned", over=peer),
        "against ONNX Runtime": rounds.quartiles("tuned", over="onnxruntime"),
        "--trials 0 against ONNX Runtime": rounds.quartiles("start", over="onnxruntime"),
        "what search adds": rounds.quartiles("tuned", over="start"),
        f"against {DEFAULT}": rounds.quartiles("tuned", over=DEFAULT),
    }
    if options.bfloat16:
        ratios[f"bfloat16 against {DEFAULT}"] = rounds.quartiles("bfloat16", over=DEFAULT)
    flop = sum((task.task.flop or 0) * task.task.calls for task in tuned.state.tasks.values())
    print(f"\n{model} on {environment.device}, {environment.threads} threads")
    print("  ms:", ", ".join(f"{name} {1e3 * rounds.seconds(name):.2f}" for name in rounds.times))
    errors.pop("reused", None)  # It has other weights than the reference.
    print("  error:", ", ".join(f"{name} {percent(error)}" for name, error in errors.items()))
    for label, quartiles in ratios.items():
        print(f"  {label}: {spread(quartiles)}")
    curve = History.of(Reader(tuned.folder.journal).new_entries()).estimated_ms
    told = tuned.summary["search_speedup"] or 1
    drawn, found = curve[0].value / curve[-1].value, ratios["what search adds"][1]
    print(f"  search adds {found:.3f} here, {told:.3f} by the run, and {drawn:.3f} by its curve")
    gflops = flop / rounds.seconds("tuned") / 1e9
    print(f"  share of the measured peak of {peak:.0f} GFLOPS: {gflops / peak:.0%}")
    print(f"  --trials 0 took {start.seconds:.0f} s; tuning took {tuned.seconds:.0f} s", end="")
    print(f" ({tuned.state.search_seconds:.0f} s of search, {tuned.state.valid_trials} valid trials)", end="")
    print(f" and {tuned.peak_bytes / 1e9:.2f} GB; {len(rounds)} rounds", flush=True)
    if reused := runs.get("reused"):
        tasks = reused.summary["tasks"]
        print(f"  new weights: {tasks['reused']} of {tasks['total']} tasks reused, at", end=" ")
        print(f"{spread(rounds.quartiles('reused', over='tuned'))} of the tuned speed")
    if options.stock and model == "yolov11n":
        seconds = settings_from({"model": model, "time": options.stock}).time
        print(f"  valid trials a minute: {tuned.convolution_trials_a_minute():.0f}", end="", flush=True)
        theirs = in_fresh_process(stock_trials, stored / "model", environment, seconds)
        print(f", stock MetaSchedule {theirs:.0f}", flush=True)
    return {label: quartiles[1] for label, quartiles in ratios.items()}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", default=SUITE)
    parser.add_argument("--time", default="3m", help="of each model's search")
    parser.add_argument("--stock", default="2m", help="of stock MetaSchedule on YOLO11n; empty for none")
    parser.add_argument("--seconds", type=float, default=30, help="of each model's alternating rounds")
    parser.add_argument("--outside", action="store_true", help="the trained models outside the suite")
    parser.add_argument("--bfloat16", action="store_true", help="also tune with that and --trials 0")
    parser.add_argument("--busy", action="store_true", help="run another program during each search")
    options = parser.parse_args()
    options.models = OUTSIDE if options.outside else options.models
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options.models = [str(Path(m).resolve()) if Path(m).exists() else m for m in options.models]
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{(folder / 'mlflow.db').as_posix()}"
        os.environ["TVMFLOW_HOME"] = str(folder / "home")
        os.chdir(folder)
        results = [benchmark(model, options, folder) for model in options.models]
    print("\nGeometric means")
    for label in results[0]:
        ratios = [result[label] for result in results]
        print(f"  {label}: {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
