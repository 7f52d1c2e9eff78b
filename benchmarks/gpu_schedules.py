"""Run GPU schedules as OpenCL: on PoCL for their values, and under Oclgrind for races and stray accesses.

python -m benchmarks.gpu_schedules [--seeds 4] [--model yolov11n]
"""

import argparse
import tempfile
from pathlib import Path

from tests.gpu import harness, subjects
from tests.support.workers import ORIN
from tvmflow import models
from tvmflow.config.settings import Settings


def problems_in(label, named, every_block=True):
    wrong, faults = harness.wrong_values(named.values()), harness.faults(named.values(), every_block)
    found = [(name, a or b) for name, a, b in zip(named, wrong, faults, strict=True) if a or b]
    for name, problem in found:
        print(f"  {name}: {problem}")
    print(f"{label}: {len(named) - len(found)} of {len(named)} schedules are sound", flush=True)
    return len(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=4, help="of the shapes of each kind of kernel")
    parser.add_argument("--model", default="yolov11n", help="whose first schedules run too; empty for none")
    options, problems = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed in range(1, options.seeds + 1):
            problems += problems_in(f"Seed {seed}, first", dict(subjects.of_every_kind(seed, folder)))
            problems += problems_in(f"Seed {seed}, searched", dict(subjects.searched(seed, folder, count=3)))
        if options.model:
            files = models.load(Settings(model=options.model, target=ORIN), lambda: True).save(
                folder / "saved"
            )
            named = {key: subjects.constructed(each, folder) for key, each in subjects.workloads_of(files)}
            # Oclgrind would take days for a whole network, so it watches each launch's first and last block.
            problems += problems_in(options.model, named, every_block=False)
    raise SystemExit(problems > 0)


if __name__ == "__main__":
    main()
