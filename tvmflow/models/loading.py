"""Load a model, check it, and prepare it for TVM."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path

import onnx

from tvmflow.config.settings import Settings
from tvmflow.domain.build_plan import BuildPlan
from tvmflow.domain.model import RETURNED_FILE, SEEDED_NOTICE, Array, ModelFiles, ModelInfo, by_input_name
from tvmflow.domain.precision import Accuracy
from tvmflow.domain.python_address import python_address
from tvmflow.errors import InputError, MachineError
from tvmflow.files import replacing
from tvmflow.models import zoo
from tvmflow.models.arrays import read_arrays, read_shapes
from tvmflow.models.input_shapes import check_input_names, fix_input_shapes
from tvmflow.models.input_uses import uses_of_inputs
from tvmflow.models.limits import check_node_count
from tvmflow.models.onnx_file import Found, read_onnx, within_protobuf
from tvmflow.models.precision import lowered
from tvmflow.models.protos import default_opset, fed_inputs, tensor_spec
from tvmflow.models.python_file import load_python, load_returned
from tvmflow.models.repair import prepare
from tvmflow.models.repair.node import IR_VERSION, OPSET
from tvmflow.models.sample_set import sample_files, sample_set
from tvmflow.models.samples import complete_samples, given_shapes
from tvmflow.models.saved import LoadedModel, OnnxModel, is_current, saved_files
from tvmflow.models.source_model import (
    drop_defaults,
    facts_of,
    fit_to_reference,
    note_facts,
    split_sequences,
    tidy,
)
from tvmflow.models.sources import find_onnx
from tvmflow.user_code import error_function


def load(
    settings: Settings, on_gpu: Callable[[], bool] = lambda: False, plan: BuildPlan | None = None
) -> LoadedModel:
    """Prepare a model by `plan`, or else by the first plan, which `--input`, `--data` and `--precision` give.

    Raises InputError for whatever is wrong with the model or those options.
    Only a model with 16-bit floats asks `on_gpu`, so that others load while the target is being looked up.
    """
    if address := python_address(settings.model):
        if settings.precision != "model":
            raise InputError(
                "--precision converts ONNX models. In a Python file, give the tensors that type."
            )
        return load_python(Path(address.file).expanduser().absolute(), address.name, settings)
    if Path(settings.model).name == RETURNED_FILE:
        return load_returned(Path(settings.model), settings)
    if settings.precision == "int8" and not (settings.data or plan):
        raise InputError(
            "--precision int8 is calibrated on real inputs. Pass --data FOLDER, with a file for each of 16 "
            "or more samples: numpy.savez('samples/0.npz', NAME=array)."
        )
    if settings.error:
        error_function(settings.error)
    try:
        with within_protobuf():
            return _load_onnx(find_onnx(settings.model), settings, on_gpu, plan)
    except MemoryError:
        raise MachineError(
            "There isn't enough memory to prepare the model. Use smaller shapes, or a larger machine."
        ) from None


def prepare_again(
    folder: Path, settings: Settings, on_gpu: Callable[[], bool], plan: BuildPlan
) -> LoadedModel:
    """Prepare a run's own copy of its source by this plan, and put the result in its place."""
    files = saved_files(folder)
    model = f"{files.source}:{files.function}" if files.function else str(files.source)
    data = str(files.sample_set[0].parent if files.sample_set else files.samples) if settings.data else None
    again = load(settings.changed(model=model, data=data, input={}), on_gpu, plan)
    with replacing(folder) as draft:
        again.save(draft)
    return again


def reopen(folder: Path, settings: Settings, on_gpu: Callable[[], bool], plan: BuildPlan) -> ModelFiles:
    """Return a run's own copy of its model. One that the first release saved is prepared again."""
    saved_files(folder)
    if not is_current(folder):
        prepare_again(folder, settings, on_gpu, plan)
    return saved_files(folder)


def _load_onnx(
    found: Found, settings: Settings, on_gpu: Callable[[], bool], plan: BuildPlan | None
) -> OnnxModel:
    source = found.model
    seeded = zoo.is_seeded(source)
    notices = [SEEDED_NOTICE] if seeded else []

    check_node_count(len(source.graph.node))
    first = sample_files(settings.data)[0] if settings.data else None
    in_data = read_shapes(first) if first else {}
    drop_defaults(source.graph, {*settings.input, *in_data, *(plan.inputs if plan else ())})
    names, facts = [value.name for value in fed_inputs(source.graph)], facts_of(source)
    check_input_names(settings.input, names, "--input")
    in_data = _inputs_among(in_data, names, settings)
    check_input_names(in_data, names, "--data")
    if plan:
        check_input_names(plan.inputs, names, "The build plan")
        fix_input_shapes(source.graph, plan.inputs, facts.declared_axes)
    notices += fix_input_shapes(source.graph, given_shapes(settings.input, in_data))
    arrays = _inputs_among(read_arrays(first), names, settings) if first else {}
    if arrays and (missing := [name for name in names if name not in arrays]):
        notices.append(f"--data has no array for {', '.join(map(repr, missing))}: generated values stand in.")

    notices += tidy(source)
    specs = map(tensor_spec, fed_inputs(source.graph))
    chosen = plan or BuildPlan.first(specs, settings.precision, settings.max_error)
    # On a GPU, 16-bit arithmetic is the reason for a 16-bit model.
    repaired = prepare(source, keeps_halves=lambda: not chosen.widen_halves and on_gpu())
    split_sequences(source.graph, repaired.sequences)
    prepared, digest, parameters = repaired.model, _digest(source), _count_parameters(source.graph)
    uses = uses_of_inputs(source.graph, repaired.shapes)
    notices += repaired.notices
    fit_to_reference(source, prepared)
    note_facts(source, facts)
    note_facts(prepared, facts.model_copy(update={"input_errors": repaired.input_errors}))

    converted = lowered(prepared, chosen) if chosen.lowers else None
    inputs = tuple(map(tensor_spec, fed_inputs(prepared.graph)))
    info = ModelInfo(
        name=found.name,
        source=found.source,
        sha256=digest,
        weights="seeded" if seeded else "trained" if parameters else "none",
        inputs=inputs,
        outputs=tuple(map(tensor_spec, prepared.graph.output[: -1 if repaired.input_errors else None])),
        parameters=parameters,
        training_run_id=found.training_run_id,
        hub_commit=found.hub_commit,
    )
    samples = complete_samples(inputs, arrays, uses, settings.seed)
    private = bool(arrays) and not settings.store_data
    generated = complete_samples(inputs, {}, uses, settings.seed) if private else None
    many, more = sample_set(settings, inputs, uses) if chosen.precision != "model" else ([], [])
    return OnnxModel(
        info,
        (*notices, *more),
        samples,
        private,
        source,
        converted or prepared,
        generated,
        prepared if converted else None,
        many,
        plan=chosen,
        computes_in_halves=repaired.computes_in_halves,
    )


def _inputs_among(arrays: dict[str, Array], names: list[str], settings: Settings) -> dict[str, Array]:
    """The user's own measure of error may need more of a sample, such as its label."""
    named = by_input_name(arrays, names)
    inputs = {name: array for name, array in named.items() if name in names}
    return inputs if settings.error and inputs else named


def accuracy_of(error: float, settings: Settings, files: ModelFiles, simulated: bool) -> Accuracy:
    """Describe an error that was found on the samples that judge."""
    return Accuracy(
        error=error,
        samples=len(files.judging),
        real=bool(settings.data),
        held_out=len(files.sample_set) > 1,
        simulated=simulated,
        measure=settings.error and settings.error.rpartition(":")[2],
    )


def is_repaired_copy(stored: Path, sha256: str) -> bool:
    """Where ONNX Runtime lacked the opset, the first release stored the repaired model as the source."""
    model = onnx.load(stored, load_external_data=False)
    is_like_prepared = (model.ir_version, default_opset(model.opset_import)) == (IR_VERSION, OPSET)
    return is_like_prepared and _digest(read_onnx(stored)) != sha256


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
