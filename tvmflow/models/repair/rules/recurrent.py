"""LSTM, GRU and RNN, unrolled over their fixed length."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvmflow.models.limits import check_node_count
from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.registry import Rewritten, rule
from tvmflow.models.repair.tensor import Refusal, Tensor, concat, stack

Activation = Callable[[Tensor], Tensor]

DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
NODES_A_STEP = {"RNN": 6, "GRU": 20, "LSTM": 18}
SMALL_RECURRENCE = 2**18
"""In bytes. Up to here, the weights of both directions stay in a core's cache."""
# Each activation that ONNX allows here, and the parameters that it takes from the node's lists.
ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), ("alpha",)),
    **dict.fromkeys(("Affine", "ScaledTanh", "HardSigmoid"), ("alpha", "beta")),
}


@dataclass(frozen=True)
class _Cell:
    """The weights of one direction, or of both along a leading axis."""

    node: Node
    recurrence: Tensor
    """Transposed, to multiply the state from the right."""
    recurrence_bias: Tensor
    """Only a GRU adds it at each step. The others have it in what drives them."""
    peepholes: list[Tensor] | None
    activations: list[Activation]

    def activate(self, which: int, x: Tensor) -> Tensor:
        limit = self.node["clip"]
        return self.activations[which](x.clip(-limit, limit) if limit else x)


def _rnn_step(cell: _Cell, driven: Tensor, state: list[Tensor]) -> list[Tensor]:
    return [cell.activate(0, driven + state[0] @ cell.recurrence)]


def _gru_step(cell: _Cell, driven: Tensor, state: list[Tensor]) -> list[Tensor]:
    (hidden,), size = state, state[0].shape[-1]
    driven_update, driven_reset, driven_new = driven.parts(-1, 3)
    recurred = hidden @ cell.recurrence + cell.recurrence_bias
    update = cell.activate(0, driven_update + recurred.slice(-1, 0, size))
    reset = cell.activate(0, driven_reset + recurred.slice(-1, size, 2 * size))
    if cell.node["linear_before_reset"]:
        remembered = reset * recurred.slice(-1, 2 * size, 3 * size)
    else:
        weight, bias = (
            each.slice(-1, 2 * size, 3 * size) for each in (cell.recurrence, cell.recurrence_bias)
        )
        remembered = (reset * hidden) @ weight + bias
    new = cell.activate(1, driven_new + remembered)
    return [new + update * (hidden - new)]


def _lstm_step(cell: _Cell, driven: Tensor, state: list[Tensor]) -> list[Tensor]:
    hidden, memory = state
    into, out, forget, new = (driven + hidden @ cell.recurrence).parts(-1, 4)
    if cell.peepholes:
        into, forget = into + memory * cell.peepholes[0], forget + memory * cell.peepholes[2]
    into = cell.activate(0, into)
    forget = into.like(1) - into if cell.node["input_forget"] else cell.activate(0, forget)
    memory = forget * memory + into * cell.activate(1, new)
    if cell.peepholes:
        out = out + memory * cell.peepholes[1]
    return [cell.activate(0, out) * cell.activations[2](memory), memory]


STEPS = {"RNN": _rnn_step, "GRU": _gru_step, "LSTM": _lstm_step}


@rule(*STEPS, note="Unrolled {nodes} over the sequence, since TVM's importer lacks recurrent layers.")
def unroll(node: Node) -> Rewritten:
    batch_first = bool(node["layout"])
    x = node.x.transpose(1, 0, 2) if batch_first else node.x
    directions = node.tensor(1).shape[0]
    check_node_count(x.shape[0] * directions * NODES_A_STEP[node.operator])
    activations = _activations(node, directions)
    names = [name.lower() for name in node.attributes.get("activations") or ()]
    are_alike = names[: len(names) // 2] == names[len(names) // 2 :] and not (
        node["activation_alpha"] or node["activation_beta"]
    )
    # Side by side they need half the kernels, and each thread keeps a direction's values to itself.
    is_small = node.tensor(2).nbytes <= directions * SMALL_RECURRENCE
    groups = [range(directions)] if are_alike and is_small else [range(n, n + 1) for n in range(directions)]
    sequence, *states = zip(*(_run(node, x, group, activations[group[0]]) for group in groups), strict=True)
    every_step, last = concat(sequence, 1), [concat(state, 0) for state in states]
    if batch_first:
        return [every_step.transpose(2, 0, 1, 3), *(state.transpose(1, 0, 2) for state in last)]
    return [every_step, *last]


def _run(node: Node, x: Tensor, directions: range, activations: list[Activation]) -> list[Tensor]:
    """Return the output of every step, then the last state. Each has an axis for these directions."""
    (length, batch, _), count = x.shape, len(directions)
    ahead = (count,) if count > 1 else ()

    def own(tensor: Tensor) -> Tensor:
        return tensor if ahead else tensor.at(0, directions[0])

    def as_row(tensor: Tensor) -> Tensor:
        return own(tensor).reshape(*ahead, 1, tensor.shape[-1])

    weight, recurrence = (own(node.tensor(index).transpose(0, 2, 1)) for index in (1, 2))
    size, gates = recurrence.shape[-2:]
    biases, lengths, peepholes = node.optional(3), node.optional(4), node.optional(7)
    bias, recurrence_bias = (x.like(0).expand([2 * gates]) if biases is None else as_row(biases)).parts(-1, 2)
    cell = _Cell(
        node, recurrence, recurrence_bias, as_row(peepholes).parts(-1, 3) if peepholes else None, activations
    )
    initial = [node.optional(index) for index in ((5, 6) if node.operator == "LSTM" else (5,))]
    state = [
        x.like(0).expand([*ahead, batch, size])
        if given is None
        else own(given.transpose(1, 0, 2) if node["layout"] else given)
        for given in initial
    ]
    if lengths is not None and lengths.is_constant and (lengths.values >= length).all():
        lengths = None

    bias = bias if node.operator == "GRU" else bias + recurrence_bias
    driven = (x.reshape(length * batch, -1) @ weight + bias).reshape(count * length, batch, gates)
    backwards = [direction == 1 or node["direction"] == "reverse" for direction in directions]
    steps = np.arange(length)[:, None]
    times = np.where(backwards, length - 1 - steps, steps)
    outputs = []
    for now in times:
        # A slice's place would be part of its kernel. An index is an argument, so all steps share one.
        drive = driven.take(0, now + length * np.arange(count)).reshape(*ahead, batch, gates)
        stepped = STEPS[node.operator](cell, drive, state)
        if lengths is None:
            state, output = stepped, stepped[0]
        else:
            running = lengths.unsqueeze(1) > now.reshape(*ahead, 1, 1)
            state = [new.where(running, old) for new, old in zip(stepped, state, strict=True)]
            output = stepped[0].where(running, 0)
        outputs.append(output.reshape(count, batch, size))
    if lengths is not None:
        state = [each.where(lengths.unsqueeze(1) > 0, 0) for each in state]
    if ahead:
        in_time = concat(outputs, 0).take(0, times * count + np.arange(count))
    else:
        in_time = stack(outputs[::-1] if backwards[0] else outputs, 0)
    return [in_time, *(each.reshape(count, batch, size) for each in state)]


def _activations(node: Node, directions: int) -> list[list[Activation]]:
    defaults = DEFAULT_ACTIVATIONS[node.operator]
    known = {name.lower(): name for name in ACTIVATIONS}
    parameters = {key: iter(node[f"activation_{key}"] or ()) for key in ("alpha", "beta")}
    functions = []
    for given in node.attributes.get("activations") or defaults * directions:
        if (name := known.get(given.lower())) is None:
            raise Refusal(f"has the unknown activation {given!r}. Export the model again.")
        taken = {
            key: value for key in ACTIVATIONS[name] if (value := next(parameters[key], None)) is not None
        }
        functions.append(_activation(name, taken))
    return [functions[index * len(defaults) :][: len(defaults)] for index in range(directions)]


def _activation(name: str, parameters: dict[str, Any]) -> Activation:
    if name == "Affine":
        return lambda x: x * parameters.get("alpha", 1) + parameters.get("beta", 0)
    if name == "ScaledTanh":
        return lambda x: (x * parameters.get("beta", 1)).op("Tanh") * parameters.get("alpha", 1)
    return lambda x: x.op(name, **parameters)
