"""Element-wise operators whose kernels in TVM lose a NaN, trap, or assume that integers never wrap."""

import functools
from collections.abc import Callable

from tvm import relax, te, tirx

from tvmflow.compiler.lowering.constants import array_of
from tvmflow.compiler.lowering.legalise import scalars
from tvmflow.compiler.lowering.legalise.scalars import Expr, dtype_of, is_float, is_integer

Legalise = Callable[[relax.BlockBuilder, relax.Call], relax.Expr | None]
"""None leaves the call to TVM."""
SMALL_POWERS = (2, 3, 4)


def _for(applies: Callable[[str], bool], formula: Callable[..., Expr]) -> Legalise:
    def legalise(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
        return _kernel(builder, call, formula, call.args) if applies(dtype_of(call.args[0])) else None

    return legalise


def _is_number(dtype: str) -> bool:
    return dtype != "bool"


def _kernel(
    builder: relax.BlockBuilder,
    call: relax.Call,
    formula: Callable[..., Expr],
    operands: list[relax.Expr],
    inlines: bool = True,
) -> relax.Expr:
    name = call.op.name.rpartition(".")[2]

    def compute(*arguments: te.Tensor | Expr) -> te.Tensor:
        shapes = [list(each.shape) for each in arguments if isinstance(each, te.Tensor)]
        rank = max(map(len, shapes))
        columns = zip(*([1] * (rank - len(shape)) + shape for shape in shapes), strict=True)
        shape = [next((n for n in column if not _is_one(n)), 1) for column in columns]
        # TVM's own name for the block, which the traces of older records have.
        block = f"T_{name}" if len(operands) == 2 else "compute"
        return te.compute(shape, lambda *at: formula(*(_read(each, at, shape) for each in arguments)), block)

    arguments = [_literal(operand) if inlines else operand for operand in operands]
    if not any(isinstance(argument.ty, relax.TensorType) for argument in arguments):
        arguments[0] = operands[0]
    return builder.call_te(compute, *arguments, primfunc_name_hint=name)


def _literal(operand: relax.Expr) -> relax.Expr:
    values = array_of(operand) if getattr(operand.ty, "ndim", None) == 0 else None
    if values is None or (is_integer(values.dtype.name) and values >= 2**63):
        return operand
    return tirx.const(values.item(), dtype_of(operand))


def _read(operand: te.Tensor | Expr, place: tuple[Expr, ...], shape: list[Expr]) -> Expr:
    if not isinstance(operand, te.Tensor):
        return operand
    skipped = len(place) - len(operand.shape)
    axes = zip(place[skipped:], shape[skipped:], operand.shape, strict=True)
    return operand(
        *(tirx.IntImm("int64", 0) if _is_one(own) > _is_one(whole) else at for at, whole, own in axes)
    )


def _is_one(extent: Expr | int) -> bool:
    return isinstance(extent, int | tirx.IntImm) and int(extent) == 1


def _product(on_integers: scalars.Binary, on_floats: scalars.Binary) -> Legalise:
    """TVM folds a product with a literal 0 to 0, and refuses to divide by one."""

    def legalise(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
        if is_integer(dtype_of(call.args[0])):
            return _kernel(builder, call, on_integers, call.args)
        has_zero = any(isinstance(x, tirx.FloatImm) and x.value == 0 for x in map(_literal, call.args))
        return _kernel(builder, call, on_floats, call.args, inlines=False) if has_zero else None

    return legalise


def _power(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """A GPU's own power takes dozens of instructions. For a CPU, the tiled lowering has this rule."""
    exponent = _literal(call.args[1])
    if not (scalars.on_gpu() and isinstance(exponent, tirx.FloatImm) and exponent.value in SMALL_POWERS):
        return None
    return _kernel(
        builder, call, lambda x: functools.reduce(tirx.Mul, [x] * int(exponent.value)), [call.args[0]]
    )


def _comparison(comparison: scalars.Binary, negated: bool = False) -> Legalise:
    def formula(a: Expr, b: Expr) -> Expr:
        if dtype_of(a) == "bool":  # TVM compares vectors of these as floats.
            a, b = a.astype("int32"), b.astype("int32")
        result = scalars.compared(comparison, a, b) if is_float(dtype_of(a)) else comparison(a, b)
        return tirx.Not(result) if negated else result

    return _for(lambda _: True, formula)


def _extreme(on_floats: scalars.Binary, on_integers: scalars.Binary) -> Legalise:
    return _for(
        _is_number,
        lambda a, b: (on_floats if is_float(dtype_of(a)) else on_integers)(a, b),
    )


def _clip(x: Expr, low: Expr, high: Expr) -> Expr:
    return scalars.lesser_of(scalars.greater_of(x, low.astype(dtype_of(x))), high.astype(dtype_of(x)))


def _cast(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    source, dtype = dtype_of(call.args[0]), str(call.attrs.dtype)
    if dtype in ("float32", "float64", source) or "float8" in source + dtype:
        return None
    if source == "bool" and dtype != "bfloat16":  # LLVM's code generator has no cast to that type.
        return None
    widens = dtype.startswith("int") and scalars.bits_of(dtype) > scalars.bits_of(source)
    if is_integer(source) and (widens or dtype == "bool"):
        return None
    return _kernel(builder, call, lambda x: scalars.converted(x, dtype), call.args)


def _of(function: Callable[..., Expr], operation: scalars.Binary) -> scalars.Binary:
    return functools.partial(function, operation)


KERNELS: dict[str, Legalise] = {
    "relax.add": _for(is_integer, _of(scalars.wrapping, tirx.Add)),
    "relax.subtract": _for(_is_number, scalars.difference),
    "relax.multiply": _product(_of(scalars.wrapping, tirx.Mul), tirx.Mul),
    "relax.divide": _product(_of(scalars.quotient, tirx.truncdiv), tirx.Div),
    "relax.floor_divide": _for(is_integer, _of(scalars.quotient, tirx.floordiv)),
    "relax.mod": _for(is_integer, _of(scalars.remainder, tirx.truncmod)),
    "relax.floor_mod": _for(is_integer, _of(scalars.remainder, tirx.floormod)),
    "relax.power": _power,
    "relax.negative": _for(is_integer, scalars.negative),
    "relax.abs": _for(is_integer, scalars.absolute),
    "relax.left_shift": _for(is_integer, lambda a, b: scalars.truncated(a << b, dtype_of(a))),
    "relax.astype": _cast,
    "relax.equal": _comparison(tirx.EQ),
    "relax.not_equal": _comparison(tirx.EQ, negated=True),
    "relax.less": _comparison(tirx.LT),
    "relax.less_equal": _comparison(tirx.LE),
    "relax.greater": _comparison(tirx.GT),
    "relax.greater_equal": _comparison(tirx.GE),
    "relax.isnan": _for(lambda dtype: dtype == "float32", scalars.is_nan),
    "relax.maximum": _extreme(scalars.greater_of, tirx.Max),
    "relax.minimum": _extreme(scalars.lesser_of, tirx.Min),
    "relax.nn.relu": _for(is_float, lambda x: scalars.greater_of(x, tirx.const(0, dtype_of(x)))),
    "relax.clip": _for(is_float, _clip),
    "relax.sign": _for(_is_number, scalars.sign),
}
