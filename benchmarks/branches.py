"""What `--layout auto` costs as a graph gains parallel branches: it should be linear in time and memory.

python benchmarks/branches.py [BRANCHES ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import psutil
from memory import resident_bytes


def write_model(path: Path, branches: int) -> None:
    """Each branch is a convolution with so few channels that both layouts are worth a try."""
    nodes = "\n".join(f"c{n} = Conv<pads = [1, 1, 1, 1]>(x, w{n}) r{n} = Relu(c{n})" for n in range(branches))
    joined = ", ".join(f"r{n}" for n in range(branches))
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 18]>
        net (float[1,16,64,64] x) => (float[1,{2 * branches},64,64] y) {{
            {nodes}
            y = Concat<axis = 1>({joined})
        }}""")
    random = np.random.default_rng(0)
    for n in range(branches):
        weights = random.standard_normal((2, 16, 3, 3), dtype="float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{n}"))
    onnx.save(model, path)


def measure(branches: int, folder: Path) -> str:
    write_model(folder / "branches.onnx", branches)
    variables = {"MLFLOW_TRACKING_URI": f"sqlite:///{folder / 'mlflow.db'}", "TVMFLOW_HOME": str(folder)}
    command = [
        sys.executable,
        "-m",
        "tvmflow",
        "tune",
        "branches.onnx",
        "--trials",
        "0",
        "--no-reuse",
        "--json",
    ]
    peak = 0
    with psutil.Popen(command, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process))
            time.sleep(0.2)
        summary = json.load(process.stdout)
    layout = next((notice for notice in summary["notices"] if "layout" in notice), "One layout was tried.")
    cells = (branches, f"{summary['seconds']:.0f} s", f"{peak / 2**20:.0f} MB", summary["verified"], layout)
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    print("| Branches | Time | Peak memory, all processes | Verified | Layout |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for count in map(int, sys.argv[1:] or (50, 100, 200)):
            print(measure(count, Path(temporary)), flush=True)
