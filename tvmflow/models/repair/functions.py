"""The bodies with which ONNX defines many operators in terms of simpler ones."""

from typing import Any

import onnx

from tvmflow.models.repair.node import Node

Schema = Any
"""ONNX's type stubs leave out what a schema says of its function."""


def has_body(schema: Schema) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def standard_body(node: Node) -> onnx.FunctionProto:
    schema: Schema = node.schema
    if schema.has_context_dependent_function:
        version = _nearest(schema.context_dependent_function_opset_versions, node.version)
        types = [kind.SerializeToString() for kind in node.input_types()]
        proto = node.proto().SerializeToString()
        body = schema.get_context_dependent_function_with_opset_version(version, proto, types)
    else:
        version = _nearest(schema.function_opset_versions, node.version)
        body = schema.get_function_with_opset_version(version)
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    if not function.opset_import:
        function.opset_import.add(domain="", version=version)
    return function


def _nearest(versions: list[int], wanted: int) -> int:
    return max((version for version in versions if version <= wanted), default=min(versions))
