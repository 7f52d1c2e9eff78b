"""From a graph that shows a fault to a small one that still does."""

from onnx import numpy_helper

from tests.differential.growing import Case, model_of
from tvmflow.models.repair.order import needed_nodes


def shrunk(case, fails):
    while smaller := next(filter(fails, _smaller(case)), None):
        case = smaller
    return case


def _smaller(case):
    """Keep one value as the only output, or feed one node's results in as inputs."""
    graph = case.model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    outputs = [value.name for value in graph.output]
    tensors = [node for node in graph.node if all(name in case.values for name in node.output)]
    cuts = [(graph.node, [name]) for node in tensors for name in node.output]
    cuts += [
        ([other for other in graph.node if other != node], outputs)
        for node in reversed(tensors)
        if set(outputs).isdisjoint(node.output)
    ]
    for nodes, kept in cuts:
        needed, _ = needed_nodes(nodes, kept)
        if (len(needed), len(kept)) < (len(graph.node), len(outputs)):
            opset = case.model.opset_import[0].version
            yield Case(model_of(needed, case.values, constants, kept, opset), case.values)
