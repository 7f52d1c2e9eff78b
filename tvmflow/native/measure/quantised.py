"""How far rounding alone moves the outputs of a quantised model.

A value that lies between two steps goes either way with the order of a sum. Each layer makes more such
flips of the ones before it, until most outputs are a step or two off. ONNX Runtime's own integer kernels
differ from its float ones in the same way, so no fixed tolerance fits.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from tvmflow.domain.outcome import OutputCheck
from tvmflow.native.measure import references
from tvmflow.native.measure.agreement import scaled_errors
from tvmflow.native.measure.samples import Arrays

Outputs = list[NDArray[Any]]

SHIFTS = (0.005, -0.005, 0.01, -0.01, 0.02, -0.02)
"""In steps. Each tips over those values that are this near the middle of two."""
SHIFT_PER_STEP = 1e-3
"""A value's own error grows with it, which counts for 16-bit types."""


def excuse_rounding(
    checks: list[OutputCheck], actual: Outputs, expected: Outputs, prepared: Path, inputs: Arrays
) -> list[OutputCheck]:
    """Pass each failed output whose largest and typical errors are like those that shifted rounding gives."""
    noise = {
        index: np.zeros(2)
        for index, check in enumerate(checks)
        if not check.agrees and check.error is not None
    }
    if not noise:
        return checks
    checks = list(checks)
    for plain, shifted in _runs_with_shifted_rounding(prepared, inputs):
        for index in list(noise):
            noise[index] = np.fmax(noise[index], _sizes(shifted[index], plain[index]))
            if np.all(_sizes(actual[index], expected[index]) <= _margins(actual[index].size) * noise[index]):
                checks[index] = checks[index].model_copy(update={"agrees": True, "problem": None})
                del noise[index]
        if not noise:
            break
    return checks


def _margins(values: int) -> NDArray[Any]:
    """The typical error of many values varies little from one rounding to another."""
    return np.array([3, 1.5 + 3 / np.sqrt(values)])


def _sizes(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[Any]:
    errors = scaled_errors(actual, expected)
    return np.array([errors.max(), np.sqrt(np.square(errors).mean())])


def _runs_with_shifted_rounding(prepared: Path, inputs: Arrays) -> Iterator[tuple[Outputs, Outputs]]:
    """The repairs have made a Round of every kind of quantising. A model without one gives nothing."""
    model = onnx.load(prepared)
    if not any(node.op_type == "Round" for node in model.graph.node):
        return
    _add_shift_input(model.graph)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "shifted.onnx")
        onnx.save(model, path, save_as_external_data=True)
        try:
            run = references.onnx_runtime(path, threads=1, optimise=False)
            plain = run([*inputs.values(), np.zeros((), np.float32)])
        except Exception:  # ONNX Runtime lacks a kernel, so the plain verdict stands.
            return
        for shift in SHIFTS:
            yield plain, run([*inputs.values(), np.array(shift, np.float32)])


def _add_shift_input(graph: onnx.GraphProto) -> None:
    """Make each Round(x) a Round(x + shift * (1 + SHIFT_PER_STEP * |x|))."""
    nodes = [helper.make_node("Constant", [], ["#rate"], value_float=SHIFT_PER_STEP)]
    for node in graph.node:
        if node.op_type == "Round":
            x = node.input[0]
            rate, shift, size, share, extra, moved = (f"{node.output[0]}#{step}" for step in range(6))
            nodes += [
                helper.make_node("CastLike", ["#rate", x], [rate]),
                helper.make_node("CastLike", ["#shift", x], [shift]),
                helper.make_node("Abs", [x], [size]),
                helper.make_node("Mul", [size, rate], [share]),
                helper.make_node("Mul", [share, shift], [extra]),
                helper.make_node("Sum", [x, shift, extra], [moved]),
            ]
            node.input[0] = moved
        nodes.append(node)
    rewritten = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(rewritten.node)
    graph.input.append(helper.make_tensor_value_info("#shift", onnx.TensorProto.FLOAT, []))
