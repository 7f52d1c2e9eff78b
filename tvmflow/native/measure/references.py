"""What a compiled model is held against. Each takes inputs in order, and returns outputs in order."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tvmflow.domain.environment import Environment
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import Given
from tvmflow.native.measure.samples import Arrays
from tvmflow.runtime.model import flatten

Reference = Callable[[Iterable[NDArray[Any]]], list[NDArray[Any]]]


def onnx_runtime(path: Path, threads: int, optimise: bool = True) -> Reference:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    return lambda arrays: list(session.run(None, dict(zip(names, arrays, strict=True))))


def unscheduled(model: ModelFiles, environment: Environment) -> Reference:
    import tvm

    from tvmflow.native.compiler.vectoriser import safe_target
    from tvmflow.native.graph.sources import import_model
    from tvmflow.native.target import target_that_runs_here

    module, target = import_model(model).module, target_that_runs_here(environment)
    with target:
        with_kernels = tvm.relax.transform.LegalizeOps()(module)
    executable = tvm.compile(module, safe_target(with_kernels, target))
    main = tvm.runtime.vm.VirtualMachine(executable, tvm.cpu())["main"]
    return lambda arrays: [tensor.numpy() for tensor in flatten(main(*map(tvm.runtime.tensor, arrays)))]


def coarsest_float(model: ModelFiles) -> str | None:
    """Return the 16-bit float type that an ONNX model has anywhere, or was converted to, if there is one."""
    return _coarsest_in(model.source) or _coarsest_in(model.prepared)


def _coarsest_in(path: Path) -> str | None:
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    used = {tensor.data_type for tensor in graph.initializer}
    used |= {value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)}
    used |= {
        one.i for node in graph.node if node.op_type == "Cast" for one in node.attribute if one.name == "to"
    }
    if onnx.TensorProto.BFLOAT16 in used:
        return "bfloat16"
    return "float16" if onnx.TensorProto.FLOAT16 in used else None


def try_onnx_runtime(
    model: ModelFiles | Given, threads: int, inputs: Arrays, optimise: bool
) -> tuple[Reference, list[NDArray[Any]]] | None:
    """None where there is no ONNX source, or ONNX Runtime has no kernel for one of its nodes or types."""
    if isinstance(model, Given) or model.function:
        return None
    try:
        reference = onnx_runtime(model.source, threads, optimise)
        return reference, reference(inputs.values())
    except Exception as error:
        if type(error).__name__ == "NotImplemented" or any(one.dtype.kind == "V" for one in inputs.values()):
            return None
        raise
