"""Tidy the user's model so that ONNX Runtime can run it as the reference. What it computes stays the same."""

from collections.abc import Collection, Mapping, Sequence

import onnx
from google.protobuf.message import EncodeError  # type: ignore[import-untyped]
from onnx import helper, version_converter
from pydantic import JsonValue

from tvmflow.domain.model import FACTS_KEY, GraphFacts
from tvmflow.errors import InputError
from tvmflow.models.byte_inputs import take_as_bytes
from tvmflow.models.input_shapes import declared_axes
from tvmflow.models.protos import ONNX_DOMAINS, default_opset, fed_inputs, tensor_type
from tvmflow.runtime.lengths import lengths_among

# What the oldest ONNX Runtime in the requirements takes. The onnx package writes a later opset by default.
REFERENCE_OPSETS = range(7, 29)
REFERENCE_IR_VERSIONS = range(4, 15)

CONVERSION_ERRORS = (
    RuntimeError,
    ValueError,
    EncodeError,  # The converter takes the model as one message, of up to 2 GiB.
    version_converter.ConvertError,
    onnx.shape_inference.InferenceError,
)


def tidy(model: onnx.ModelProto) -> list[str]:
    """Change the model in place, and return notices."""
    graph, notices = model.graph, []
    if (opset := default_opset(model.opset_import) or 1) < REFERENCE_OPSETS.start and _is_standard(model):
        if not _convert(model, REFERENCE_OPSETS.start):
            raise InputError(
                f"The model's opset, {opset}, is too old to convert. Export it with opset 13 or later."
            )
        graph = model.graph
        notices.append(f"Converted the model from opset {opset}.")
    inputs = fed_inputs(graph)
    if listed := len(graph.input) - len(inputs):
        notices.append(
            f"{listed} of the model's inputs have values in the file, and are taken as constants. "
            "To pass one at run time, name it with --input."
        )
        del graph.input[:]
        graph.input.extend(inputs)
    if optional := [repr(value.name) for value in inputs if value.type.HasField("optional_type")]:
        notices.append(f"The compiled model always takes the optional input {', '.join(optional)}.")
    notices += take_as_bytes(graph)
    model.ir_version = min(max(model.ir_version, REFERENCE_IR_VERSIONS[0]), REFERENCE_IR_VERSIONS[-1])
    # They often hold the shapes of the export, which are wrong for other inputs.
    del graph.value_info[:]
    _name_nodes(graph)
    return notices


def split_sequences(graph: onnx.GraphProto, sequences: Mapping[str, Sequence[str]]) -> None:
    """Put the named items of each output that is a sequence in its place."""
    outputs = onnx.GraphProto()
    for value in graph.output:
        if value.name not in sequences:
            outputs.output.append(value)
            continue
        whole = value.name
        if value.type.HasField("optional_type"):
            whole += "#content"
            graph.node.append(helper.make_node("OptionalGetElement", [value.name], [whole], whole))
        for index, item in enumerate(sequences[value.name]):
            place, number = f"{item}#place", helper.make_tensor("", onnx.TensorProto.INT64, [], [index])
            graph.node.append(helper.make_node("Constant", [], [place], place, value=number))
            graph.node.append(helper.make_node("SequenceAt", [whole, place], [item], item))
            outputs.output.add(name=item)
    del graph.output[:]
    graph.output.extend(outputs.output)


def fit_to_reference(source: onnx.ModelProto, prepared: onnx.ModelProto, *, has_one_shape: bool) -> None:
    """Give the source its outputs' real types and, if it converts, an opset that ONNX Runtime has."""
    types = {value.name: value.type for value in prepared.graph.output}
    open_axes = dict(lengths_among(list(types)).values())
    for declared in source.graph.output:
        tensor = types[declared.name].tensor_type
        if not declared.type.HasField("optional_type") and tensor.elem_type != onnx.TensorProto.STRING:
            declared.type.CopyFrom(types[declared.name])
            if not has_one_shape or any(dim.dim_value < 0 for dim in tensor.shape.dim):
                declared.type.tensor_type.ClearField("shape")
            elif declared.name in open_axes:
                declared.type.tensor_type.shape.dim[open_axes[declared.name]].Clear()
    if (default_opset(source.opset_import) or 0) > REFERENCE_OPSETS[-1]:
        _convert(source, REFERENCE_OPSETS[-1])


def drop_defaults(graph: onnx.GraphProto, names: Collection[str]) -> None:
    """Make plain inputs of those named that have a default, so that a caller's value is used."""
    inputs = {value.name for value in graph.input}
    for index in reversed(range(len(graph.initializer))):
        if (name := graph.initializer[index].name) in names and name in inputs:
            del graph.initializer[index]


def facts_of(model: onnx.ModelProto) -> GraphFacts:
    """Note what fixing the shapes and tidying will hide. A stored source has its notes already."""
    graph, noted = model.graph, GraphFacts.of(model.metadata_props)
    fed = {value.name: tensor_type(value).shape.dim for value in fed_inputs(graph)}
    is_open = [name for name, axes in fed.items() if not axes or axes[0].dim_value <= 0]
    # Before IR version 4 every weight had to be listed as an input, and none could be given.
    has_default = [value.name for value in graph.input if value.name not in fed and model.ir_version >= 4]
    return GraphFacts(
        open_inputs=tuple(dict.fromkeys((*noted.open_inputs, *is_open))),
        declared_axes=declared_axes(graph) | noted.declared_axes,
        constant_inputs=tuple(dict.fromkeys((*noted.constant_inputs, *has_default))),
    )


def metadata_of(model: onnx.ModelProto) -> dict[str, JsonValue]:
    return {entry.key: entry.value for entry in model.metadata_props if not entry.key.startswith("tvmflow.")}


def note_facts(model: onnx.ModelProto, facts: GraphFacts) -> None:
    others = {entry.key: entry.value for entry in model.metadata_props}
    helper.set_model_props(model, others | {FACTS_KEY: facts.model_dump_json()})


def _is_standard(model: onnx.ModelProto) -> bool:
    return any(node.domain in ONNX_DOMAINS for node in model.graph.node)


def _convert(model: onnx.ModelProto, opset: int) -> bool:
    if not model.opset_import:
        model.opset_import.add(domain="", version=1)
    try:
        converted = version_converter.convert_version(model, opset)
    except CONVERSION_ERRORS:
        return False
    model.CopyFrom(converted)
    return True


def _name_nodes(graph: onnx.GraphProto) -> None:
    """Messages and reports point at nodes by name, and ONNX Runtime refuses two of one name."""
    taken: set[str] = set()
    for index, node in enumerate(graph.node):
        while not node.name or node.name in taken:
            node.name = f"{node.name or node.op_type}_{index}"
        taken.add(node.name)
