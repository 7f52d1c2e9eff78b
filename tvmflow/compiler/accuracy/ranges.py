"""Calibration: the values that a model's tensors take on the samples."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tvmflow.compiler.check import references
from tvmflow.compiler.measure.samples import read
from tvmflow.domain.precision_jobs import ObserveRanges


def observe_ranges(job: ObserveRanges) -> dict[tuple[str, int], tuple[list[float], list[float]]]:
    """The model itself reduces each tensor, so that they needn't all be held at once."""
    model = onnx.load(job.model.unlowered)
    graph = model.graph
    values = (*graph.input, *graph.value_info, *graph.output)
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in values}
    del graph.output[:]

    def add(operator: str, *operands: str, **attributes: Any) -> str:
        graph.node.append(
            onnx.helper.make_node(operator, operands, [f"#range{len(graph.node)}"], **attributes)
        )
        return str(graph.node[-1].output[0])

    zero, infinity = (add("Constant", value_float=value) for value in (0.0, np.inf))
    for name, axis in job.tensors:
        finite = add("Where", add("Less", add("Abs", name), infinity), name, zero)
        axes = add("Constant", value_ints=[other for other in range(ranks[name]) if other != axis])
        for end in ("ReduceMin", "ReduceMax"):
            graph.output.add(name=add(end, finite, axes, keepdims=0))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        onnx.save(model, path := Path(folder, "ranges.onnx"), save_as_external_data=True)
        run = references.onnx_runtime(path, job.environment.threads, optimise=False)
        found = [run(sample[value.name] for value in graph.input) for sample in map(read, job.samples)]
    return {
        tensor: (
            np.min([each[2 * number] for each in found], axis=0).tolist(),
            np.max([each[2 * number + 1] for each in found], axis=0).tolist(),
        )
        for number, tensor in enumerate(job.tensors)
    }
