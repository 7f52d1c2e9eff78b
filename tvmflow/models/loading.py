"""Load a model, check it, and prepare it for TVM."""

import hashlib
import math
from pathlib import Path

import onnx

from tvmflow.config.settings import Settings
from tvmflow.domain.model import SEEDED_NOTICE, ModelInfo
from tvmflow.models import zoo
from tvmflow.models.arrays import read_arrays
from tvmflow.models.input_shapes import check_input_names, fix_input_shapes
from tvmflow.models.protos import fed_inputs, tensor_spec
from tvmflow.models.python_file import PYTHON_SOURCE, load_python
from tvmflow.models.samples import complete_samples, given_shapes, name_samples
from tvmflow.models.saved import LoadedModel, OnnxModel
from tvmflow.models.sources import Found, find_onnx


def load(settings: Settings) -> LoadedModel:
    """Raises InputError for whatever is wrong with the model, `--input` or `--data`."""
    if match := PYTHON_SOURCE.fullmatch(settings.model):
        return load_python(Path(match["file"]).expanduser().absolute(), match["function"], settings)
    return _load_onnx(find_onnx(settings.model), settings)


def _load_onnx(found: Found, settings: Settings) -> OnnxModel:
    source = found.model
    seeded = zoo.is_seeded(source)
    notices = [SEEDED_NOTICE] if seeded else []

    names = [value.name for value in fed_inputs(source.graph)]
    check_input_names(settings.input, names, "--input")
    arrays = name_samples(read_arrays(Path(settings.data)), names) if settings.data else {}
    notices += fix_input_shapes(source.graph, given_shapes(settings.input, arrays))
    if arrays and (missing := [name for name in names if name not in arrays]):
        notices.append(f"--data has no array for {', '.join(map(repr, missing))}: generated values stand in.")

    prepared = onnx.shape_inference.infer_shapes(source, data_prop=True)

    inputs = tuple(map(tensor_spec, fed_inputs(prepared.graph)))
    parameters = _count_parameters(source.graph)
    info = ModelInfo(
        name=found.name,
        source=found.source,
        sha256=_digest(source),
        weights="seeded" if seeded else "trained" if parameters else "none",
        inputs=inputs,
        outputs=tuple(map(tensor_spec, prepared.graph.output)),
        parameters=parameters,
        training_run_id=found.training_run_id,
    )
    samples = complete_samples(prepared, inputs, arrays, settings.seed)
    return OnnxModel(info, tuple(notices), samples, source, prepared)


def _count_parameters(graph: onnx.GraphProto) -> int:
    constants = [each.t for node in graph.node if node.op_type == "Constant" for each in node.attribute]
    # Shapes and axes are int64, and lone numbers are part of a formula.
    return sum(
        math.prod(tensor.dims)
        for tensor in (*graph.initializer, *constants)
        if tensor.dims and tensor.data_type != onnx.TensorProto.INT64
    )


def _digest(model: onnx.ModelProto) -> str:
    """Hash what the model computes, part by part: a large model is too big for one message."""
    graph, digest = model.graph, hashlib.sha256()
    for parts in (model.opset_import, model.functions, graph.input, graph.node, graph.initializer):
        for part in parts:
            digest.update(part.SerializeToString(deterministic=True))
    digest.update("\0".join(value.name for value in graph.output).encode())
    return digest.hexdigest()
