"""Large weights go in a file beside the library: TVM holds embedded ones several times over as it loads."""

import math
from pathlib import Path

import numpy as np
import tvm
from tvm import relax

from tvmflow.native.graph.calls import bindings, kernel_name

FILE = "weights.npz"
MOST_EMBEDDED_BYTES = 32 * 2**20
LEAST_DETACHED_BYTES = 4096
STORABLE = {"float16", "float32", "float64", "int8", "uint8", "int32", "int64"}


def detach_weights(module: tvm.IRModule, path: Path) -> tvm.IRModule | None:
    """Write the weights in order, and return a module whose `main` takes them after its inputs.

    Return None, and write nothing, when they are small enough to stay in the library.
    """
    main = module["main"]
    weights = {
        hash(argument): argument
        for binding in bindings(main)
        if kernel_name(binding.value)
        for argument in binding.value.args[1].fields
        if _bytes(argument) >= LEAST_DETACHED_BYTES
    }
    if sum(map(_bytes, weights.values())) <= MOST_EMBEDDED_BYTES:
        return None
    params = {key: relax.Var(f"weight{n}", weight.ty) for n, (key, weight) in enumerate(weights.items())}
    # Views of TVM's own memory, so that nothing is copied on the way to the file.
    np.savez(path, *(np.from_dlpack(weight.value) for weight in weights.values()))
    body = _Replacer(params).visit_expr(main.body)
    module = module.clone()
    module["main"] = relax.Function(
        [*main.params, *params.values()], body, main.ret_ty, main.is_pure, main.attrs
    )
    return module


def _bytes(argument: relax.Expr) -> int:
    if not (isinstance(argument, tvm.ir.GenericConst) and isinstance(argument.ty, relax.TensorType)):
        return 0
    dtype = str(argument.ty.dtype)
    return math.prod(argument.value.shape) * np.dtype(dtype).itemsize if dtype in STORABLE else 0


@relax.expr_functor.mutator
class _Replacer(relax.PyExprMutator):  # type: ignore[misc]
    def __init__(self, params: dict[int, relax.Var]) -> None:
        super().__init__()
        self._params = params

    def visit_tuple_(self, arguments: relax.Tuple) -> relax.Expr:
        return relax.Tuple([self._params.get(hash(field), field) for field in arguments.fields])
