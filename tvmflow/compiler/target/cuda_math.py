"""The functions that CUDA lacks for 16-bit floats. Importing this has TVM compute them in float32."""

import tvm
from tvm import tirx

MISSING = ("acos", "acosh", "asin", "asinh", "atan2", "atanh", "cosh", "log1p", "nearbyint", "sinh")


def _in_float32(call: tvm.ir.Call) -> tirx.Expr:
    """A call that comes back unchanged goes to TVM's own rule."""
    dtype = str(call.ty.dtype)
    if "float16" not in dtype:
        return call
    wide = "float32" + dtype.partition("float16")[2]
    return tirx.call_intrin(wide, call.op, *(each.astype(wide) for each in call.args)).astype(dtype)


for name in MISSING:
    tirx.register_intrin_lowering(f"tirx.{name}", target="cuda", f=_in_float32, level=99)
