"""The schedule of convolutions, matrix products and pools: one reduction, summed a register tile at a time.

for block in parallel(strips x column groups):
    copy the strip's input, padded and gathered
    for each tile of the block:
        sum the tile in registers
        apply the epilogue, and store it
"""

import contextlib
import math
from dataclasses import replace

import tvm
from tvm import s_tir, tirx
from tvm.s_tir.schedule import LoopRV

from tvmflow.compiler.expressions import element_bytes, loads_in, substitute, variables_in
from tvmflow.compiler.narrow import instruction_of
from tvmflow.compiler.schedules.register_tile import (
    TILE_SCOPE,
    packed_weights,
    prefetch_weights,
    sum_in_registers,
    sum_in_tiles,
)
from tvmflow.compiler.schedules.stages import Stage, balance, divisors, extent, largest_divisor, spread
from tvmflow.compiler.schedules.template import Knobs, ScheduleTemplate
from tvmflow.compiler.schedules.tiles import Tile, matrix_tiles, rank_tiles, tiles_in_one_row
from tvmflow.compiler.schedules.turning import vectorise_copy
from tvmflow.domain.task import Decisions

STRIP_BYTES = 48_000
MOST_UNROLLED_TAPS = 9
WIDE_OVERLAP = 8
DEEP = 1024
"""With so many steps, a panel of weights no longer fits the first cache."""
PANELS = "panels"
"""A stage of this name unpacks the weights. Only the panels that are in use are ever stored."""
UNPACKED_AT_ONCE = 16


class Contraction(ScheduleTemplate):
    @classmethod
    def fits(cls, stages: list[Stage]) -> bool:
        cores = [stage for stage in stages if stage.reduce_axes]
        if len(cores) != 1 or len(cores[0].axes) < 2 or sum(stage.is_output for stage in stages) != 1:
            return False
        core, output = cores[0], stages[-1]
        if core is output:
            return all(
                index.same_as(axis) for index, axis in zip(core.block.body.indices, core.axes, strict=False)
            )
        loads = output.loads_of(core)
        return (
            core is stages[-2]
            and not any(output.loads_of(stage) for stage in stages[:-2])
            and len(output.axes) == len(core.axes)
            and (output.shape[:-2], output.shape[-1]) == (core.shape[:-2], core.shape[-1])
            and bool(loads)
            and all(
                index.same_as(axis) or size == 1
                for load in loads
                for index, axis, size in zip(load.indices, output.axes, core.shape, strict=True)
            )
        )

    def __post_init__(self) -> None:
        self.core = core = next(stage for stage in self.stages if stage.reduce_axes)
        *self.outer, self.rows, self.columns = self.stages[-1].shape
        self.lanes, self.instruction = self._lanes(), instruction_of(self.schedule.mod["main"])
        # Strips run across whole rows where there are enough of those, and else along the rows.
        has_lines = math.prod(self.outer) >= 2 * self.threads
        self.strip_axis = max(a for a, n in enumerate(self.outer) if n > 1) if has_lines else len(self.outer)
        by_source = {load.source: load for load in loads_in(core.block.body.value)}
        operands = [load for source, load in by_source.items() if not source.same_as(core.buffer)]
        uses = [variables_in(load.indices) for load in operands]
        self.shares_loads = any(core.broadcasts(load, self.lanes) for load in operands)
        self.is_plain_sum = len(operands) == 1 and all(
            len(variables_in(index)) <= 1 for index in operands[0].indices
        )
        strip = core.axes[self.strip_axis]
        real_rows = self.rows / core.shape[-2]
        sizes = [
            element_bytes(load.source)
            * math.prod(map(int, load.source.shape))
            * (real_rows if core.axes[-2] in used else 1)
            for load, used in zip(operands, uses, strict=True)
        ]
        self.streamed_bytes = sum(size for size, used in zip(sizes, uses, strict=True) if strip in used)
        self.weight_bytes = sum(sizes) - self.streamed_bytes
        feeding = self.stages[: self.stages.index(core)]
        self.inputs = [s for s in feeding if any(strip in variables_in(x.indices) for x in core.loads_of(s))]
        self.panels = next((stage for stage in feeding if stage.name == PANELS), None)
        self.others = [stage for stage in feeding if stage not in (*self.inputs, self.panels)]

    def _lanes(self) -> int:
        lanes = math.gcd(self.columns, self.unit.lanes)
        return lanes if lanes >= 4 else largest_divisor(self.columns, self.unit.lanes)

    def knobs(self) -> Knobs:
        vectors = self.columns // self.lanes
        by_columns = bool(self.panels or self._weights_dominate()) and vectors >= self.threads
        spare, sharing = self.core.shape[-2] - self.rows, self.threads if by_columns else 1
        unit = replace(self.unit, registers=self.unit.registers - self.instruction.scratch_registers)
        if self.instruction.uses_tiles:
            tiles = matrix_tiles(self.rows, vectors, self.instruction.rows)
        elif self.is_plain_sum:
            tiles = tiles_in_one_row(vectors, unit, sharing)
        else:
            tiles = rank_tiles(
                self.rows,
                spare,
                vectors,
                unit,
                shares_loads=self.shares_loads,
                column_threads=sharing,
                instruction=self.instruction,
            )
        orders = ("columns", "rows") if self._waits_for_weights() else ("rows", "columns")
        knobs: Knobs = {
            "tile": tuple(map(str, tiles)),
            "blocks": self._blocks(tiles[0], by_columns),
            "order": ("columns",) if self.panels else orders if vectors > 1 else orders[:1],
            "input": self._input_places(),
            "unroll": self._unrollings(),
        }
        if self.instruction.uses_tiles:
            # A tile register loads rows that lie equally far apart, as they do in a copy.
            return knobs | {"input": ("strip", "whole"), "unroll": (1,)}
        if self.shares_loads and vectors > 1 and self.core.reduce_shape[-1] >= DEEP:
            knobs["depth"] = (0, DEEP // 4, DEEP // 2)
        if self._waits_for_weights() and packed_weights(self.schedule, self.core) is not None:
            knobs["prefetch"] = (1, 0)
        return knobs

    def _waits_for_weights(self) -> bool:
        """They come from memory, and a faster instruction has less work to hide that behind."""
        is_quick = self.weight_bytes > self.streamed_bytes and self.instruction.steps > 1
        return self.weight_bytes * (self.instruction.steps if is_quick else 1) > self.unit.cached_bytes

    def _weights_dominate(self) -> bool:
        rows = math.prod(self.outer) * self.rows
        few_rows = rows < (16 if self.weight_bytes > 4 * self.streamed_bytes else 4) * self.threads
        return few_rows or self.weight_bytes > max(self.unit.cached_bytes, 2 * self.streamed_bytes)

    def _blocks(self, tile: Tile, by_columns: bool) -> tuple[str, ...]:
        """Return ways to cut the work, as strips x column groups."""
        lines = self.lines(tile)
        ahead = math.prod(self.outer[: self.strip_axis])
        large = self.panels or self.weight_bytes > self.unit.cached_bytes
        wanted = max(1.0, self.streamed_bytes / ahead / (8 * STRIP_BYTES if large else STRIP_BYTES))
        if self.core.reduce_shape[0] < self.core.work // self.core.size or not self.shares_loads:
            # Windows overlap, so a thin strip copies most of its input more than once.
            wanted = min(wanted, max(1, lines / 2))

        def ranked(groups: int) -> list[str]:
            return [f"{strips}x{groups}" for strips in self._strip_counts(tile, groups, wanted)]

        across, down = ranked(1)[:4], ranked(self.threads)[:2]
        if self.threads == 1 or self.columns < self.lanes * self.threads:
            return tuple(across)
        return tuple([down[0], *across[:2], *down[1:]] if by_columns else [*across[:3], down[0], *across[3:]])

    def lines(self, tile: Tile) -> int:
        return [*self.outer, math.ceil(self.rows / tile.rows)][self.strip_axis]

    def even_strips(self, tile: Tile) -> list[int]:
        """Return the numbers of equal strips that cover the lines. They may use spare rows."""
        lines = self.lines(tile)
        most = self.core.shape[-2] // tile.rows if self.strip_axis == len(self.outer) else lines
        return sorted({n for total in range(lines, most + 1) for n in divisors(total) if n <= lines})

    def _strip_counts(self, tile: Tile, groups: int, wanted: float) -> list[int]:
        """Return numbers of strips, the best first."""
        lines, ahead = self.lines(tile), math.prod(self.outer[: self.strip_axis])

        def cost(strips: int) -> float:
            waste = math.ceil(lines / strips) * strips / lines
            return (
                waste / balance(ahead * strips * groups, self.threads) + abs(math.log2(strips / wanted)) / 50
            )

        by_size: dict[int, int] = {}
        for count in sorted(self.even_strips(tile), key=cost):
            by_size.setdefault(round(1.5 * math.log2(count / wanted)), count)
        return list(by_size.values())

    def _input_places(self) -> tuple[str, ...]:
        if not self.inputs:
            return ("strip",)
        if all(stage.is_copy for stage in self.inputs):
            has_words = self.instruction.steps > 1
            is_straight = all(s.reads_vectors() if has_words else s.steps_evenly() for s in self.inputs)
            return ("inline", "strip") if is_straight else ("strip", "inline")
        if self.is_plain_sum and all(stage.is_cheap for stage in self.inputs):
            return ("inline", "strip")
        if self.shares_loads:
            return ("whole", "strip") if self.shared_lines() >= WIDE_OVERLAP else ("strip", "whole")
        # With so little to do for each value, a copy costs more than testing for the border.
        only_pads = all(stage.only_pads() for stage in self.inputs)
        return ("inline", "strip", "whole") if only_pads else ("strip", "inline", "whole")

    def shared_lines(self) -> int:
        """Return how far a window reaches across strips. Each strip copies those lines of the input again.

        The number is negative if a stride passes over lines.
        """
        core, strip = self.core, self.core.axes[self.strip_axis]
        if self.strip_axis == len(self.outer):
            return 0
        loads = [load for stage in self.inputs for load in core.loads_of(stage)]
        first, last = (
            dict.fromkeys(core.reduce_axes, 0),
            zip(core.reduce_axes, core.reduce_shape, strict=True),
        )
        ends = ({strip: 0} | {axis: length - 1 for axis, length in last}, {strip: 1} | first)
        overlaps = []
        for at in (at for load in loads for at in load.indices if strip in variables_in(at)):
            end, following = (
                substitute(at, {axis: tirx.const(n, axis.ty.dtype) for axis, n in place.items()})
                for place in ends
            )
            overlaps.append(getattr(tvm.sym.Analyzer().simplify(end + 1 - following), "value", 0))
        return max(overlaps, default=0)

    def _unrollings(self) -> tuple[int, ...]:
        """Return how many steps of the reduction to write out."""
        steps = [n for n in self.core.reduce_shape if n > 1] or [1]
        if not self.shares_loads or steps[-1] < 8:
            spans = [math.prod(steps[start:]) for start in range(len(steps))]
            spans = [span for span in spans if 1 < span <= MOST_UNROLLED_TAPS]
            return (*(reversed(spans) if self.shares_loads else spans), 1)
        return (1, *(factor for factor in (4, 2) if steps[-1] % factor == 0))

    def apply(self, decisions: Decisions) -> None:
        self.finish(self.cut(decisions), [(self, decisions)])

    def cut(self, decisions: Decisions, *, has_even_strips: bool = False) -> list[LoopRV]:
        """Cut the output into blocks and tiles. Return the loops over the blocks, the strips' last."""
        schedule, core = self.schedule, self.core
        tile = Tile.parse(decisions["tile"])
        strips, groups = map(int, str(decisions["blocks"]).split("x"))
        output = (
            schedule.cache_write(core.handle, 0, TILE_SCOPE) if core.is_output else self.stages[-1].handle
        )
        *outer, rows, columns = schedule.get_loops(output)
        row_tiles, tile_rows = schedule.split(rows, [None, tile.rows])
        column_tiles = self.columns // self.lanes // tile.vectors
        groups = largest_divisor(column_tiles, groups)
        group, column_tile, vectors, lanes = schedule.split(columns, [groups, None, tile.vectors, self.lanes])
        lines = [*outer, row_tiles]
        count = strips if has_even_strips else self._strip_counts(tile, groups, strips)[0]
        strip, line = schedule.split(lines[self.strip_axis], [count, None])
        shared = [group, *lines[: self.strip_axis], strip]
        within = [line, *lines[self.strip_axis + 1 :]]
        depth = int(decisions.get("depth", 0))
        by_panels = decisions["order"] == "columns" or depth > 0
        within = [column_tile, *within] if by_panels else [*within, column_tile]
        schedule.reorder(*shared, *within, tile_rows, vectors, lanes)
        schedule.compute_at(core.handle, column_tile if depth else within[-1], preserve_unit_loops=True)
        # A requantising epilogue is one long chain of steps. As one vector, a row's chains overlap.
        is_wide = self.instruction.multiplications > 1 and not self.stages[-1].conditions()
        schedule.vectorize(schedule.fuse(vectors, lanes) if is_wide else lanes)
        # With a depth, LLVM must see that the sums can stay in registers, and a prefetch would hide that.
        if by_panels and not depth and decisions.get("prefetch"):
            prefetch_weights(schedule, core, column_tile)
        self._unpack_at(column_tile)
        self._place_inputs(str(decisions["input"]), strip)
        return shared

    def _unpack_at(self, column_tile: LoopRV) -> None:
        if self.panels is None:
            return
        schedule = self.schedule
        schedule.compute_at(self.panels.handle, column_tile, preserve_unit_loops=True)
        steps, lanes = schedule.get_loops(self.panels.handle)[-2:]
        schedule.unroll(schedule.split(steps, [None, UNPACKED_AT_ONCE])[1])
        schedule.vectorize(lanes)

    def follow(self, strip: LoopRV, columns: int) -> Decisions:
        """Cut into tiles an output that is computed for another's `strip`, so many `columns` at a time."""
        schedule, core, output = self.schedule, self.core, self.stages[-1].handle
        *_, rows, column = schedule.get_loops(output)
        length, lanes = extent(schedule, rows), math.gcd(columns, self.lanes)
        spare = core.shape[-2] - self.rows
        tile = rank_tiles(length, spare, columns // lanes, self.unit, shares_loads=self.shares_loads)[0]
        row_tile, rows = schedule.split(rows, [None, tile.rows])
        column_tile, vectors, inner = schedule.split(column, [None, tile.vectors, lanes])
        schedule.reorder(row_tile, column_tile, rows, vectors, inner)
        schedule.vectorize(inner)
        schedule.compute_at(core.handle, column_tile, preserve_unit_loops=True)
        self._place_inputs(self.place_for(tile), strip)
        return {"tile": str(tile), "unroll": self._unrollings()[0]}

    def place_for(self, tile: Tile) -> str:
        """Without a window, the input is copied only for the sake of the spare rows."""
        has_window = math.prod(self.core.reduce_shape[:-1]) > 1
        is_whole = self.rows % tile.rows == 0 and all(stage.only_pads() for stage in self.inputs)
        return "inline" if is_whole and not has_window else "strip"

    def finish(self, shared: list[LoopRV], parts: list[tuple["Contraction", Decisions]]) -> None:
        """Sum each part's tiles in registers, and share the blocks among the threads."""
        first_steps = [(part.core, part._tile_core(decisions)) for part, decisions in parts]
        block = self.schedule.fuse(*shared)
        if self.is_worth_threads():
            self.schedule.parallel(block)
        for core, first_step in first_steps:
            self.schedule.decompose_reduction(core.handle, first_step)

    def _tile_core(self, decisions: Decisions) -> LoopRV:
        """With a `depth`, all of a panel's tiles take so many steps before any takes the next."""
        schedule, core, tile = self.schedule, self.core, Tile.parse(decisions["tile"])
        unroll, depth = int(decisions["unroll"]), int(decisions.get("depth", 0))
        loops = schedule.get_loops(core.handle)[-len(core.axes) - len(core.reduce_axes) :]
        *outer, rows, columns = loops[: len(core.axes)]
        *taps, steps = loops[len(core.axes) :]
        if self.instruction.uses_tiles:
            return sum_in_tiles(schedule, rows, columns, [*taps, steps], self.lanes)
        if not depth:
            return sum_in_registers(schedule, rows, columns, [*taps, steps], self.lanes, unroll)
        row_tiles, rows = schedule.split(rows, [None, tile.rows])
        parts, steps = schedule.split(steps, [None, largest_divisor(core.reduce_shape[-1], depth)])
        schedule.reorder(*taps, parts, *outer, row_tiles, rows, columns, steps)
        sum_in_registers(schedule, rows, columns, [steps], self.lanes, unroll)
        return [*taps, parts][0]

    def _gathers_vectors(self, stage: Stage) -> bool:
        """Say whether, read in place, it would be gathered lane by lane for every tile of a product."""
        is_vector = not all(self.core.broadcasts(load, self.lanes) for load in self.core.loads_of(stage))
        return self.shares_loads and is_vector and not stage.reads_vectors()

    def _copied_lanes(self, stage: Stage) -> int:
        """A register holds more values of a narrow type."""
        return (
            self.unit.lanes * max(1, 4 // element_bytes(stage.buffer))
            if self.instruction.steps > 1
            else self.unit.lanes
        )

    def _place_inputs(self, place: str, strip: LoopRV) -> None:
        schedule = self.schedule
        whole = list(self.others)
        for stage in self.inputs:
            if place == "inline" and not self._gathers_vectors(stage):
                schedule.compute_inline(stage.handle)
            elif place != "whole" and not any(
                other.loads_of(stage) for other in (*self.inputs, *self.others)
            ):
                schedule.compute_at(stage.handle, strip, preserve_unit_loops=True)
                vectorise_copy(schedule, stage, self._copied_lanes(stage))
            else:
                whole.append(stage)
        for stage in whole:
            loops = vectorise_copy(schedule, stage, self._copied_lanes(stage))
            with contextlib.suppress(s_tir.ScheduleError):
                if self.is_worth_threads():
                    spread(schedule, loops, self.threads)
