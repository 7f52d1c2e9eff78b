"""From an ONNX file to a Relax module whose calls remember their ONNX nodes."""

import warnings
from dataclasses import dataclass
from typing import Any

import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from tvmflow.domain.model import ModelFiles, TensorSpec


@dataclass(frozen=True)
class Imported:
    module: tvm.IRModule
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]


def import_onnx(files: ModelFiles) -> Imported:
    model = onnx.load(files.prepared)
    module = to_relax(model)
    main = module["main"]
    weights = {tensor.name for tensor in model.graph.initializer}
    input_names = [value.name for value in model.graph.input if value.name not in weights]
    output_names = [value.name for value in model.graph.output]
    results = main.ret_ty.fields if isinstance(main.ret_ty, relax.TupleType) else [main.ret_ty]
    return Imported(
        module,
        tuple(_spec(name, param.ty) for name, param in zip(input_names, main.params, strict=True)),
        tuple(_spec(name, result) for name, result in zip(output_names, results, strict=True)),
    )


def to_relax(model: onnx.ModelProto) -> tvm.IRModule:
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about renamed inputs, which are passed by position.
        return _NamingImporter().from_onnx(model.graph, opset)


def onnx_node(call: relax.Expr) -> str | None:
    """Return the name of the ONNX node that a call came from."""
    return str(call.span.source_name.name) if call.span and call.span.source_name else None


def _spec(name: str, tensor: relax.TensorType) -> TensorSpec:
    return TensorSpec(name=name, shape=tuple(int(n) for n in tensor.shape.values), dtype=str(tensor.dtype))


class _NamingImporter(ONNXGraphImporter):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(shape_dict={}, dtype_dict={})

    def _convert_operator(self, op_name: str, inputs: Any, attrs: dict[str, Any], opset: int) -> Any:
        span = tvm.ir.Span(tvm.ir.SourceName(attrs["tvm_custom"]["name"] or op_name), 0, 0, 0, 0)
        result = super()._convert_operator(op_name, inputs, attrs, opset)
        if isinstance(result, relax.Call):
            result = self.bb.normalize(relax.Call(result.op, result.args, result.attrs, result.ty_args, span))
        return result
