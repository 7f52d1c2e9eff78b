"""Finding the kernels that Relax functions call."""

from collections.abc import Iterator

import tvm
from tvm import relax, tirx

KERNEL_CALLS = ("relax.call_tir", "relax.call_tir_inplace")


def bindings(function: relax.Function) -> Iterator[relax.Binding]:
    """Yield a function's bindings in order, with those in the branches of an `If`."""
    yield from _bindings_of(function.body)


def _bindings_of(expression: relax.Expr) -> Iterator[relax.Binding]:
    if isinstance(expression, relax.If):
        yield from _bindings_of(expression.true_branch)
        yield from _bindings_of(expression.false_branch)
    elif isinstance(expression, relax.SeqExpr):
        for block in expression.blocks:
            for binding in block.bindings:
                yield from _bindings_of(binding.value)
                yield binding


def mutated(module: tvm.IRModule, mutator: relax.PyExprMutator) -> tvm.IRModule:
    """Apply a mutator that was made for this module to each of its Relax functions."""
    for name, function in module.functions_items():
        if isinstance(function, relax.Function):
            mutator.builder_.update_func(name, mutator.visit_expr(function))
    return mutator.builder_.get()


def uses(module: tvm.IRModule, operator: str) -> bool:
    functions = (each for each in module.functions.values() if isinstance(each, relax.Function))
    return any(operator_name(binding.value) == operator for each in functions for binding in bindings(each))


def operator_name(expression: relax.Expr) -> str | None:
    is_operator = isinstance(expression, relax.Call) and isinstance(expression.op, tvm.ir.Op)
    return str(expression.op.name) if is_operator else None


def onnx_node(call: relax.Expr) -> str | None:
    """Return the name of the ONNX node that a call came from."""
    return str(call.span.source_name.name) if call.span and call.span.source_name else None


def result_types(kind: tvm.ir.Type) -> list[tvm.ir.Type]:
    """Return the type of each result of a call or function, which may have one result or a tuple."""
    return list(kind.fields) if isinstance(kind, relax.TupleType) else [kind]


def kernel_name(expression: relax.Expr) -> str | None:
    return str(expression.args[0].name_hint) if operator_name(expression) in KERNEL_CALLS else None


def called_kernels(module: tvm.IRModule) -> list[str]:
    """Return the kernel of each call, in order."""
    functions = sorted((var.name_hint, f) for var, f in module.functions_items())
    return [
        name
        for _, function in functions
        if isinstance(function, relax.Function)
        for binding in bindings(function)
        if (name := kernel_name(binding.value))
    ]


def kernels(module: tvm.IRModule) -> dict[str, tirx.PrimFunc]:
    return {str(var.name_hint): f for var, f in module.functions_items() if isinstance(f, tirx.PrimFunc)}


def fresh_results(module: tvm.IRModule) -> list[bool]:
    """Say of each tensor that `main` returns whether a kernel writes it into new memory in every call."""
    main = module["main"]
    values = {
        binding.var: binding.value for binding in bindings(main) if isinstance(binding, relax.VarBinding)
    }

    def origin(value: relax.Expr) -> relax.Expr:
        if operator_name(value) == "relax.reshape":
            return origin(value.args[0])
        return origin(values[value]) if isinstance(value, relax.Var) and value in values else value

    def results(value: relax.Expr, kind: tvm.ir.Type) -> list[bool]:
        value = origin(value)
        if isinstance(kind, relax.TupleType):
            parts = value.fields if isinstance(value, relax.Tuple) else [value] * len(kind.fields)
            return [new for part in zip(parts, kind.fields, strict=True) for new in results(*part)]
        whole = origin(value.tuple_value) if isinstance(value, relax.TupleGetItem) else value
        return [operator_name(whole) == "relax.call_tir"]

    return results(main.body.body, main.ret_ty)
