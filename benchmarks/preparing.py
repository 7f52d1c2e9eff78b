"""Whether the cost of preparing a model is linear in its size: one model against several side by side.

python -m benchmarks.preparing [--model yolov11n] [--copies 10]
"""

import argparse
import tempfile
import time
from pathlib import Path

import onnx
import onnx.compose

from tests.support.first_build import this_machine
from tvmflow import models
from tvmflow.compiler.dispatch import handle
from tvmflow.config.settings import Settings
from tvmflow.domain.jobs import ExtractTasks
from tvmflow.domain.plan import GraphPlan
from tvmflow.models.sources import find_onnx


def side_by_side(model: onnx.ModelProto, copies: int) -> onnx.ModelProto:
    joined = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    for number in range(copies):
        joined.graph.MergeFrom(onnx.compose.add_prefix_graph(model.graph, f"copy{number}/"))
    return joined


def measure(model: onnx.ModelProto) -> tuple[float, float]:
    """Return the CPU seconds of repairing it, and of importing it and extracting its tasks."""
    environment = this_machine()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(model, path)
        start = time.process_time()
        files = models.load(Settings(model=str(path))).save(Path(folder, "saved"))
        repaired = time.process_time()
        handle(ExtractTasks(model=files, graph=GraphPlan(), environment=environment))
        return repaired - start, time.process_time() - repaired


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="yolov11n", help="a zoo name or a path")
    parser.add_argument("--copies", type=int, default=10)
    arguments = parser.parse_args()
    measure(find_onnx(Settings(model="conv_pool")).model)  # The imports aren't counted.
    model, totals = find_onnx(Settings(model=arguments.model)).model, []
    print("| Copies | Nodes | Repairs, CPU s | Import and tasks, CPU s |\n|---|---|---|---|")
    for copies in (1, arguments.copies):
        repairs, tasks = measure(side_by_side(model, copies))
        totals.append(repairs + tasks)
        print(f"| {copies} | {copies * len(model.graph.node):,} | {repairs:.1f} | {tasks:.1f} |", flush=True)
    print(f"{arguments.copies} times the graph costs {totals[1] / totals[0]:.1f} times as much.")


if __name__ == "__main__":
    main()
