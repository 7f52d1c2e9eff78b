"""Inputs of 8-bit floats, which neither TVM nor MLflow's signatures hold, taken as their bytes."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tvmflow.cuts.steps import all_nodes

FLOAT8_TYPES = {number for name, number in onnx.TensorProto.DataType.items() if name.startswith("FLOAT8")}


def take_as_bytes(graph: onnx.GraphProto) -> list[str]:
    """Where such an input is only cast, look its bytes up in a table instead. Return notices."""
    notices = []
    for value in graph.input:
        name, tensor = value.name, value.type.tensor_type
        if tensor.elem_type not in FLOAT8_TYPES:
            continue
        readers = [node for node in all_nodes(graph.node) if name in node.input]
        only_cast = all(
            node.op_type in ("Cast", "CastLike") and name not in node.input[1:] for node in readers
        )
        if not only_cast or any(output.name == name for output in graph.output):
            continue
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        table, places, widened = (f"{name}#{part}" for part in ("table", "places", "widened"))
        values = numpy_helper.from_array(np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32))
        tensor.elem_type = onnx.TensorProto.UINT8
        for node in readers:
            node.input[0] = widened
        graph.node.insert(0, helper.make_node("Constant", [], [table], value=values))
        graph.node.insert(1, helper.make_node("Cast", [name], [places], to=onnx.TensorProto.INT64))
        graph.node.insert(2, helper.make_node("Gather", [table, places], [widened]))
        notices.append(f"The input {name!r} is {dtype.name}. Pass its bytes: array.view('uint8').")
    return notices
