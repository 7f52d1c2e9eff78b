"""What a compiled model is held against. Each takes inputs in order, and returns outputs in order."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tvmflow.compiler.measure.samples import Arrays
from tvmflow.cuts import pinning
from tvmflow.cuts.steps import Part, has_parts, steps_of
from tvmflow.domain.environment import Environment
from tvmflow.domain.model import GraphFacts, ModelFiles
from tvmflow.domain.outcome import ReferenceKind
from tvmflow.errors import InputError
from tvmflow.runtime import CallError
from tvmflow.runtime.agreement import comparable
from tvmflow.runtime.model import flatten
from tvmflow.runtime.results import results_of

Outputs = list[NDArray[Any]]
Reference = Callable[[Iterable[NDArray[Any]]], Outputs]
EVALUATOR_OPSET = 21
HALF_TYPES = ("float16", "bfloat16")
KEEP_THEIR_TYPES = re.compile("Cast|Dequantize|EyeLike|If$|Loop|Scan|Sequence|Optional")


class Found(NamedTuple):
    kind: ReferenceKind
    run: Reference
    outputs: Outputs
    """For the inputs that it was found with."""


def onnx_runtime(model: Path | bytes, threads: int, optimise: bool = True) -> Reference:
    """It also runs a prepared model that has parts, step by step. Its outputs are all numbers."""
    import onnx

    try:
        run = plain_onnx_runtime(model, threads, optimise)
    except Exception:
        if not (isinstance(model, Path) and has_parts(onnx.load(model, load_external_data=False))):
            raise
        run = _in_steps(onnx.load(model), threads, optimise)
    return lambda arrays: list(map(comparable, run(arrays)))


def _in_steps(model: Any, threads: int, optimise: bool) -> Reference:
    import onnx

    def opened(step: Any) -> tuple[Reference, Sequence[str], Sequence[Any], Sequence[str]]:
        if not isinstance(step, Part):
            taken, given = ([value.name for value in side] for side in (step.graph.input, step.graph.output))
            return plain_onnx_runtime(step.SerializeToString(), threads, optimise), taken, (), given
        part = onnx.load_from_string(step.content)
        content = pinning.pinned(part).SerializeToString() if pinning.draws(part) else step.content
        return plain_onnx_runtime(content, threads, optimise), step.inputs, step.constants, step.outputs

    steps = list(map(opened, steps_of(model)))
    inputs, outputs = ([value.name for value in side] for side in (model.graph.input, model.graph.output))

    def run(arrays: Iterable[NDArray[Any]]) -> Outputs:
        values = dict(zip(inputs, arrays, strict=True))
        for step, taken, constants, given in steps:
            values.update(zip(given, step([*(values[name] for name in taken), *constants]), strict=True))
        return [values[name] for name in outputs]

    return run


def plain_onnx_runtime(model: Path | bytes, threads: int, optimise: bool = True) -> Reference:
    return calling(plain_session(model, threads, optimise))


def plain_session(model: Path | bytes, threads: int, optimise: bool, on_cuda: bool = False) -> Any:
    """With `optimise`, it is as its own users have it. It runs on the CPU unless it can run on CUDA."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Without VNNI, its quick products of bytes saturate.
        options.add_session_config_entry("session.x64quantprecision", "1")
    wanted = ["CUDAExecutionProvider"] * on_cuda + ["CPUExecutionProvider"]
    providers = [name for name in wanted if name in onnxruntime.get_available_providers()]
    return onnxruntime.InferenceSession(model, options, providers=providers)


def calling(session: Any) -> Reference:
    names = [value.name for value in session.get_inputs()]
    return lambda arrays: list(session.run(None, dict(zip(names, arrays, strict=True))))


def evaluator(
    path: Path,
    widened: Callable[[Callable[..., Any], str], Callable[..., Any]] | None = None,
    operators: Callable[[Any], list[Any]] = lambda _: [],
) -> Reference:
    """ONNX's own definition of each operator, in numpy. It is slow, and knows only their latest meaning.

    `widened` wraps each operator's function, and `operators` gives a model's that take the place of ONNX's.
    """
    import onnx
    from onnx.reference import ReferenceEvaluator

    model = onnx.load(path)
    if any(each.domain in ("", "ai.onnx") and each.version < EVALUATOR_OPSET for each in model.opset_import):
        model = onnx.version_converter.convert_version(model, EVALUATOR_OPSET)
    evaluating = ReferenceEvaluator(model, new_ops=[*operators(model), *_mended_operators(model)])
    for node in _operators_of(evaluating):
        if not KEEP_THEIR_TYPES.search(node.op_type):
            node.run = widened(node.run, node.op_type) if widened else _summing_in_float32(node.run)
    evaluate, names = evaluating.run, [value.name for value in model.graph.input]
    declared = [value.type.tensor_type.elem_type for value in model.graph.output]
    dtypes = [onnx.helper.tensor_dtype_to_np_dtype(each) if each else None for each in declared]

    def run(arrays: Iterable[NDArray[Any]]) -> Outputs:
        with np.errstate(all="ignore"):
            results = evaluate(None, dict(zip(names, arrays, strict=True)))
            return [np.asarray(result, dtype) for result, dtype in zip(results, dtypes, strict=True)]

    return run


def borrowed(model: Any, domain: str, operator_name: str) -> Any:
    """Return an operator for the evaluator that has ONNX Runtime compute each node, in float32."""
    import onnx
    from onnx.reference.op_run import OpRun

    def run(operator: Any, *operands: Any, **_: object) -> tuple[NDArray[Any], ...]:
        node, helper = operator.onnx_node, onnx.helper
        placed = {at: x for at, (name, x) in enumerate(zip(node.input, operands, strict=True)) if name}
        placed |= _unsigned_weights(operator_name, placed)
        names = [f"#{at}" if at in placed else "" for at in range(max(placed) + 1)]
        given = {names[at]: x.astype(np.float32) if x.dtype == np.float64 else x for at, x in placed.items()}
        kinds = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in given.items()}
        inputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items()]
        node = onnx.NodeProto(
            op_type=node.op_type, domain=domain, input=names, output=node.output, attribute=node.attribute
        )
        graph = helper.make_graph(
            [node], "node", inputs, [onnx.ValueInfoProto(name=y) for y in node.output if y]
        )
        alone = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
        results = iter(onnx_runtime(alone.SerializeToString(), 1, optimise=False)(given.values()))
        outputs = (next(results) if name else np.empty(0) for name in node.output)
        is_wide = operands[0].dtype == np.float64
        return tuple(y.astype(np.float64) if is_wide and y.dtype == np.float32 else y for y in outputs)

    return type(operator_name, (OpRun,), {"op_domain": domain, "_run": run})


def _unsigned_weights(operator: str, operands: dict[int, NDArray[Any]]) -> dict[int, NDArray[Any]]:
    """Without VNNI, ONNX Runtime's products of unsigned and signed bytes saturate. Unsigned ones don't."""
    places = {"QGemm": (3, 5), "QLinearConv": (3, 5), "MatMulIntegerToFloat": (1, 5), "QAttention": (1, 7)}
    if (
        operator not in places
        or operands[0].dtype != np.uint8
        or operands[places[operator][0]].dtype != np.int8
    ):
        return {}
    return {at: np.asarray(operands.get(at, np.int8(0)).view("uint8") ^ 0x80) for at in places[operator]}


def _mended_operators(model: Any) -> list[Any]:
    """With `ceil_mode`, the evaluator miscounts an average, and fails on some windows in the padding."""
    from onnx.reference.op_run import OpRun

    class Optional(OpRun):
        """The evaluator's own wraps its value in a list, which nothing unwraps."""

        def _run(self, x: Any = None, **_: Any) -> tuple[Any]:
            return (x,)

    names = {
        node.op_type
        for node in model.graph.node
        if node.op_type.endswith("Pool") and any(a.name == "ceil_mode" and a.i for a in node.attribute)
    }
    is_filled = all(node.input for node in model.graph.node if node.op_type == "Optional")
    return [*(borrowed(model, "", name) for name in sorted(names)), *([Optional] if is_filled else [])]


def _operators_of(evaluating: Any) -> Iterator[Any]:
    for node in evaluating.rt_nodes_:
        yield node
        for attribute in node.onnx_node.attribute:
            if attribute.HasField("g"):
                yield from _operators_of(getattr(node, attribute.name))


def _summing_in_float32(run: Callable[..., Any]) -> Callable[..., Any]:
    """numpy adds 16-bit floats in 16 bits, where a long sum stops growing. We round only the result."""

    def widened(*operands: Any, **options: Any) -> Any:
        halves = [getattr(x, "dtype", None) is not None and x.dtype.name in HALF_TYPES for x in operands]
        if not any(halves):
            return run(*operands, **options)
        wide = (x.astype(np.float32) if is_half else x for x, is_half in zip(operands, halves, strict=True))
        dtype = operands[halves.index(True)].dtype
        return [
            y.astype(dtype) if getattr(y, "dtype", None) == np.float32 else y for y in run(*wide, **options)
        ]

    return widened


def unscheduled(model: ModelFiles, environment: Environment) -> Reference:
    import tvm

    from tvmflow.compiler.codegen.vectoriser import safe_target
    from tvmflow.compiler.frontend.sources import import_model
    from tvmflow.compiler.lowering.legalise import legalise_ops
    from tvmflow.compiler.target.describe import target_that_runs_here

    imported, target = import_model(model), target_that_runs_here(environment)
    with target:
        dispatch = [tvm.relax.backend.DispatchSampling(), tvm.relax.backend.DispatchSortScan()]
        with_kernels = tvm.transform.Sequential([*dispatch, legalise_ops()])(imported.module)
    executable = tvm.compile(with_kernels, safe_target(with_kernels, target))
    main = tvm.runtime.vm.VirtualMachine(executable, tvm.cpu())["main"]
    names = [spec.name for spec in imported.outputs]

    def run(arrays: Iterable[NDArray[Any]]) -> Outputs:
        returned = [tensor.numpy() for tensor in flatten(main(*map(tvm.runtime.tensor, arrays)))]
        return list(results_of(names, returned, imported.facts.input_errors).values())

    return run


def as_results(prepared: Path, run: Reference) -> Reference:
    """Make the run of a prepared model answer as its source does: with no flags, and cut to its lengths."""
    import onnx

    model = onnx.load(prepared, load_external_data=False)
    names, errors = (
        [value.name for value in model.graph.output],
        GraphFacts.of(model.metadata_props).input_errors,
    )
    return lambda arrays: list(results_of(names, run(arrays), errors).values())


def of_prepared(path: Path, threads: int, inputs: Arrays) -> Found | None:
    if (found := of_source(path, threads, inputs)) is None:
        return None
    run = as_results(path, found.run)
    try:
        return Found(found.kind, run, run(inputs.values()))
    except CallError as error:
        raise unusable_samples(str(error)) from None


def of_source(path: Path, threads: int, inputs: Arrays) -> Found | None:
    """Run an ONNX file with none of our repairs. None if nothing can; InputError for unusable inputs."""
    refusal = None
    try:
        run = onnx_runtime(path, threads, optimise=False)
    except Exception:  # It lacks the opset, or a kernel.
        pass
    else:
        try:
            return Found("onnxruntime", run, run(inputs.values()))
        except Exception as error:
            refusal = (
                error if type(error).__name__ in ("InvalidArgument", "Fail", "RuntimeException") else None
            )
    try:
        run = evaluator(path)
        return Found("evaluator", run, run(inputs.values()))
    except Exception:
        if refusal is None:
            return None
    raise unusable_samples(f"ONNX Runtime says: {' '.join(str(refusal).split())}")


def best(model: ModelFiles, environment: Environment, inputs: Arrays) -> Found:
    find = of_prepared if model.is_lowered else of_source
    if not model.function and (found := find(model.arithmetic, environment.threads, inputs)):
        return found
    run = unscheduled(model, environment)
    try:
        return Found("unscheduled" if model.function else "repaired", run, run(inputs.values()))
    except CallError as error:
        raise unusable_samples(str(error)) from None


def attempt(reference: Reference, inputs: Arrays) -> Outputs | None:
    """Inputs that we derived may break a rule of the model's, such as that indices are distinct."""
    try:
        return reference(inputs.values())
    except Exception:
        return None


def unusable_samples(why: str) -> InputError:
    return InputError(f"The sample inputs can't drive this model. Pass real ones with --data. {why}")
