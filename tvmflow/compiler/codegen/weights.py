"""The constants that are kept out of a library.

Large weights go in a file beside it, since TVM holds embedded ones four times over as it loads them.
Empty ones are made at run time, since TVM can't load them at all.
"""

import math
from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray
from tvm import relax

from tvmflow.compiler.lowering.calls import bindings, kernel_name

MOST_EMBEDDED_BYTES = 2 * 2**20
LEAST_DETACHED_BYTES = 4096


def detach_weights(
    module: tvm.IRModule, are_shared: bool = False
) -> tuple[tvm.IRModule, list[tvm.runtime.Tensor]]:
    """Return a module whose `main` takes the weights after its inputs, and those weights.

    There are none when they are small enough to stay in the library, and no other function shares them.
    """
    main = module["main"]
    weights = {
        hash(argument): argument
        for binding in bindings(main)
        if kernel_name(binding.value)
        for argument in binding.value.args[1].fields
        if _bytes(argument) >= LEAST_DETACHED_BYTES
    }
    if sum(map(_bytes, weights.values())) <= (0 if are_shared else MOST_EMBEDDED_BYTES):
        return module, []
    params = {key: relax.Var(f"weight{n}", weight.ty) for n, (key, weight) in enumerate(weights.items())}
    body = _Replacer(params).visit_expr(main.body)
    module = module.clone()
    module["main"] = relax.Function(
        [*main.params, *params.values()], body, main.ret_ty, main.is_pure, main.attrs
    )
    return module, [weight.value for weight in weights.values()]


def as_array(weight: tvm.runtime.Tensor) -> NDArray[Any]:
    """It is a view of TVM's own memory, unless the type is one that numpy can't share."""
    return np.from_dlpack(weight) if hasattr(np, str(weight.dtype)) else np.asarray(weight.numpy())


def allocate_empty_constants(module: tvm.IRModule) -> tvm.IRModule:
    """Takes a module whose calls already allocate their results, and need not be pure."""
    module = module.clone()
    module["main"] = _Allocator().visit_expr(module["main"])
    return module


def _is_tensor(argument: relax.Expr) -> bool:
    return isinstance(argument, tvm.ir.GenericConst) and isinstance(argument.ty, relax.TensorType)


def _bytes(argument: relax.Expr) -> int:
    if not _is_tensor(argument):
        return 0
    dtype = argument.value.dtype
    # numpy has no layout for vectors, or for values that TVM packs several to a byte.
    has_whole_bytes = dtype.lanes == 1 and dtype.bits % 8 == 0
    return int(math.prod(argument.value.shape) * dtype.bits // 8) if has_whole_bytes else 0


@relax.expr_functor.mutator
class _Replacer(relax.PyExprMutator):  # type: ignore[misc]
    def __init__(self, params: dict[int, relax.Var]) -> None:
        super().__init__()
        self._params = params

    def visit_tuple_(self, arguments: relax.Tuple) -> relax.Expr:
        return relax.Tuple([self._params.get(hash(field), field) for field in arguments.fields])


@relax.expr_functor.mutator
class _Allocator(relax.PyExprMutator):  # type: ignore[misc]
    def visit_generic_const_(self, constant: tvm.ir.GenericConst) -> relax.Expr:
        if not _is_tensor(constant) or math.prod(constant.value.shape):
            return constant
        shape = relax.ShapeExpr(list(constant.value.shape))
        return self.builder_.emit(relax.op.builtin.alloc_tensor(shape, str(constant.ty.dtype), 0))
