"""Kill one run at random moments, resume it each time, and check that it ends whole.

python benchmarks/kill_and_resume.py [--kills 50] [--seed 0] [--model NAME] [--ctrl-c] [OPTIONS OF TUNE]
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tvmflow.domain.candidate import Origin
from tvmflow.journal import events
from tvmflow.journal.file import Reader

MOST_ENTRIES = 3
"""Each life gets to write up to this many entries, so that the kills reach every stage."""
LONGEST_PAUSE = 1.5
MOST_SECONDS_TO_END = 5
TRIALS_A_KILL = 3
"""Few enough that the kills also reach the stages after search."""


class Ordeal:
    def __init__(self, folder: Path, tune_arguments: list[str], seed: int, ctrl_c: bool) -> None:
        self.folder = folder
        self.store = f"sqlite:///{folder / 'mlflow.db'}"
        self.first_command = ["tune", *tune_arguments]
        self.random = random.Random(seed)
        self.ctrl_c = ctrl_c
        self.slowest_end = 0.0
        self.stages: Counter[str] = Counter()
        self.problems: list[str] = []

    @property
    def journal(self) -> Path | None:
        return next(self.folder.glob("home/runs/*/journal.jsonl"), None)

    def entries(self) -> list[events.Entry]:
        return list(Reader(self.journal).new_entries()) if self.journal else []

    def lines(self) -> int:
        return self.journal.read_bytes().count(b"\n") if self.journal else 0

    def start(self, *extra: str) -> subprocess.Popen[bytes]:
        command = ["resume", self.journal.parent.name] if self.journal else self.first_command
        variables = {"MLFLOW_TRACKING_URI": self.store, "TVMFLOW_HOME": str(self.folder / "home")}
        with (self.folder / "stdout").open("w") as stdout, (self.folder / "stderr").open("w") as stderr:
            return subprocess.Popen(
                [sys.executable, "-m", "tvmflow", *command, *extra, "--json"],
                cwd=self.folder,
                env=os.environ | variables,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )

    def kill_once(self) -> bool:
        """Return False when the run ended before its moment came."""
        before = self.entries()
        has_finished = bool(before) and getattr(before[-1].event, "exit_status", None) == 0
        process = self.start(*(["--time", "2s"] if has_finished else []))
        # A resume itself writes two entries. One kill in ten comes during start-up instead.
        due = len(before) + 2 + self.random.randint(0, MOST_ENTRIES) if self.random.random() > 0.1 else 0
        while process.poll() is None and self.lines() < due:
            time.sleep(0.05)
        time.sleep(self.random.uniform(0, LONGEST_PAUSE) * (self.random.random() if due else 4))
        if process.poll() is not None:
            self.expect_success(process)
            return False
        workers = psutil.Process(process.pid).children(recursive=True)
        if self.ctrl_c:
            self.interrupt(process, had_lines=len(before))
        process.kill()
        process.wait()
        deadline = time.monotonic() + 10
        while any(map(is_alive, workers)) and time.monotonic() < deadline:
            time.sleep(0.05)
        self.check(not any(map(is_alive, workers)), "a worker outlived its parent")
        after = self.entries()
        self.check(after[: len(before)] == before, "an entry was lost")
        stages = [entry.event.stage for entry in after[len(before) :] if entry.event.type == "stage_entered"]
        if has_finished and not stages and len(after) > len(before) and after[-1].event.type == "run_ended":
            sys.exit("The run has no work left, so more kills would prove nothing. Choose a larger --model.")
        self.stages[stages[-1] if stages else "start-up"] += 1
        return True

    def interrupt(self, process: subprocess.Popen[bytes], had_lines: int) -> None:
        """Signal the whole group, as a terminal does."""
        is_working = self.lines() > had_lines + 1 and self.entries()[-1].event.type != "run_ended"
        start = time.monotonic()
        os.killpg(process.pid, signal.SIGINT)
        process.wait()
        seconds, said = time.monotonic() - start, (self.folder / "stderr").read_text()
        self.slowest_end = max(self.slowest_end, seconds)
        self.check(seconds < MOST_SECONDS_TO_END, f"Ctrl-C took {seconds:.1f} s")
        if is_working:
            is_clean = process.returncode == 130 and "tvmflow resume" in said and "Traceback" not in said
            self.check(is_clean, f"Ctrl-C ended with {process.returncode}:\n{said}")

    def expect_success(self, process: subprocess.Popen[bytes]) -> None:
        if process.wait():
            sys.exit(f"The run exited with {process.returncode}:\n{(self.folder / 'stderr').read_text()}")

    def finish(self) -> dict:
        from mlflow import MlflowClient

        self.expect_success(self.start())
        summary = json.loads((self.folder / "stdout").read_text())
        entries, client = self.entries(), MlflowClient(self.store)
        happenings = [entry.event for entry in entries]
        trials = [
            (event.task, event.workload, event.candidate.model_dump_json(exclude={"trace"}))
            for event in happenings
            if isinstance(event, events.TrialPassed | events.TrialFailed)
            and event.candidate.origin is Origin.SEARCH
        ]
        self.check(summary["verified"], "the model isn't verified")
        self.check(
            [entry.number for entry in entries] == [*range(1, len(entries) + 1)], "an entry is missing"
        )
        self.check(len(set(trials)) == len(trials) == summary["trials"]["total"], "a trial was repeated")
        run = client.get_run(summary["run_id"])
        self.check(run.info.status == "FINISHED", f"the run is {run.info.status}")
        for key in run.data.metrics:
            points = [
                (point.step, point.timestamp) for point in client.get_metric_history(run.info.run_id, key)
            ]
            self.check(len(set(points)) == len(points), f"a point of {key} was logged twice")
        # More time may give a finished run a better model, and so another version.
        logged = {event.registration.version for event in happenings if isinstance(event, events.ModelLogged)}
        versions = {int(version.version) for version in client.search_model_versions()}
        self.check(versions == logged, f"the registry has versions {versions}, and the journal {logged}")
        leftovers = [*self.folder.glob("home/runs/*/scratch"), *self.folder.glob("home/temporary/*/")]
        self.check(not leftovers, f"scratch files remain: {leftovers}")
        return summary

    def check(self, holds: bool, problem: str) -> None:
        if not holds:
            self.problems.append(problem)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default="mobilenetv2", help="a zoo name or an absolute path")
    parser.add_argument("--ctrl-c", action="store_true", help="interrupt the run instead of killing it")
    arguments, others = parser.parse_known_args()
    tune_arguments = [arguments.model, "--trials", str(TRIALS_A_KILL * arguments.kills), *others]
    with tempfile.TemporaryDirectory() as folder:
        ordeal = Ordeal(Path(folder), tune_arguments, arguments.seed, arguments.ctrl_c)
        while ordeal.stages.total() < arguments.kills:
            if ordeal.kill_once():
                print(f"{ordeal.stages.total()} kills: {dict(ordeal.stages)}", flush=True)
        summary = ordeal.finish()
    print(f"{summary['model_uri']}, {summary['trials']['total']} trials.")
    if arguments.ctrl_c:
        print(f"The slowest Ctrl-C took {ordeal.slowest_end:.1f} s.")
    if ordeal.problems:
        sys.exit("\n".join(ordeal.problems))
    print("The model is verified, and the run is consistent.")


if __name__ == "__main__":
    main()
