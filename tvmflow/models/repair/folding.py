"""Work out now what doesn't depend on the inputs, such as arithmetic on shapes."""

import math
import warnings

import numpy as np
from onnx.reference import ReferenceEvaluator

from tvmflow.cuts.pinning import RANDOM
from tvmflow.models.limits import check_tensor_size
from tvmflow.models.repair.node import Body, Node
from tvmflow.models.repair.operators import IMPORTED, QUANTISED
from tvmflow.models.repair.tensor import Tensor

# ONNX's evaluator takes the first four an element at a time, so TVM folds them. The others' rules do better.
NOT_EVALUATED = frozenset(
    {
        "Conv",
        "MaxPool",
        "AveragePool",
        "RoiAlign",
        "Resize",
        "Pad",
        "Gemm",
        "BitShift",
        "ScatterND",
        *QUANTISED,
    }
)
SPREADING = frozenset({"Expand", "Tile"})
MOST_SPREAD_ELEMENTS = 2**22


def fold(node: Node, is_rewritten: bool) -> list[Tensor] | None:
    """Return the node's results as constants, if that is what they are.

    A node that is rewritten is left to that, and its parts are folded: the evaluator knows only an
    operator's latest meaning.
    """
    if node.schema is None or node.operator in RANDOM or not takes_tensors(node):
        return None
    tensors = [value for value in node.inputs if isinstance(value, Tensor)]
    is_left = node.operator in NOT_EVALUATED or (is_rewritten and node.operator not in IMPORTED)
    constant = not is_left and all(tensor.is_constant for tensor in tensors)
    if not constant and all(tensor.size for tensor in tensors):
        return None
    inferred = node.infer()
    if inferred and all(0 in result.shape for result in inferred):
        return [node.builder.constant(np.zeros(*result)) for result in inferred]
    for result in inferred or ():
        check_tensor_size(node.operator, result.shape)
        if node.operator in SPREADING and math.prod(result.shape) > MOST_SPREAD_ELEMENTS:
            return None
    if not constant:
        return None
    node.builder.check_room(sum(math.prod(each.shape) * each.dtype.itemsize for each in inferred or ()))

    proto = node.proto()
    feeds = {name: node.constant(index) for index, name in enumerate(proto.input) if name}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            results = ReferenceEvaluator(proto, opsets={"": node.version}).run(None, feeds)
        except (NotImplementedError, RuntimeError):
            return None  # It lacks the operator.
        dtypes = [result.dtype for result in inferred] if inferred else [None] * node.outputs
        return [node.builder.constant(result, dtype) for result, dtype in zip(results, dtypes, strict=False)]


def takes_tensors(node: Node) -> bool:
    """False for the operators of sequences, optionals and control flow."""
    return not (
        "Sequence" in node.operator.removesuffix("ReverseSequence")
        or node.operator.startswith(("Optional", "Identity"))
        or any(isinstance(value, Body) for value in node.attributes.values())
    )
