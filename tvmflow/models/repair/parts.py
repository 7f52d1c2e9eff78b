"""The source's nodes that ONNX Runtime runs: what they give, and the ONNX file of several of them."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tvmflow.cuts import steps
from tvmflow.models.protos import ONNX_DOMAINS
from tvmflow.models.repair.node import MOST_VALUES_TO_INFER_FROM, Node, type_of
from tvmflow.models.repair.operators import COMPUTED_TYPES
from tvmflow.models.repair.rewriter import Rewriter, Scope
from tvmflow.models.repair.tensor import Misfit, Tensor, Value
from tvmflow.runtime import IncompatibleModelError
from tvmflow.runtime.parts import open_part, open_session

UNKNOWN = (-1,)
"""The shape of a sequence, and of a tensor whose rank isn't known."""


class Parts:
    def __init__(self, source: onnx.ModelProto) -> None:
        self._source = source
        self.loose: dict[str, onnx.TypeProto] = {}
        """The values that TVM can't take: their shape depends on the data, or their type isn't a number."""

    def stand_in(self, node: onnx.NodeProto, rewriter: Rewriter, scope: Scope) -> None:
        """Put tensors of the right types in the place of a node's results."""
        read = {name: scope.values[name] for name in steps.names_read(node) if name in scope.values}
        small = {
            name: x
            for name, x in read.items()
            if isinstance(x, Tensor) and x.is_constant and x.size <= MOST_VALUES_TO_INFER_FROM
        }
        inputs = {name: self.type_of(name, x) for name, x in read.items() if name not in small}
        for name, kind in self._result_types(self._model([node], inputs, small, node.output)).items():
            tensor = kind.tensor_type
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.STRING)
            shape = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim)
            scope.values[name] = x = Tensor(rewriter, shape if tensor.HasField("shape") else UNKNOWN, dtype)
            if min(x.shape, default=1) < 1 or dtype.name not in COMPUTED_TYPES:
                self.loose[name] = kind

    def write(
        self,
        nodes: Sequence[onnx.NodeProto],
        results: Mapping[str, Tensor],
        sized: Collection[str],
        rewriter: Rewriter,
        scope: Scope,
    ) -> None:
        """Add these nodes as one part. The constants that are `sized` follow from the input shapes."""
        made = {name for node in nodes for name in node.output}
        names = (name for node in nodes for name in steps.names_read(node) if name not in made)
        read = {name: x for name in names if isinstance(x := scope.values.get(name), Tensor)}
        weights = {name: x for name, x in read.items() if x.is_constant and name not in sized}
        passed = sorted(
            (name for name in read if name not in weights), key=lambda name: read[name].is_constant
        )
        inputs = {name: _any_size(self.type_of(name, read[name])) for name in passed}
        content = self._model(nodes, inputs, weights, results).SerializeToString(deterministic=True)
        open_part(content, threads=1, optimise=False)
        file = Tensor(rewriter, (len(content),), np.dtype(np.uint8), np.frombuffer(content, np.uint8))
        operands: list[Value] = [file, *(read[name] for name in passed)]
        given = {name: Tensor(rewriter, x.shape, x.dtype) for name, x in results.items()}
        node = Node(rewriter, f"{steps.DOMAIN}.{steps.OPERATOR}", operands, outputs=len(given))
        rewriter.writer.write_part(node, list(given.values()), nodes[0].name)
        scope.values.update(given)

    def type_of(self, name: str, value: Value) -> onnx.TypeProto:
        if isinstance(value, Tensor):
            return self.loose.get(name) or type_of(value)
        item = _any_size(type_of(value[0])) if value else helper.make_tensor_type_proto(1, None)
        return helper.make_sequence_type_proto(item)

    def _model(
        self,
        nodes: Sequence[onnx.NodeProto],
        inputs: Mapping[str, onnx.TypeProto],
        weights: Mapping[str, Tensor],
        outputs: Collection[str],
    ) -> onnx.ModelProto:
        source = self._source
        graph = helper.make_graph(
            nodes,
            "part",
            [helper.make_value_info(*pair) for pair in inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs if name],
            [numpy_helper.from_array(x.values, name) for name, x in weights.items()],
        )
        return helper.make_model(
            graph, opset_imports=source.opset_import, functions=source.functions, ir_version=source.ir_version
        )

    def _result_types(self, alone: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
        try:
            inferred = onnx.shape_inference.infer_shapes(alone).graph
        except onnx.shape_inference.InferenceError as error:
            raise Misfit(f"isn't valid ({str(error).strip().splitlines()[0]}). Export it again.") from error
        types = {value.name: value.type for value in inferred.output}
        types |= {value.name: value.type for value in inferred.value_info}
        (node,) = alone.graph.node
        if node.domain in ONNX_DOMAINS and all(kind.WhichOneof("value") for kind in types.values()):
            return types
        # ONNX Runtime knows its own operators. It gives a scalar's shape where it doesn't know the rank.
        for result in open_session(alone.SerializeToString(), threads=1, optimise=False).get_outputs():
            if not types[result.name].WhichOneof("value"):
                kind = result.type.removeprefix("tensor(").removesuffix(")").upper()
                if kind not in onnx.TensorProto.DataType.keys():  # noqa: SIM118 (it is no dict)
                    raise IncompatibleModelError(f"The type of {result.name!r} isn't known.")
                shape = [n if isinstance(n, int) else None for n in result.shape] or None
                types[result.name] = helper.make_tensor_type_proto(
                    onnx.TensorProto.DataType.Value(kind), shape
                )
        return types


def _any_size(kind: onnx.TypeProto) -> onnx.TypeProto:
    """So that the entries of all sizes share the part's file."""
    opened = onnx.TypeProto()
    opened.CopyFrom(kind)
    for dim in opened.tensor_type.shape.dim if opened.HasField("tensor_type") else ():
        dim.Clear()
    return opened
