"""Load a model, check it, and prepare it for TVM."""

import dataclasses
import hashlib
import math
import shlex
from collections.abc import Callable
from pathlib import Path

import onnx

from tvmflow.config.settings import Settings
from tvmflow.domain.build_plan import BuildPlan, Case, Convention, NodesRefused
from tvmflow.domain.model import RETURNED_FILE, SEEDED_NOTICE, Array, ModelFiles, ModelInfo, by_input_name
from tvmflow.domain.precision import Accuracy
from tvmflow.domain.resizing import resized
from tvmflow.errors import InputError, MachineError
from tvmflow.files import replacing
from tvmflow.models import pytorch, zoo
from tvmflow.models.arrays import Arrays, read_arrays, read_shapes
from tvmflow.models.entries import OtherEntries, Preparer
from tvmflow.models.input_shapes import Shape, check_input_names, check_shapes, chosen_shapes, write_shapes
from tvmflow.models.input_uses import uses_of_inputs
from tvmflow.models.limits import check_node_count, shape_text
from tvmflow.models.onnx_file import Found, read_onnx, within_protobuf
from tvmflow.models.precision import lowered
from tvmflow.models.protos import default_opset, fed_inputs, tensor_spec
from tvmflow.models.python_file import load_python, load_returned
from tvmflow.models.repair import Cuts, Prepared
from tvmflow.models.repair.node import IR_VERSION, OPSET
from tvmflow.models.rows import Declared, Rows
from tvmflow.models.sample_set import (
    FOR_TUNING,
    GENERATED,
    Limit,
    require_planned_shapes,
    sample_files,
    sample_set,
)
from tvmflow.models.samples import complete_samples, given_shapes
from tvmflow.models.saved import LoadedModel, OnnxModel, is_current, saved_files
from tvmflow.models.source_model import (
    drop_defaults,
    facts_of,
    fit_to_reference,
    metadata_of,
    note_facts,
    split_sequences,
    tidy,
)
from tvmflow.models.sources import find_onnx
from tvmflow.python_address import python_address
from tvmflow.user_code import error_function, require_address, require_function

IN_A_KERNEL = {
    "precision": "In a Python file, give the tensors that type.",
    "axis": "For a kernel, pass each size with --arg.",
    "signature": "A kernel takes named tensors.",
}
STRICT = "Without --strict or --no-resolve, they run in ONNX Runtime, inside the same version."


def load(
    settings: Settings,
    on_gpu: Callable[[], bool] = lambda: False,
    plan: BuildPlan | None = None,
    limit: Limit = FOR_TUNING,
) -> LoadedModel:
    """Prepare a model by `plan`, or else by the first plan, which `--input`, `--data` and `--precision` give.

    Raises InputError for whatever is wrong with the model or those options.
    Only a model with 16-bit floats asks `on_gpu`, so that others load while the target is being looked up.
    """
    address = python_address(settings.model)
    is_kernel = Path(settings.model).name == RETURNED_FILE or (address and not pytorch.is_its_file(address))
    if settings.reference:
        require_function(settings.reference, "--reference")
    if is_kernel:
        for flag in ("precision", "axis", "signature"):
            if getattr(settings, flag) != Settings.model_fields[flag].default:
                raise InputError(f"--{flag} is for ONNX and PyTorch models. {IN_A_KERNEL[flag]}")
        if address is None:
            return load_returned(Path(settings.model), settings, limit)
        return load_python(Path(address.file).expanduser().absolute(), address.name, settings, limit)
    if settings.arg and not (address or plan or Path(settings.model).name == pytorch.EXPORTED):
        raise InputError(f"--arg passes arguments to a FILE.py:FUNCTION, and {settings.model} is none.")
    if settings.precision == "int8" and not (settings.data or plan):
        raise InputError(
            "--precision int8 is calibrated on real inputs. Pass --data FOLDER, with a file for each of 16 "
            "or more samples: numpy.savez('samples/0.npz', NAME=array)."
        )
    if settings.error:
        error_function(settings.error)
    try:
        with within_protobuf():
            return _load_onnx(find_onnx(settings), settings, on_gpu, plan, limit)
    except MemoryError:
        raise MachineError(
            "There isn't enough memory to prepare the model. Use smaller shapes, or a larger machine."
        ) from None


def prepare_again(
    folder: Path, settings: Settings, on_gpu: Callable[[], bool], plan: BuildPlan
) -> LoadedModel:
    """Prepare a run's own copy of its source by this plan, and put the result in its place."""
    files = saved_files(folder, whole=False)
    model = f"{files.source}:{files.function}" if files.function else str(files.original)
    data = str(files.sample_set[0].parent if files.sample_set else files.samples) if settings.data else None
    again = load(settings.changed(model=model, data=data, input={}, axis={}), on_gpu, plan)
    if files.by_pytorch and isinstance(again, OnnxModel):
        again = dataclasses.replace(again, by_pytorch=files.by_pytorch.read_bytes())
    with replacing(folder) as draft:
        again.save(draft)
    return again


def reopen(folder: Path, settings: Settings, on_gpu: Callable[[], bool], plan: BuildPlan) -> ModelFiles:
    """Return a run's own copy of its model. One that isn't current is prepared again."""
    saved_files(folder, whole=False)
    if not is_current(folder):
        prepare_again(folder, settings, on_gpu, plan)
    return saved_files(folder)


def _load_onnx(
    found: Found, settings: Settings, on_gpu: Callable[[], bool], plan: BuildPlan | None, limit: Limit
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
    check_input_names(plan.inputs if plan else (), names, "The build plan")
    declared = {name: facts.declared_axes[name] for name in names}
    rows = Rows.of(in_data, declared, {**(plan.inputs if plan else {}), **settings.input})

    def checked_shapes(rows: Rows) -> dict[str, Shape]:
        given = given_shapes(settings.input, rows.sample_shapes or found.shapes_beside(settings.input))
        check_shapes(plan.inputs if plan and not plan.axes else facts.declared_axes, given)
        return given

    is_chosen = bool(plan or settings.axis or rows.cuts.keys() & settings.input.keys())
    is_a_guess = not is_chosen and rows.is_a_guess(declared)
    given = checked_shapes(Rows(in_data, {}) if is_a_guess else rows)
    arrays = _inputs_among(read_arrays(first), names, settings) if first else {}
    told = tidy(source)
    if is_a_guess:
        rows = rows if rows.are_independent(source, arrays, settings.threads or 1) else Rows(in_data, {})
        given = checked_shapes(rows)
    if len(rows) > 1:
        notices.append(_as_samples(rows, declared, is_free=not is_chosen))
    arrays = rows.sample(arrays, 0)
    if arrays and (missing := [name for name in names if name not in arrays]):
        notices.append(f"--data has no array for {', '.join(map(repr, missing))}: generated values stand in.")
    arrays = arrays or found.examples

    notices += told
    # On a GPU, 16-bit arithmetic is the reason for a 16-bit model.
    preparer = Preparer(
        source,
        declared,
        lambda: not (plan and plan.widen_halves) and on_gpu(),
        _cuts(settings, plan),
    )
    chosen, told = _plan(preparer, found, settings, plan, given, arrays)
    cases = chosen.cases or (Case(inputs=chosen.inputs),)
    repaired, others, refused = preparer(cases[0]), OtherEntries(), {}
    inputs = tuple(map(tensor_spec, fed_inputs(repaired.model.graph)))
    outputs = tuple(map(tensor_spec, repaired.model.graph.output[: -1 if repaired.input_errors else None]))
    uses = uses_of_inputs(source.graph, repaired.shapes)

    def finished(case: Case, prepared: Prepared) -> onnx.ModelProto | None:
        """Return the lowered model, if the plan lowers it."""
        refused.update({node.name: node for node in prepared.refused})
        own = {"input_errors": prepared.input_errors, "values": case.values, "axes": chosen.axes}
        note_facts(prepared.model, facts.model_copy(update=own))
        return lowered(prepared.model, chosen) if chosen.lowers else None

    converted = finished(cases[0], repaired)
    for case in cases[1:]:
        prepared = _prepared_for(preparer, case, chosen)
        others.add(finished(case, prepared) or prepared.model)
    chosen = chosen.changed(cuts=tuple(refused))

    write_shapes(source.graph, preparer.declared if chosen.cases else chosen.inputs)
    split_sequences(source.graph, repaired.sequences)
    digest, weights_digest = _digests(source)
    fit_to_reference(source, repaired.model, has_one_shape=not chosen.cases)
    note_facts(source, facts)
    if chosen.cases or chosen.convention:
        digest = hashlib.sha256(
            f"{weights_digest} {chosen.shapes_text} {chosen.convention}".encode()
        ).hexdigest()
    parameters = _count_parameters(source.graph)
    info = ModelInfo(
        name=found.name,
        source=found.source,
        sha256=digest,
        weights_sha256=weights_digest,
        weights="seeded" if seeded else "trained" if parameters else "none",
        inputs=inputs,
        outputs=outputs,
        parameters=parameters,
        training_run_id=found.training_run_id,
        hub_commit=found.hub_commit,
        function=found.function,
        arguments=settings.arg,
        metadata=metadata_of(source) | found.metadata,
    )

    def completed(given: Arrays, seed: int = settings.seed) -> Arrays:
        shapes, values = cases[0].inputs, cases[0].values
        fitted = resized(given, shapes) if chosen.axes or not first else given
        return resized(complete_samples(inputs, fitted, uses, seed), shapes, chosen.axes, values)

    def as_sample(own: Arrays) -> Arrays:
        """Labels stay for `--error`. A sample keeps its sizes, unless it is to calibrate the first entry."""
        require_planned_shapes(own := by_input_name(own, names), chosen)
        if chosen.axes and chosen.precision == "model" and own.keys() >= set(names):
            return complete_samples(inputs, own, uses, settings.seed)
        return own | completed(own)

    def rows_of(shapes: dict[str, Shape]) -> Rows:
        return Rows.of(_inputs_among(shapes, names, settings), declared, chosen.inputs)

    private = bool(arrays) and not (first and settings.store_data)
    many, more = sample_set(settings.data, rows_of, as_sample, limit) if settings.data else ({}, [])
    if chosen.precision != "model":
        many = many or {number: completed({}, settings.seed + number) for number in range(GENERATED)}
    elif len(many) == 1 and not chosen.axes:
        many = {}
    return OnnxModel(
        info,
        (*notices, *told, *repaired.notices, *more),
        completed(arrays),
        private,
        source,
        converted or repaired.model,
        completed({}) if private else None,
        repaired.model if converted else None,
        others,
        found.by_pytorch,
        plan=chosen,
        sample_set=many,
        computes_in_halves=repaired.computes_in_halves,
        refused=tuple(refused.values()),
        reference=settings.reference,
    )


def _as_samples(rows: Rows, declared: Declared, is_free: bool) -> str:
    notice = f"The rows of the --data file are {len(rows):,} samples, since it has more than the model takes."
    name, (axis, taken) = next(iter(rows.cuts.items()))
    if is_free and taken and isinstance((declared[name] or ())[axis], str):
        flags = " ".join(f"--input {shlex.quote(f'{x}={shape_text(rows.shapes[x])}')}" for x in rows.cuts)
        return f"{notice} To compile for all of them at once, add {flags}"
    return notice


def _cuts(settings: Settings, plan: BuildPlan | None) -> Cuts:
    if settings.strict or not settings.resolve:
        return Cuts(STRICT)
    return Cuts(None, plan.cuts if plan else ())


def _plan(
    preparer: Preparer,
    found: Found,
    settings: Settings,
    plan: BuildPlan | None,
    given: dict[str, Shape],
    data: Arrays,
) -> tuple[BuildPlan, list[str]]:
    """A plan that is given stays as it is, unless `--axis` asks for other sizes."""
    if plan and not settings.axis:
        return plan.changed(inputs=chosen_shapes(preparer.declared, plan.inputs, {})[0]), []
    if plan:
        kept = {axis.name: axis.text for axis in plan.axes if axis.high is not None}
        settings, given = settings.changed(axis=kept | settings.axis), {**plan.inputs, **given}
    convention, notices = (plan.convention, []) if plan else _convention(found, settings)
    shaped, told = preparer.planned(settings, given, data, any_rows=convention is not None)
    base = plan or BuildPlan.first((), settings.precision, settings.max_error)
    changes = {"inputs": shaped.inputs, "axes": shaped.axes, "cases": shaped.cases, "convention": convention}
    return base.changed(**changes), [*notices, *told]


def _convention(found: Found, settings: Settings) -> tuple[Convention | None, list[str]]:
    if settings.signature == "source" and found.convention is None:
        raise InputError(
            f"--signature source keeps the signature of an MLflow model, and {found.source} is none. "
            "Give the model's models:/ or runs:/ address."
        )
    if settings.signature == "source" or found.convention is None:
        return found.convention, []
    return None, [
        "The compiled model takes and returns named tensors. To keep the signature of its source, so that "
        "callers change only the address, tune it with --signature source."
    ]


def _prepared_for(preparer: Preparer, case: Case, plan: BuildPlan) -> Prepared:
    try:
        return preparer(case)
    except NodesRefused as error:
        sizes = ", ".join(f"{axis.name}={axis.size_in(case.inputs)}" for axis in plan.axes)
        raise InputError(f"The model can't be compiled for {sizes}. Leave that size out. {error}") from None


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
        measure=settings.error and require_address(settings.error, "--error").name,
    )


def is_repaired_copy(stored: Path, sha256: str) -> bool:
    """Where ONNX Runtime lacked the opset, the first release stored the repaired model as the source."""
    model = onnx.load(stored, load_external_data=False)
    is_like_prepared = (model.ir_version, default_opset(model.opset_import)) == (IR_VERSION, OPSET)
    return is_like_prepared and _digests(read_onnx(stored))[0] != sha256


def _count_parameters(graph: onnx.GraphProto) -> int:
    constants = [each.t for node in graph.node if node.op_type == "Constant" for each in node.attribute]
    # Shapes and axes are int64, and lone numbers are part of a formula.
    return sum(
        math.prod(tensor.dims)
        for tensor in (*graph.initializer, *constants)
        if tensor.dims and tensor.data_type != onnx.TensorProto.INT64
    )


def _digests(model: onnx.ModelProto) -> tuple[str, str]:
    """Hash what the model computes, with its input shapes and without. It is too big for one message."""
    graph, whole, weights = model.graph, hashlib.sha256(), hashlib.sha256()
    sides = (model.opset_import, model.functions, graph.input, graph.node, graph.initializer)
    for number, parts in enumerate(sides):
        for part in parts:
            whole.update(content := part.SerializeToString(deterministic=True))
            weights.update(repr(tensor_spec(part).changed(shape=())).encode() if number == 2 else content)
    for digest in (whole, weights):
        digest.update("\0".join(value.name for value in graph.output).encode())
    return whole.hexdigest(), weights.hexdigest()
