"""The settings of one attempt, which a remedy may change."""

from typing import Literal

from tvmflow.domain.frozen import Frozen

Layout = Literal["channels_last", "channels_first"]


class GraphPlan(Frozen):
    """How a model is cut into kernels."""

    pipeline: Literal["tiled", "stock", "unfused"] = "tiled"
    """`tiled` is tvmflow's lowering for CPUs, `stock` is TVM's, `unfused` has a kernel an operator."""
    layout: Layout = "channels_last"


class Plan(Frozen):
    """How one task's candidates are made, built and run."""

    strategy: str = "descent"
    """`descent`, `evolutionary`, `replay-trace`, or `FILE.py:FUNCTION` for a MetaSchedule strategy."""
    inline_into_producer: bool = True
    dropped_rules: tuple[str, ...] = ()
    """MetaSchedule rules to leave out, by class name. Postprocessors are never dropped."""
    population: int | None = None
    max_unroll: int | None = None
    max_threads_per_block: int | None = None
    build_seconds: float = 30
    run_seconds: float = 30
    build_alone: bool = False
    """Build with no other job running, to leave it all the memory."""
    scratch: str | None = None
    """A folder for temporary files, in place of the run's own."""
    split: bool = False
    """Tune the task's stages as separate kernels."""
    fallback: bool = False
    """Take a default schedule that is valid for the target, and search no more."""
