"""The schedule of all other kernels: threads over the leading axes, vectors along the last.

Where every stage works on the same rows, as in softmax, they all finish a row while it is in the cache.
"""

import contextlib
import math

from tvm import s_tir

from tvmflow.compiler.expressions import loads_in, variables_in
from tvmflow.compiler.schedules.inlining import inline_cheap, is_worth_inlining
from tvmflow.compiler.schedules.stages import (
    balance,
    extent,
    largest_divisor,
    spread,
    vector_lanes,
    vectorise,
)
from tvmflow.compiler.schedules.template import Knobs, ScheduleTemplate
from tvmflow.compiler.schedules.turning import in_turned_tiles, turn_in
from tvmflow.domain.task import Decisions

CACHED_ROW_BYTES = 16_000
"""Of the rows that go through all stages together."""


class Rows(ScheduleTemplate):
    def __post_init__(self) -> None:
        self.output = self.stages[-1]
        self.shared_axes = self._shared_axes()

    def _shared_axes(self) -> int:
        """Count the leading axes along which each stage reads the others only at its own position."""
        stages = self.stages
        if len(stages) == 1 or sum(stage.is_output for stage in stages) > 1:
            return 0
        reads = [(stage, load) for stage in stages for other in stages for load in stage.loads_of(other)]

        def is_shared(axis: int) -> bool:
            size = self.output.shape[axis]
            return all(axis < len(s.shape) and s.shape[axis] == size for s in stages) and all(
                size == 1 or load.indices[axis].same_as(stage.axes[axis]) for stage, load in reads
            )

        # The output's last axis is left to the vectors, unless each of its elements sums up a row.
        inner = min(len(self.output.shape), max(len(stage.shape) for stage in stages) - 1)
        count = next((axis for axis in range(inner) if not is_shared(axis)), max(inner, 0))
        return count if math.prod(self.output.shape[:count]) >= self.threads else 0

    def knobs(self) -> Knobs:
        lanes = self.unit.lanes
        # A function such as exp is a long chain of steps, which a second vector's chain fills the gaps of.
        has_function = any(
            stage.has_function
            and stage.size >= self.output.size
            and not is_worth_inlining(stage, self.stages)
            for stage in self.stages
        )
        knobs: Knobs = {"lanes": (*sorted((lanes, 2 * lanes), reverse=has_function), lanes // 2, 1)}
        if self.shared_axes:
            row_bytes = 4 * max(math.prod(stage.shape[self.shared_axes :]) for stage in self.stages)
            knobs["rows"] = (4, 1, 16) if 4 * row_bytes <= CACHED_ROW_BYTES else (1, 4)
        elif len(self.stages) == 1 and len(self.output.axes) > 1 and not self.output.reduce_axes:
            orders = ("columns", "rows") if self._transposes() else ("rows", "columns")
            knobs["order"] = ("tiles", *orders) if turn_in(self.output) else orders
        if self.threads > 1:
            knobs["threads"] = ("all", "one") if self.is_worth_threads() else ("one", "all")
        return knobs

    def _transposes(self) -> bool:
        """Say whether it reads a tensor across its rows, so that the next output row uses the same lines."""
        column = self.output.axes[-1]
        return any(
            column in variables_in(load.indices) and column not in variables_in(load.indices[-1])
            for load in loads_in(self.output.block.body.value)
        )

    def apply(self, decisions: Decisions) -> None:
        lanes, parallel = int(decisions["lanes"]), decisions.get("threads") == "all"
        if self.shared_axes:
            self._row_by_row(lanes, int(decisions["rows"]), parallel)
        elif decisions.get("order") == "tiles" and (turn := turn_in(self.output)):
            loops = in_turned_tiles(self.schedule, self.output, turn, self.unit.lanes)
            if parallel:
                spread(self.schedule, loops, self.threads)
        elif decisions.get("order") == "columns":
            self._column_by_column(lanes, parallel)
        else:
            for stage in inline_cheap(self.schedule, self.stages):
                # TVM refuses a step that could change the result, and the stage then does without it.
                with contextlib.suppress(s_tir.ScheduleError):
                    loops = vectorise(self.schedule, stage, lanes)
                    if parallel:
                        spread(self.schedule, loops, self.threads)

    def _row_by_row(self, lanes: int, rows: int, parallel: bool) -> None:
        schedule = self.schedule
        *outer, last = schedule.get_loops(self.output.handle)[: self.shared_axes]
        rows = largest_divisor(extent(schedule, last), rows)
        if balance(math.prod(self.output.shape[: self.shared_axes]) // rows, self.threads) < 0.9:
            rows = 1
        stages = inline_cheap(self.schedule, self.stages)
        groups, _ = schedule.split(last, [None, rows])
        for stage in reversed(stages[:-1]):
            schedule.compute_at(stage.handle, groups, preserve_unit_loops=True)
        for stage in stages:
            with contextlib.suppress(s_tir.ScheduleError):
                vectorise(schedule, stage, lanes)
        if parallel:
            spread(schedule, [*outer, groups], self.threads)

    def _column_by_column(self, widest: int, parallel: bool) -> None:
        schedule, output = self.schedule, self.output
        *outer, columns = schedule.get_loops(output.handle)
        lanes = vector_lanes(output, output.shape[-1], widest)
        vectors, inner = schedule.split(
            columns, [None, lanes if lanes > 1 else min(widest, output.shape[-1])]
        )
        schedule.reorder(vectors, *outer, inner)
        if lanes > 1:
            schedule.vectorize(inner)
        if parallel:
            spread(schedule, [vectors, *outer], self.threads)
