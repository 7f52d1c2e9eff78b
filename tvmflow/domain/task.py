"""Tasks, and the TVM workloads that compute them."""

from pydantic import Field

from tvmflow.domain.frozen import Frozen
from tvmflow.domain.instructions import FLOAT32, INSTRUCTIONS, Instruction

Decisions = dict[str, int | str]
"""The choices that make one schedule, by name."""


STOCK_VARIANT = "stock"
"""The one variant of a kernel that TVM's own pipeline made."""
SPLIT_SUFFIX = "+split"
"""Ends the name of a variant that was cut into its stages."""


class Workload(Frozen):
    """One unscheduled TVM kernel. It owns trials and records."""

    hash: str
    """TVM's structural hash of `module`."""
    module: str = Field(repr=False)
    """The IRModule, encoded as in MetaSchedule's `database_workload.json`."""
    arguments: str = Field(repr=False)
    """MetaSchedule's `args_info`, as JSON."""
    knobs: dict[str, tuple[int | str, ...]] = {}
    """The choices of its constructed schedule, likeliest first. The first of each is the start."""

    @property
    def start(self) -> Decisions:
        return {name: choices[0] for name, choices in self.knobs.items()}


class Variant(Frozen):
    """One way to compute a task: an algorithm, a packing, or a split into parts."""

    name: str
    workloads: tuple[Workload, ...]


class Task(Frozen):
    """One fused group of operators, however often the model calls it."""

    key: str
    """Its operators and shapes, in letters, digits, `_`, `-` and `.`. The same in every run."""
    operators: tuple[str, ...] = ()
    calls: int | float = 1
    """In one call of the model. With several entries, it is their mean."""
    flop: int | None = None
    """Of one call, counted for the direct algorithm."""
    bytes: int | None = None
    """What one call must read and write."""
    filled_lanes: float | None = None
    """The share of a vector register's lanes that its contraction fills."""
    nodes: tuple[str, ...] = ()
    """The names of the ONNX nodes that it covers."""
    cores: tuple[str, ...] = ()
    """Those of them that are its products and reductions. Empty in TVM's own pipelines."""
    instruction: str = FLOAT32.name
    """The multiply-add of its first variant."""
    tir: str | None = Field(default=None, repr=False)
    """Of a kernel that the user wrote, unscheduled."""
    variants: tuple[Variant, ...] = ()
    """The likeliest first."""

    @property
    def multiply_add(self) -> Instruction:
        return INSTRUCTIONS.get(self.instruction, FLOAT32)

    def variant(self, name: str) -> Variant:
        return next(variant for variant in self.variants if variant.name == name)
