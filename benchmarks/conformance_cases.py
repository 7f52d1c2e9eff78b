"""The operator cases of ONNX's backend test suite, as models that a user might bring."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

# Shapes, scales, axes and modes, as ONNX's schemas name them. Exporters write them as constants.
SHAPE_OPERANDS = {
    *("shape", "output_shape", "image_shape", "block_shape", "size", "sizes", "scales", "roi"),
    *("axes", "axis", "starts", "ends", "steps", "pads", "split", "repeats", "depth", "num_tokens"),
    *("training_mode", "ratio", "dft_length", "frame_step", "frame_length", "num_mel_bins"),
}
SHAPE_OPERANDS_OF = {
    "ConstantOfShape": {"input"},
    "Range": {"start", "limit", "delta"},
    "TopK": {"K"},
    "Loop": {"M"},
    "MelWeightMatrix": {"sample_rate", "lower_edge_hertz", "upper_edge_hertz"},
}


@dataclass(frozen=True)
class Case:
    name: str
    operator: str
    model: bytes
    inputs: dict[str, Any]
    outputs: list[Any]
    rtol: float
    atol: float
    static_float32: bool
    """It computes with float32 alone, beside indices and flags, and no output's shape depends on values."""


def load_cases() -> list[Case]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = {test.name: test for test in load_model_tests(kind="node")}
    # An expanded case is its operator's function body, with the same inputs.
    return [_case(test, tests.get(name.split("_expanded")[0], test).model) for name, test in tests.items()]


def _case(test: Any, unexpanded: onnx.ModelProto) -> Case:
    model = onnx.ModelProto()
    model.CopyFrom(test.model)
    given, expected = ([_as_array(value) for value in values] for values in test.data_sets[0])
    inputs = {value.name: array for value, array in zip(model.graph.input, given, strict=True)}
    for name in sorted(_shape_operands(unexpanded) & set(inputs)):
        model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    kept = [value for value in model.graph.input if value.name in inputs]
    del model.graph.input[:]
    model.graph.input.extend(kept)
    return Case(
        name=test.name.removeprefix("test_"),
        operator=unexpanded.graph.node[-1].op_type,
        model=model.SerializeToString(),
        inputs=inputs,
        outputs=expected,
        rtol=test.rtol,
        atol=test.atol,
        static_float32=_is_static_float32(unexpanded, [*given, *expected]),
    )


def _as_array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None or isinstance(value, list | dict) else np.asarray(value)


def _shape_operands(model: onnx.ModelProto) -> set[str]:
    versions = {entry.domain: entry.version for entry in model.opset_import}
    found = set()
    for node in model.graph.node:
        wanted = SHAPE_OPERANDS | SHAPE_OPERANDS_OF.get(node.op_type, set())
        schema = onnx.defs.get_schema(node.op_type, versions[node.domain], node.domain)
        found |= {
            name for name, formal in zip(node.input, schema.inputs, strict=False) if formal.name in wanted
        }
    return found


def _is_static_float32(model: onnx.ModelProto, values: list[Any]) -> bool:
    if not all(isinstance(value, np.ndarray) for value in values):
        return False
    types = {value.dtype.name for value in values}
    operators = {node.op_type for node in model.graph.node}
    return (
        "float32" in types
        and types <= {"float32", "int64", "int32", "bool"}
        and not operators & {"NonZero", "Unique", "Compress", "NonMaxSuppression"}
    )


def mismatch(case: Case, outputs: list[Any]) -> str | None:
    """Judge as ONNX's own runner does, by the case's expected outputs and tolerances."""
    if len(outputs) != len(case.outputs):
        return f"{len(outputs)} outputs for {len(case.outputs)}"
    for actual, expected in zip(outputs, case.outputs, strict=True):
        if problem := _differs(actual, expected, case):
            return problem
    return None


def _differs(actual: Any, expected: Any, case: Case) -> str | None:
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            return "not the expected sequence"
        return next(filter(None, (_differs(a, e, case) for a, e in zip(actual, expected, strict=True))), None)
    if not isinstance(actual, np.ndarray) or not isinstance(expected, np.ndarray):
        return "not a tensor"
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{actual.dtype}{list(actual.shape)} for {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind in "biu":
        wrong = actual != expected
    else:
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        with np.errstate(all="ignore"):
            wrong = ~np.isclose(actual.astype(float), expected.astype(float), rtol, case.atol, equal_nan=True)
    if wrong.any():
        example = f"{actual[wrong][0]} for {expected[wrong][0]}"
        return f"{wrong.sum()} of {wrong.size} values differ, such as {example}"
    return None
