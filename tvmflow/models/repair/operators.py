"""What TVM's importer is trusted with, once the rules have brought a node to its plain form."""

from typing import Any

import numpy as np

from tvmflow.cuts.pinning import RANDOM
from tvmflow.models.repair.opsets import REDUCTIONS
from tvmflow.models.repair.tensor import Refusal

QUANTISED = ("QuantizeLinear", "DequantizeLinear", "ConvInteger", "MatMulInteger")
IMPORTED = frozenset(
    {
        *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Clip", "Where", "Cast"),
        *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor", "Not"),
        *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift"),
        *("Abs", "Neg", "Sign", "Reciprocal", "Sqrt", "Floor", "Ceil", "Round", "IsNaN", "IsInf"),
        *("Exp", "Log", "Erf", "Sin", "Cos", "Tan", "Tanh"),
        *("Asin", "Acos", "Atan", "Asinh", "Acosh"),
        *("Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Softsign", "Gelu", "Softmax"),
        "LogSoftmax",
        *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Pad"),
        *("Concat", "Split", "Slice", "Gather", "ScatterND", "Resize", "RoiAlign"),
        *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ArgMax", "ArgMin"),
        *("TopK", "CumSum", "MatMul", "Gemm", "Conv"),
        *("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"),
        *("BatchNormalization", "LayerNormalization", "RMSNormalization"),
        *QUANTISED,
    }
)

COMPUTED_TYPES = frozenset(
    {"bool", "float16", "bfloat16", "float32", "float64"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)

# The operands that decide a result's shape, or which axes a kernel works on.
CONSTANT_OPERANDS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Expand", "Tile", "Split", "TopK", "OneHot"), (1,)),
    **dict.fromkeys(("CumSum", "CumProd", "AffineGrid", "CenterCropPad", "ReduceSum"), (1,)),
    **{f"Reduce{kind}": (1,) for kind in REDUCTIONS},
    "ConstantOfShape": (0,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
}

SHAPED_BY_DATA = frozenset({"NonZero", "Unique", "Compress", "NonMaxSuppression"})


def check_computable(dtype: np.dtype[Any]) -> None:
    if dtype.name not in COMPUTED_TYPES:
        kind = "strings" if dtype.kind == "O" else f"{dtype.name} values"
        raise Refusal(
            f"holds {kind}, which TVM can't compute with. Export the model with another type there."
        )


def why_not(operator: str) -> str:
    """Why a node that nothing can rewrite is refused."""
    if operator in SHAPED_BY_DATA:
        return (
            "has a result whose size depends on the data, but kernels are compiled for fixed shapes. "
            "Export the model without this step and what follows it, or cut them off with "
            "onnx.utils.extract_model."
        )
    if operator in RANDOM:
        return "draws random numbers, so its results can't be checked. Pass the noise in as an input."
    if "." in operator:
        return (
            "isn't a standard ONNX operator. Export the model without runtime-specific or custom operators."
        )
    return (
        "has an operator that TVM can't compile. Replace it, or tune the parts around it: "
        "onnx.utils.extract_model cuts them out."
    )
