"""How far rounding alone moves the outputs of a quantised model.

A value that lies between two steps goes either way with the order of a sum. Each layer makes more such
flips of the ones before it, until most outputs are a step or two off. ONNX Runtime's own integer kernels
differ from its float ones in the same way, so no fixed tolerance fits.
"""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from tvmflow.compiler.check import references
from tvmflow.compiler.check.references import Outputs
from tvmflow.compiler.measure.samples import Arrays
from tvmflow.domain.model import ROUNDS_A_PRODUCT
from tvmflow.runtime import host
from tvmflow.runtime.agreement import Comparison, error_sizes, is_within_noise

SHIFTS = (0.005, -0.005, 0.01, -0.01, 0.02, -0.02)
"""In steps. Each tips over those values that are this near the middle of two."""
SHIFT_PER_STEP = 1e-3
"""A value's own error grows with it, which counts for 16-bit types."""
HALF_STEPS = {onnx.TensorProto.FLOAT16: 2.0**-10, onnx.TensorProto.BFLOAT16: 2.0**-7}


def excuse_rounding(
    checks: list[Comparison], actual: Outputs, expected: Outputs, prepared: Path, inputs: Arrays
) -> list[Comparison]:
    """Pass each failed output whose largest and typical errors are like those that shifted rounding gives."""
    doubtful = [index for index, check in enumerate(checks) if not check.agrees and check.error is not None]
    checks = list(checks)
    for noise in growing_noise(prepared, inputs, doubtful):
        for index in doubtful:
            if is_within_noise(actual[index], expected[index], noise[index]):
                checks[index] = checks[index]._replace(agrees=True, problem=None)
        if all(checks[index].agrees for index in doubtful):
            break
    return checks


def rounds(prepared: Path) -> bool:
    return _shifting(prepared, prepared.stat().st_mtime_ns) is not None


def growing_noise(prepared: Path, inputs: Arrays, outputs: list[int]) -> Iterator[dict[int, NDArray[Any]]]:
    """After each shift, yield the greatest `error_sizes` so far of each of these outputs."""
    noise = {index: np.zeros(2) for index in outputs}
    for plain, shifted in _runs_with_shifted_rounding(prepared, inputs) if outputs else ():
        noise = {index: np.fmax(noise[index], error_sizes(shifted[index], plain[index])) for index in outputs}
        yield noise


def _runs_with_shifted_rounding(prepared: Path, inputs: Arrays) -> Iterator[tuple[Outputs, Outputs]]:
    """A model that quantises nothing gives nothing."""
    if (run := _shifting(prepared, prepared.stat().st_mtime_ns)) is None:
        return
    try:
        plain = run([*inputs.values(), np.zeros((), np.float32)])
    except Exception:  # The plain verdict stands.
        return
    for shift in SHIFTS:
        yield plain, run([*inputs.values(), np.array(shift, np.float32)])


@functools.lru_cache(1)
def _shifting(prepared: Path, _changed: int) -> references.Reference | None:
    model = onnx.load(prepared)
    if not any(map(_step_of, model.graph.node)):
        return None
    _add_shift_input(model.graph)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        onnx.save(model, path := Path(folder, "shifted.onnx"), save_as_external_data=True)
        try:
            return references.onnx_runtime(path, threads=host.most_threads(), optimise=False)
        except Exception:  # ONNX Runtime lacks a kernel.
            return None


def _step_of(node: onnx.NodeProto) -> tuple[float | str, float] | None:
    """Return the distance between the values that a node rounds to: a fixed part, and its input's share."""
    if node.op_type == "Cast" and node.doc_string == ROUNDS_A_PRODUCT:
        return 0.0, HALF_STEPS[node.attribute[0].i]
    if node.op_type == "QuantizeLinear":
        return node.input[1], SHIFT_PER_STEP
    return (1.0, SHIFT_PER_STEP) if node.op_type == "Round" else None


def _add_shift_input(graph: onnx.GraphProto) -> None:
    """Move the input of each node that rounds by a share of its step."""
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *operands: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, operands, [f"#shifted{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    for node in graph.node:
        if step := _step_of(node):
            x = node.input[0]
            fixed, share = (
                add("CastLike", part if isinstance(part, str) else add("Constant", value_float=part), x)
                for part in step
            )
            size = add("Add", add("Mul", add("Abs", x), share), fixed)
            moved = add("Add", x, add("Mul", size, add("CastLike", "#shift", x)))
            node.input[0] = add("Where", add("IsInf", x), x, moved)
        nodes.append(node)
    rewritten = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(rewritten.node)
    graph.input.append(helper.make_tensor_value_info("#shift", onnx.TensorProto.FLOAT, []))
