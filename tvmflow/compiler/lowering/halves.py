"""Products of float16 values with float32 sums, in the form that tensor cores take."""

import numpy as np
import tvm
from tvm import relax

from tvmflow.compiler.lowering.calls import mutated, operator_name

PRODUCTS = {"relax.matmul", "relax.nn.conv1d", "relax.nn.conv2d", "relax.nn.conv3d"}


def multiply_halves(module: tvm.IRModule) -> tvm.IRModule:
    """ONNX can't say this: its product has one type. Left alone, TVM would also sum in float16."""
    mutator = _Mutator(module)
    rewritten = mutated(module, mutator)
    return relax.transform.DeadCodeElimination()(rewritten) if mutator.changed else module


@relax.expr_functor.mutator
class _Mutator(relax.PyExprMutator):  # type: ignore[misc]
    changed = False

    def visit_call_(self, call: relax.Call) -> relax.Expr:
        span, call = call.span, self.visit_expr_post_order(call)
        if operator_name(call) not in PRODUCTS:
            return call
        halves = [self._half(operand) for operand in call.args]
        if any(half is None for half in halves):
            return call
        self.changed = True
        product = _summed_in_float32(call, halves)
        if str(call.ty.dtype) != "float32":
            product = relax.op.astype(self.builder_.emit(product), call.ty.dtype)
        return relax.Call(product.op, product.args, product.attrs, product.ty_args, span)

    def _half(self, operand: relax.Expr) -> relax.Expr | None:
        """Return the float16 tensor with exactly the operand's values, if there is one."""
        dtype = str(operand.ty.dtype)
        if dtype != "float32":
            return operand if dtype == "float16" else None
        if isinstance(operand, tvm.ir.GenericConst):
            values = operand.value.numpy()
            with np.errstate(over="ignore"):
                half = values.astype(np.float16)
            return relax.const(half) if np.array_equal(half, values) else None
        source = self.lookup_binding(operand) if isinstance(operand, relax.Var) else None
        name = operator_name(source) if source is not None else None
        if source is not None and name == "relax.astype" and str(source.args[0].ty.dtype) == "float16":
            return source.args[0]
        # Gemm becomes a transpose and a product.
        if (
            source is not None
            and name == "relax.permute_dims"
            and (inner := self._half(source.args[0])) is not None
        ):
            return self.builder_.emit(relax.Call(source.op, [inner], source.attrs))
        return None


def _summed_in_float32(call: relax.Call, operands: list[relax.Expr]) -> relax.Call:
    name = str(call.op.name).rpartition(".")[2]
    if name == "matmul":
        return relax.op.matmul(*operands, out_dtype="float32")
    kept = ("strides", "padding", "dilation", "groups", "data_layout", "kernel_layout", "out_layout")
    attributes = {key: getattr(call.attrs, key) for key in kept}
    return getattr(relax.op.nn, name)(*operands, **attributes, out_dtype="float32")
