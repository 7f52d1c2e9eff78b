"""From an ONNX file to a Relax module whose calls remember their ONNX nodes."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from tvmflow.compiler.frontend.converters import CONVERTERS
from tvmflow.compiler.frontend.support import check_supported, source_node
from tvmflow.compiler.lowering.calls import result_types
from tvmflow.cuts.steps import Part, steps_of
from tvmflow.domain.job_stage import in_stage
from tvmflow.domain.model import GraphFacts, TensorSpec


@dataclass(frozen=True)
class Imported:
    module: tvm.IRModule
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    facts: GraphFacts = field(default_factory=GraphFacts, kw_only=True)
    module_hash: str | None = field(default=None, kw_only=True)
    """Of what a Python source returned, weights included."""


@dataclass(frozen=True)
class ImportedEntry:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    facts: GraphFacts
    steps: tuple[Imported | Part, ...]


@in_stage("import")
def import_entry(prepared: Path) -> ImportedEntry:
    model = onnx.load(prepared)
    steps = tuple(step if isinstance(step, Part) else import_onnx(step) for step in steps_of(model))
    types = {spec.name: spec for step in steps if isinstance(step, Imported) for spec in step.outputs}
    weights = {tensor.name for tensor in model.graph.initializer}
    return ImportedEntry(
        tuple(_declared(value) for value in model.graph.input if value.name not in weights),
        tuple(types.get(value.name) or _declared(value) for value in model.graph.output),
        GraphFacts.of(model.metadata_props),
        steps,
    )


@in_stage("import")
def import_onnx(model: onnx.ModelProto) -> Imported:
    try:
        module = to_relax(model)
    except Exception:
        check_supported(model, to_relax)
        raise
    main = module["main"]
    weights = {tensor.name for tensor in model.graph.initializer}
    input_names = [value.name for value in model.graph.input if value.name not in weights]
    output_names = [value.name for value in model.graph.output]
    results = result_types(main.ret_ty)
    return Imported(
        module,
        tuple(_spec(name, param.ty) for name, param in zip(input_names, main.params, strict=True)),
        tuple(_spec(name, result) for name, result in zip(output_names, results, strict=True)),
        facts=GraphFacts.of(model.metadata_props),
    )


def to_relax(model: onnx.ModelProto) -> tvm.IRModule:
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 1)
    # Left to itself, TVM reads a size of 0 as a symbol.
    shapes = {value.name: list(_declared(value).shape) for value in model.graph.input}
    return _NamingImporter(shape_dict=shapes, dtype_dict={}).from_onnx(model.graph, opset)


def typed_tensors(prepared: onnx.ModelProto) -> dict[str, TensorSpec]:
    """Return the tensors of a prepared model: its weights, its inputs, then the rest as they are computed."""
    graph = prepared.graph
    found = {value.name: _declared(value) for value in (*graph.input, *graph.value_info, *graph.output)}
    weights = {
        each.name: TensorSpec(name=each.name, shape=tuple(each.dims), dtype=_dtype(each.data_type))
        for each in graph.initializer
    }
    names = [*(value.name for value in graph.input), *(name for node in graph.node for name in node.output)]
    return weights | {name: found[name] for name in names}


def _declared(value: onnx.ValueInfoProto) -> TensorSpec:
    tensor = value.type.tensor_type
    shape = tuple(dim.dim_value for dim in tensor.shape.dim)
    return TensorSpec(name=value.name, shape=shape, dtype=_dtype(tensor.elem_type))


def _dtype(element_type: int) -> str:
    return onnx.helper.tensor_dtype_to_np_dtype(element_type).name


def _spec(name: str, tensor: relax.TensorType) -> TensorSpec:
    return TensorSpec(name=name, shape=tuple(int(n) for n in tensor.shape.values), dtype=str(tensor.dtype))


class _NamingImporter(ONNXGraphImporter):  # type: ignore[misc]
    def _sanitize_name(self, name: str) -> str:
        """Inputs are passed by position, and their names reach generated source code."""
        return str(self._name_supply.fresh_name("in_" + re.sub(r"\W", "_", name, flags=re.ASCII)))

    def _check_for_unsupported_ops(self, graph: onnx.GraphProto) -> None:
        others = {node.op_type for node in graph.node} - CONVERTERS.keys()
        super()._check_for_unsupported_ops(onnx.GraphProto(node=[{"op_type": name} for name in others]))

    def _convert_operator(self, op_name: str, inputs: Any, attrs: dict[str, Any], opset: int) -> Any:
        span = tvm.ir.Span(tvm.ir.SourceName(source_node(attrs["tvm_custom"]["name"]) or op_name), 0, 0, 0, 0)
        if op_name in CONVERTERS:
            result = self.bb.normalize(CONVERTERS[op_name](inputs, attrs | {"span": span}))
        else:
            result = super()._convert_operator(op_name, inputs, attrs, opset)
        if isinstance(result, relax.Call):
            result = self.bb.normalize(relax.Call(result.op, result.args, result.attrs, result.ty_args, span))
        return result
