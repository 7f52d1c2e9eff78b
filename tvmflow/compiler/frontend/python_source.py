"""What a user's `FILE.py:FUNCTION` returns: TE tensors, a PrimFunc, a Schedule or a Relax module."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax, s_tir, te, tirx

from tvmflow.compiler.frontend.importer import Imported
from tvmflow.compiler.frontend.lone_kernel import LoneKernel, wrap_kernel
from tvmflow.compiler.lowering.calls import kernels, result_types
from tvmflow.compiler.workload import trace_json
from tvmflow.domain.model import TensorSpec
from tvmflow.errors import InputError, did_you_mean
from tvmflow.user_code import call_function


def import_python(path: Path, function: str, arguments: Mapping[str, object] | None = None) -> Imported:
    with remembering_schedules() as starts:
        value = call_function(path, function, arguments)
    return import_value(value, starts, f"{path.name}:{function}")


def import_value(value: Any, starts: Sequence[tvm.IRModule], subject: str) -> Imported:
    """`starts` has the modules that Schedules started from while `subject` made the value."""
    try:
        return _import(value, starts)
    except InputError as error:
        raise InputError(f"{subject} {error}") from None


def _import(value: Any, starts: Sequence[tvm.IRModule]) -> Imported:
    if isinstance(value, s_tir.Schedule):
        return _from_schedule(value, starts)
    if isinstance(value, tirx.PrimFunc):
        return wrap_kernel(value)
    items = list(value) if isinstance(value, list | tuple) else [value]
    if items and all(isinstance(item, te.Tensor) for item in items):
        return wrap_kernel(te.create_prim_func(_with_placeholders(items)))
    if len(items) in (1, 2) and isinstance(items[0], relax.Function):
        items[0] = tvm.IRModule({"main": items[0]})
    if len(items) in (1, 2) and isinstance(items[0], tvm.IRModule):
        if len(kernels(items[0])) == len(items[0].functions):
            return wrap_kernel(_entry(items[0], tirx.PrimFunc)[1])
        return _from_relax(*items)
    raise InputError(
        f"returned {'None' if value is None else f'a {type(value).__name__}'}. It must return TE tensors, a "
        "PrimFunc, a Schedule, a Relax module, or a Relax module and its weights. For a PyTorch module, "
        "the file must import torch, and not tvm."
    )


@contextlib.contextmanager
def remembering_schedules() -> Iterator[list[tvm.IRModule]]:
    """Collect the modules that Schedules start from, since a Schedule keeps only the latest."""
    starts: list[tvm.IRModule] = []
    construct = s_tir.Schedule.__init__

    def remember(schedule: s_tir.Schedule, *args: Any, **kwargs: Any) -> None:
        construct(schedule, *args, **kwargs)
        starts.append(schedule.mod)

    s_tir.Schedule.__init__ = remember
    try:
        yield starts
    finally:
        s_tir.Schedule.__init__ = construct


def _from_schedule(schedule: s_tir.Schedule, starts: Sequence[tvm.IRModule]) -> LoneKernel:
    name, scheduled = _entry(schedule.mod, tirx.PrimFunc)
    if not starts:  # It was made before the call, so its result is all there is to start from.
        return wrap_kernel(scheduled, json.dumps([[], []]))
    for start in reversed(starts):
        with contextlib.suppress(Exception):  # It is the start of another schedule.
            again = s_tir.Schedule(start)
            schedule.trace.apply_to_schedule(again, remove_postproc=False)
            tvm.ir.assert_structural_equal(again.mod[name], scheduled)
            instructions, decisions = json.loads(trace_json(schedule))
            for kind, _, attributes, _ in instructions:
                if kind == "GetSBlock":
                    attributes[1] = "main"
            return wrap_kernel(start[name], json.dumps([instructions, decisions]))
    raise InputError(
        "returned a Schedule whose steps can't be replayed. Make it with tvm.s_tir.Schedule(...), "
        "and change it only through its own methods."
    )


def _with_placeholders(tensors: list[te.Tensor]) -> list[te.Tensor]:
    """Add the inputs that were left out, in the order of their first use."""
    found: list[te.Tensor] = []

    def visit(tensor: te.Tensor) -> None:
        if not any(tensor == other for other in found):
            found.append(tensor)
            for source in tensor.op.input_tensors:
                visit(source)

    for tensor in tensors:
        visit(tensor)
    inputs = [tensor for tensor in found if isinstance(tensor.op, te.PlaceholderOp)]
    return [tensor for tensor in inputs if not any(tensor == given for given in tensors)] + tensors


def _entry(module: tvm.IRModule, kind: type) -> tuple[str, Any]:
    functions: dict[str, Any] = {
        str(var.name_hint): f for var, f in module.functions_items() if isinstance(f, kind)
    }
    public = [name for name, function in functions.items() if "global_symbol" in function.attrs]
    names = ["main"] if "main" in functions else public or list(functions)
    if len(names) != 1:
        raise InputError(f"returned a module with the functions {sorted(names)}. Name one of them `main`.")
    return names[0], functions[names[0]]


def _from_relax(module: tvm.IRModule, weights: Any = None) -> Imported:
    name, main = _entry(module, relax.Function)
    if "params" in main.attrs and weights is None:
        weights = list(main.attrs["params"])
    if weights is not None:
        main = main.bind_params(
            _by_parameter(main, weights.get(name, weights) if _is_map(weights) else weights)
        )
    elif len(main.params) > int(main.attrs.get("num_input", len(main.params))):
        raise InputError("returned a module whose weights are detached. Return `module, weights`.")
    # Only what the entry reaches is compiled.
    others = {
        var: function.without_attr("global_symbol")
        for var, function in module.functions_items()
        if var.name_hint != name
    }
    main = main.without_attr("params").without_attr("num_input").with_attr("global_symbol", "main")
    module = tvm.IRModule(others | {relax.GlobalVar("main"): main}, attrs=module.attrs)
    passes = relax.transform
    module = passes.DeadCodeElimination()(passes.InlinePrivateFunctions()(passes.Normalize()(module)))
    main = module["main"]
    results = result_types(main.ret_ty)
    return Imported(
        module,
        tuple(_spec(str(param.name), param.ty) for param in main.params),
        tuple(_spec(f"output{index}", result) for index, result in enumerate(results)),
    )


def _is_map(weights: Any) -> bool:
    return isinstance(weights, Mapping)


def _by_parameter(main: relax.Function, weights: Any) -> dict[relax.Var, Any]:
    """Pair weights with parameters: by name, or as a list for the last ones, as `detach_params` has it."""
    params = {str(param.name): param for param in main.params}
    if not _is_map(weights):
        if not isinstance(weights, Sequence) or len(weights) > len(params):
            raise InputError("returned weights that are neither a list for the last parameters nor a dict.")
        weights = dict(zip(list(params)[len(params) - len(weights) :], weights, strict=True))
    bound = {}
    for name, weight in weights.items():
        if name not in params:
            raise InputError(f"returned a weight {name!r} that is no parameter.{did_you_mean(name, params)}")
        array = weight.numpy() if isinstance(weight, tvm.runtime.Tensor) else np.asarray(weight)
        spec = _spec(name, params[name].ty)
        if (array.shape, str(array.dtype)) != (spec.shape, spec.dtype):
            raise InputError(
                f"returned the weight {name!r} as {array.dtype} {array.shape}, "
                f"and the module takes {spec.dtype} {spec.shape}."
            )
        bound[params[name]] = relax.const(array, spec.dtype)
    return bound


def _spec(name: str, tensor: Any) -> TensorSpec:
    shape = getattr(tensor.shape, "values", None) if isinstance(tensor, relax.TensorType) else None
    if shape is None or not all(isinstance(n, tirx.IntImm) for n in shape):
        raise InputError(
            f"returned a module whose {name} is {tensor}. Each must be a tensor of a fixed shape."
        )
    return TensorSpec(name=name, shape=tuple(map(int, shape)), dtype=str(tensor.dtype))
