"""Run seeded random graphs through the real loader, against ONNX Runtime, on samples and awkward inputs.

python -m benchmarks.differential [--graphs 5000] [--first SEED] [--only OPERATOR ...] [--keep FOLDER]
"""

import argparse
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from tests.differential.recipes import random_case
from tests.differential.shrinking import shrunk
from tests.differential.trial import FAULTS, Trial, Verdict
from tvmflow.domain.failure import Fault
from tvmflow.execution.local.pool import LocalExecutor


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--graphs", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, nargs="+", help="run just these")
    parser.add_argument("--only", nargs="+", help="draw only these operators")
    parser.add_argument("--target", default="native", help="one that this machine runs, such as cuda")
    parser.add_argument("--whole", action="store_true", help="don't shrink the graphs that fail")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--keep", type=Path, help="gets each fault's smallest model, and its samples")
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    operators, counts = options.only and tuple(options.only), Counter()
    seeds = options.seeds or range(options.first, options.first + options.graphs)
    with (
        LocalExecutor(options.workers, handler="tests.differential.trial:handle") as executor,
        LocalExecutor(1, handler="tests.differential.trial:handle") as shrinker,
    ):
        trials = {seed: Trial(seed=seed, operators=operators, target=options.target) for seed in seeds}
        futures = {seed: executor.submit(trial) for seed, trial in trials.items()}
        for seed, future in futures.items():
            verdict = as_verdict(future.result())
            counts[verdict.kind] += 1
            if verdict.kind != "right":
                print(f"Seed {seed}: {verdict.kind}: {' '.join(verdict.details.split())[:300]}", flush=True)
            if verdict.kind in FAULTS and not options.whole:
                show_smallest(shrinker, trials[seed], random_case(seed, operators), verdict, options.keep)
            if counts.total() % 250 == 0 or counts.total() == len(seeds):
                shares = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
                print(f"{counts.total():,} graphs: {shares}", flush=True)
    raise SystemExit(any(counts[kind] for kind in FAULTS))


def as_verdict(result):
    return (
        Verdict("crashed", f"{result.error_type}: {result.message}") if isinstance(result, Fault) else result
    )


def show_smallest(executor, trial, case, verdict, folder):
    seed = trial.seed
    case = shrunk(
        case, lambda smaller: as_verdict(executor.run(replace(trial, case=smaller))).kind == verdict.kind
    )
    text = onnx.printer.to_text(case.model.graph)
    print("\n".join(f"    {line[:200]}" for line in text.splitlines()), flush=True)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, folder / f"{seed}.onnx")
        np.savez(folder / f"{seed}.npz", **case.samples)


if __name__ == "__main__":
    main()
