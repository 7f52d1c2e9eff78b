"""A family of schedules for kernels of one structure."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from tvm import s_tir

from tvmflow.compiler.schedules.stages import Stage
from tvmflow.compiler.target.vectors import VectorUnit
from tvmflow.domain.task import Decisions

Knobs = dict[str, tuple[int | str, ...]]

LEAST_WORK_FOR_THREADS = 16_384
"""Below this many elements, waking the threads takes longer than the work."""
FUNCTION_COST = 8
"""Of a value that goes through exp or the like, in values that don't."""


@dataclass
class ScheduleTemplate(ABC):
    schedule: s_tir.Schedule
    stages: list[Stage]
    unit: VectorUnit
    threads: int

    @abstractmethod
    def __post_init__(self) -> None:
        """Work out what both `knobs` and `apply` need to know about the stages."""

    @abstractmethod
    def knobs(self) -> Knobs:
        """Return the choices, the most telling knob first, and each knob's likeliest choice first."""

    @abstractmethod
    def apply(self, decisions: Decisions) -> None: ...

    def first_choices(self) -> Decisions:
        return {name: choices[0] for name, choices in self.knobs().items()}

    def is_worth_threads(self) -> bool:
        work = sum(stage.work * (FUNCTION_COST if stage.has_function else 1) for stage in self.stages)
        return self.threads > 1 and work >= LEAST_WORK_FOR_THREADS
