"""Which outputs were rounded to 16 bits on their way, and so get that type's tolerance."""

import onnx
from onnx import TensorProto

from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import Given
from tvmflow.domain.outcome import Library
from tvmflow.runtime.agreement import TOLERANCES

HALVES: dict[int | None, str] = {TensorProto.FLOAT16: "float16", TensorProto.BFLOAT16: "bfloat16"}
DECISIONS = (TensorProto.BOOL, TensorProto.INT64)
"""A mask or an index is right or wrong. It hands no rounding error on."""


def precisions_of(model: ModelFiles | Given, library: Library) -> dict[str, str]:
    """Return the coarsest 16-bit type on each output's path, for those that have one."""
    if isinstance(model, ModelFiles):
        return (
            {}
            if model.function
            else half_types_on_paths(onnx.load(model.unlowered, load_external_data=False))
        )
    # A script's graph isn't known. Only where all its floats come in 16 bits does every path start so.
    floats = [spec.dtype for spec in library.inputs if spec.dtype in TOLERANCES]
    finest = min(floats, key=TOLERANCES.__getitem__, default="")
    return {spec.name: finest for spec in library.outputs if finest in HALVES.values()}


def half_types_on_paths(prepared: onnx.ModelProto) -> dict[str, str]:
    """For each tensor. Where the repairs compute 16-bit nodes in float32, a Cast still ends the stretch."""
    graph = prepared.graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    found: dict[str, str] = {}
    for node in graph.node:
        for name in node.output:
            on_path = list(filter(None, (HALVES.get(types.get(name)), *map(found.get, node.input))))
            if on_path and types.get(name) not in DECISIONS:
                found[name] = max(on_path, key=TOLERANCES.__getitem__)
    return found
