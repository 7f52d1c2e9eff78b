"""How often `compare --measure local` calls equal builds level, and finds a real difference of 5%.

    python -m benchmarks.side_by_side [--tries 10]

Two runs build a chain of 20 convolutions with the same schedules. A third has 21, and so 5% more work.
Exits with 1 unless each answer is right in nine tries of ten.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import tvmflow
from benchmarks.look_up import empty_store

CHANNELS, SIDE = 64, 40


def chain(layers, path):
    """Each layer keeps the size of its values."""
    random, nodes, weights = np.random.default_rng(0), [], []
    for n in range(layers):
        weight = random.normal(0, (2 / (9 * CHANNELS)) ** 0.5, (CHANNELS, CHANNELS, 3, 3)).astype("float32")
        weights.append(onnx.numpy_helper.from_array(weight, f"w{n}"))
        nodes.append(helper.make_node("Conv", [f"x{n}", f"w{n}"], [f"c{n}"], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"c{n}"], [f"x{n + 1}"]))
    x, y = (
        helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [1, CHANNELS, SIDE, SIDE])
        for n in (0, layers)
    )
    graph = helper.make_graph(nodes, "chain", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=10)
    tries, missed = parser.parse_args().tries, False
    with empty_store("sqlite"), tempfile.TemporaryDirectory() as name:
        short, long = (chain(layers, Path(name, f"chain{layers}.onnx")) for layers in (20, 21))
        first = tvmflow.tune(short, trials=0, layout="channels_last")
        for model, wanted in ((short, "level"), (long, "slower")):
            other, started = tvmflow.tune(model, records=first.run_id), time.perf_counter()
            found = [
                tvmflow.compare([first, other], measure="local").attrs["runs"][1]["against_first"]
                for _ in range(tries)
            ]
            right = sum(each["verdict"] == wanted for each in found)
            missed |= right < 0.9 * tries
            changes = ", ".join(f"{each['change']:+.1%}" for each in found)
            seconds = (time.perf_counter() - started) / tries
            print(f"{wanted} in {right} of {tries} tries, of {seconds:.0f} s each: {changes}", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
