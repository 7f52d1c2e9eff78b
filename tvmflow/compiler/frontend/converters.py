"""Converters that take the place of TVM's own, where those are wrong for some values or waste kernels."""

from collections.abc import Callable
from typing import Any

from onnx import helper
from tvm import relax

from tvmflow.compiler.frontend import narrow_converters as narrow
from tvmflow.compiler.lowering.calls import operator_name
from tvmflow.compiler.lowering.constants import array_of
from tvmflow.compiler.lowering.legalise.extremes import ordered, unordered
from tvmflow.compiler.lowering.legalise.scalars import dtype_of, is_float

Converter = Callable[[Any, dict[str, Any]], relax.Expr]
"""From a node's operands, with None for those left out, and its attributes."""


def _gather(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    data, indices = inputs
    axis = attributes.get("axis", 0) % data.ty.ndim
    extent = int(data.ty.shape.values[axis])
    if (known := array_of(indices)) is not None:
        return relax.op.take(data, relax.const(known % extent, known.dtype.name), axis, mode="clip")
    dtype = str(indices.ty.dtype)
    from_start = relax.op.where(
        indices < relax.const(0, dtype), indices + relax.const(extent, dtype), indices
    )
    # The model flags a bad index, which meanwhile must not read outside the tensor.
    return relax.op.take(data, from_start, axis, mode="clip")


def _scatter_rows(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    """A prepared model has brought the indices into range."""
    reduction = attributes.get("reduction", b"none").decode()
    return relax.op.scatter_nd(*inputs, "update" if reduction == "none" else reduction)


def _clip(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    result = inputs[0]
    for bound, limit in ((inputs[1], relax.op.maximum), (inputs[2], relax.op.minimum)):
        if bound is not None:
            result = limit(result, bound)
    return result


def _top_k(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    """A NaN counts as the greatest value. Sorted as a float, it would disorder the others."""
    data, count, builder = inputs[0], int(inputs[1].value.numpy().item()), relax.BlockBuilder.current()
    dtype, axis, largest = dtype_of(data), attributes.get("axis", -1), bool(attributes.get("largest", 1))
    if not is_float(dtype):
        return relax.op.topk(data, count, axis, "both", largest, "int64")
    found = builder.emit(relax.op.topk(builder.emit_te(ordered, data), count, axis, "both", largest, "int64"))
    return relax.Tuple([builder.emit_te(unordered, builder.emit(found[0]), dtype), builder.emit(found[1])])


def _cast(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    x, dtype = inputs[0], helper.tensor_dtype_to_np_dtype(attributes["to"]).name
    is_widening = (dtype_of(x), dtype) == ("bfloat16", "float32") and isinstance(x, relax.Call)
    if is_widening and operator_name(x) == "relax.astype" and dtype_of(x.args[0]) == dtype and x.ty.ndim:
        return narrow.rounded_to_bfloat16(x.args[0], attributes["span"])
    return relax.op.astype(x, dtype)


def _modulo(inputs: Any, attributes: dict[str, Any]) -> relax.Expr:
    return (relax.op.mod if attributes.get("fmod") else relax.op.floor_mod)(*inputs)


def _of_two(operator: Callable[..., relax.Expr]) -> Converter:
    return lambda inputs, _: operator(*inputs)


CONVERTERS: dict[str, Converter] = {
    "Cast": _cast,
    "Clip": _clip,
    "ConvInteger": narrow.integer_convolution,
    "DequantizeLinear": narrow.dequantise,
    "Div": _of_two(relax.op.divide),
    "Gather": _gather,
    "LogSoftmax": lambda inputs, attributes: relax.op.nn.log_softmax(inputs[0], attributes.get("axis", -1)),
    "MatMulInteger": narrow.integer_product,
    "MatMulNBits": narrow.product_of_small_weights,
    "Max": _of_two(relax.op.maximum),
    "Min": _of_two(relax.op.minimum),
    "Mod": _modulo,
    "QuantizeLinear": narrow.quantise,
    "ScatterND": _scatter_rows,
    "TopK": _top_k,
}
"""For prepared models only: they rely on the plain forms that the repairs leave."""
