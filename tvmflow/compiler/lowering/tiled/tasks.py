"""Groups a lowering's kernels into tasks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import tvm_ffi
from tvm import relax, tirx

from tvmflow.compiler.lowering.constants import Array
from tvmflow.compiler.lowering.kernel_facts import bytes_of
from tvmflow.compiler.lowering.tiled.naming import task_key
from tvmflow.compiler.lowering.tiled.nodes import Anchor, Node
from tvmflow.compiler.lowering.tiled.storage import Storage
from tvmflow.compiler.narrow import instruction_of
from tvmflow.compiler.schedules.construct import knobs
from tvmflow.compiler.workload import encode
from tvmflow.domain.environment import Environment
from tvmflow.domain.task import Task, Variant

Argument: TypeAlias = Node | relax.Expr | Callable[[], Array]


@dataclass(frozen=True)
class Written:
    """One variant of a kernel."""

    function: tirx.PrimFunc
    arguments: Sequence[Argument]
    covered: Sequence[Node]
    storage: Storage
    flop: int | None = None
    filled_lanes: float | None = None


Writers = Mapping[str, Callable[[], Written]]
"""What writes each variant, by name, the likeliest first."""
Known = dict[str, dict[int, Task]]
"""The tasks that the functions of a model have had so far, by their key's stem and their code."""


@dataclass
class _Use:
    task: Task
    calls: int = 0
    nodes: dict[str, None] = field(default_factory=dict)
    cores: dict[str, None] = field(default_factory=dict)


class TaskList:
    def __init__(self, environment: Environment, chosen: Mapping[str, str], known: Known) -> None:
        self._environment, self._chosen, self._known = environment, chosen, known
        self._uses: dict[str, _Use] = {}

    def add_call(self, result: Node, direct: Written, writers: Writers) -> Task:
        """Count one call. Equal operators can need other code, if their inputs lie differently."""
        key = task_key(direct.covered, result)
        alike = self._known.setdefault(key, {})
        digest = tvm_ffi.structural_hash(direct.function)
        if digest not in alike:
            alike[digest] = self._task(f"{key}.{len(alike) + 1}" if alike else key, direct, writers)
        use = self._uses.setdefault(alike[digest].key, _Use(alike[digest]))
        use.calls += 1
        use.nodes |= dict.fromkeys(part.onnx_node for part in direct.covered if part.onnx_node)
        anchors = (part for part in direct.covered if isinstance(part, Anchor))
        use.cores |= dict.fromkeys(part.onnx_node for part in anchors if part.onnx_node)
        return use.task

    def tasks(self) -> tuple[Task, ...]:
        return tuple(
            use.task.model_copy(
                update={"calls": use.calls, "nodes": tuple(use.nodes), "cores": tuple(use.cores)}
            )
            for alike in self._known.values()
            for task in alike.values()
            if (use := self._uses.get(task.key))
        )

    def _task(self, key: str, direct: Written, writers: Writers) -> Task:
        """A task whose variant is already chosen is only compiled, and needs no other variant or knob."""
        is_chosen = self._chosen.get(key) in writers
        variants = []
        for name in [self._chosen[key]] if is_chosen else writers:
            function = writers[name]().function
            workload = encode(function, None if is_chosen else knobs(function, self._environment))
            variants.append(Variant(name=name, workloads=(workload,)))
        return Task(
            key=key,
            operators=tuple(part.operator for part in direct.covered) or ("copy",),
            flop=direct.flop,
            bytes=sum(map(bytes_of, direct.function.params)),
            filled_lanes=direct.filled_lanes,
            instruction=instruction_of(direct.function).name,
            variants=tuple(variants),
        )
