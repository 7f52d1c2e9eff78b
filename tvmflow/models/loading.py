"""Load a model, check it, and prepare it for TVM."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path

import onnx

from tvmflow.config.settings import Settings
from tvmflow.domain.model import SEEDED_NOTICE, ModelInfo, by_input_name
from tvmflow.errors import InputError
from tvmflow.models import zoo
from tvmflow.models.arrays import read_arrays
from tvmflow.models.input_shapes import check_input_names, fix_input_shapes
from tvmflow.models.input_uses import uses_of_inputs
from tvmflow.models.limits import check_node_count
from tvmflow.models.onnx_file import Found
from tvmflow.models.precision import round_products
from tvmflow.models.protos import fed_inputs, tensor_spec
from tvmflow.models.python_file import PYTHON_SOURCE, load_python
from tvmflow.models.repair import prepare
from tvmflow.models.samples import complete_samples, given_shapes
from tvmflow.models.saved import LoadedModel, OnnxModel
from tvmflow.models.source_model import fit_to_reference, split_sequences, tidy
from tvmflow.models.sources import find_onnx


def load(settings: Settings, on_gpu: Callable[[], bool] = lambda: False) -> LoadedModel:
    """Raises InputError for whatever is wrong with the model, `--input` or `--data`.

    Only a model with 16-bit floats asks `on_gpu`, so that others load while the target is being looked up.
    """
    if match := PYTHON_SOURCE.fullmatch(settings.model):
        if settings.precision != "model":
            raise InputError(
                "--precision converts ONNX models. In a Python file, give the tensors that type."
            )
        return load_python(Path(match["file"]).expanduser().absolute(), match["function"], settings)
    return _load_onnx(find_onnx(settings.model), settings, on_gpu)


def _load_onnx(found: Found, settings: Settings, on_gpu: Callable[[], bool]) -> OnnxModel:
    source = found.model
    seeded = zoo.is_seeded(source)
    notices = [SEEDED_NOTICE] if seeded else []

    check_node_count(len(source.graph.node))
    names = [value.name for value in fed_inputs(source.graph)]
    check_input_names(settings.input, names, "--input")
    arrays = by_input_name(read_arrays(Path(settings.data)), names) if settings.data else {}
    check_input_names(arrays, names, "--data")
    notices += fix_input_shapes(source.graph, given_shapes(settings.input, arrays))
    if arrays and (missing := [name for name in names if name not in arrays]):
        notices.append(f"--data has no array for {', '.join(map(repr, missing))}: generated values stand in.")

    notices += tidy(source)
    # On a GPU, 16-bit arithmetic is the reason for a 16-bit model.
    repaired = prepare(source, keeps_halves=on_gpu)
    split_sequences(source.graph, repaired.sequences)
    prepared, digest, parameters = repaired.model, _digest(source), _count_parameters(source.graph)
    uses = uses_of_inputs(source.graph, repaired.shapes)
    notices += repaired.notices + fit_to_reference(source, prepared)

    if settings.precision == "float16":
        notices.append(round_products(prepared))

    inputs = tuple(map(tensor_spec, fed_inputs(prepared.graph)))
    info = ModelInfo(
        name=found.name,
        source=found.source,
        sha256=digest,
        weights="seeded" if seeded else "trained" if parameters else "none",
        inputs=inputs,
        outputs=tuple(map(tensor_spec, prepared.graph.output)),
        parameters=parameters,
        training_run_id=found.training_run_id,
    )
    samples = complete_samples(inputs, arrays, uses, settings.seed)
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
