"""Where a graph is cut: which nodes run in ONNX Runtime, and in how few parts."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx

from tvmflow.cuts.steps import names_read


@dataclass(frozen=True)
class Stage:
    nodes: list[onnx.NodeProto]
    is_part: bool


def stages_of(
    nodes: Sequence[onnx.NodeProto], refused: Collection[str], tied: Collection[str], work: Mapping[str, int]
) -> list[Stage]:
    """`nodes` are those that don't give constants, in order. `work` has those that are worth a cut.

    A value that is `tied`, such as a sequence, can't pass from one runtime to the other.
    """
    in_parts = set(refused)
    while True:
        _keep_together(nodes, in_parts, tied)
        stages = min((_earliest(nodes, in_parts, first) for first in (False, True)), key=len)
        compiled = [stage for stage in stages if not stage.is_part]
        light = [stage for stage in compiled if not any(node.name in work for node in stage.nodes)]
        if len(light) == len(compiled):
            light = sorted(light, key=lambda stage: len(stage.nodes))[:-1]
        if not light:
            return stages
        in_parts.update(node.name for stage in light for node in stage.nodes)


def _keep_together(nodes: Sequence[onnx.NodeProto], in_parts: set[str], tied: Collection[str]) -> None:
    users: dict[str, set[str]] = defaultdict(set)
    for node in nodes:
        for name in (name for name in (*names_read(node), *node.output) if name in tied):
            users[name].add(node.name)
    while apart := [own for own in users.values() if own & in_parts and own - in_parts]:
        in_parts.update(*apart)


def _earliest(nodes: Sequence[onnx.NodeProto], in_parts: set[str], starts_with_part: bool) -> list[Stage]:
    """The two runtimes take turns, and each node runs in the first turn that has its operands."""
    made_in: Counter[str] = Counter()
    turns: dict[int, Stage] = {}
    for node in nodes:
        turn, is_part = max((made_in[name] for name in names_read(node)), default=0), node.name in in_parts
        turn += (turn + starts_with_part + is_part) % 2
        turns.setdefault(turn, Stage([], is_part)).nodes.append(node)
        made_in.update({name: turn for name in node.output if name})
    stages: list[Stage] = []
    for _, stage in sorted(turns.items()):
        if stages and stages[-1].is_part == stage.is_part:
            stages[-1].nodes.extend(stage.nodes)
        else:
            stages.append(stage)
    return stages
