"""The schedule of attention. Only a strip of the scores exists at a time, so they stay in the cache.

for block in parallel(heads x parts of the queries):
    pack the head's keys and values
    for each strip of queries:
        multiply it with the keys, a register tile at a time
        take the softmax of each row
        multiply that with the values, a register tile at a time
"""

import itertools
import math

from tvm.s_tir.schedule import LoopRV

from tvmflow.compiler.schedules.register_tile import sum_in_registers
from tvmflow.compiler.schedules.stages import Stage, balance, divisors, largest_divisor, vectorise
from tvmflow.compiler.schedules.template import Knobs, ScheduleTemplate
from tvmflow.compiler.schedules.tiles import Tile, rank_tiles
from tvmflow.compiler.schedules.turning import vectorise_copy
from tvmflow.domain.task import Decisions

SCORES, PROBABILITIES = "attention_scores", "attention_probabilities"
"""The names of two stages, by which this kind of kernel is known."""
STRIP_ROWS = 24
PACKING_ROWS = 8
"""Packing a head's keys and values takes as long as so many queries."""
SOFTMAX_BYTES = 8_000


class Attention(ScheduleTemplate):
    @classmethod
    def fits(cls, stages: list[Stage]) -> bool:
        return {SCORES, PROBABILITIES} <= {stage.name for stage in stages}

    def __post_init__(self) -> None:
        named = {stage.name: stage for stage in self.stages}
        self.scores, self.probabilities, self.output = named[SCORES], named[PROBABILITIES], self.stages[-1]
        (self.scoring,), (self.mixing,) = self._sources(self.scores), self._sources(self.output)
        self.packed = [stage for stage in self.stages if stage.name.startswith("packed")]
        (self.queries,) = (stage for stage in self._sources(self.scoring) if stage not in self.packed)
        first, last = map(self.stages.index, (self.scores, self.probabilities))
        self.softmax = [stage for stage in self.stages[first + 1 : last] if stage not in self.packed]
        *batch, self.rows, _ = self.output.shape
        self.heads, self.most_rows = math.prod(batch), self.scores.shape[-2]

    def _sources(self, reader: Stage) -> list[Stage]:
        return [stage for stage in self.stages if stage is not reader and reader.loads_of(stage)]

    def knobs(self) -> Knobs:
        vectors = self.output.shape[-1] // self.unit.lanes
        tiles = rank_tiles(self.rows, self.most_rows - self.rows, vectors, self.unit, shares_loads=True)
        cuts = self._cuts(tiles[0], STRIP_ROWS)
        return {
            "tile": tuple(map(str, tiles[:4])),
            "strip": (STRIP_ROWS, STRIP_ROWS // 2, 2 * STRIP_ROWS),
            "parts": tuple(dict.fromkeys(parts for parts, _ in cuts))[:3],
            "unroll": (4, 1),
        }

    def _cuts(self, tile: Tile, strip_rows: int) -> list[tuple[int, int]]:
        """Return the parts of a head, and the tiles in a strip, that cover the queries. The best is first."""

        def rows(parts: int, tiles: int) -> int:
            return math.ceil(self.rows / (parts * tiles * tile.rows)) * parts * tiles * tile.rows

        def cost(cut: tuple[int, int]) -> float:
            work = (rows(*cut) + PACKING_ROWS * cut[0]) / self.rows
            return (
                work / balance(self.heads * cut[0], self.threads)
                + abs(math.log2(cut[1] * tile.rows / strip_rows)) / 30
            )

        cuts = itertools.product(range(1, 4 * self.threads + 1), range(1, 17))
        return sorted((cut for cut in cuts if rows(*cut) <= self.most_rows), key=cost)

    def apply(self, decisions: Decisions) -> None:
        schedule, tile, lanes = self.schedule, Tile.parse(decisions["tile"]), self.unit.lanes
        cuts = self._cuts(tile, int(decisions["strip"]))
        parts, tiles = min(cuts, key=lambda cut: abs(cut[0] - int(decisions["parts"])))
        self._inline_copies()
        *batch, rows, columns = schedule.get_loops(self.output.handle)
        part, strip, rows = schedule.split(rows, [parts, None, tiles * tile.rows])
        self._tile(self.mixing, rows, columns, tile)
        for stage in self._sources(self.mixing):
            if not (stage.is_copy or stage in self.packed):  # It has the type that the instruction takes.
                schedule.compute_at(stage.handle, strip, preserve_unit_loops=True)
                vectorise_copy(schedule, stage, lanes)
        schedule.compute_at(self.probabilities.handle, strip, preserve_unit_loops=True)
        self._softmax_by_rows()
        schedule.compute_at(self.scores.handle, strip, preserve_unit_loops=True)
        widths = divisors(self.scores.shape[-1] // lanes)
        wide = max(
            (Tile(tile.rows, n) for n in widths if Tile(tile.rows, n).fits(self.unit)),
            key=lambda t: t.vectors,
        )
        *_, rows, columns = schedule.get_loops(self.scores.handle)
        self._tile(self.scoring, rows, columns, wide)
        for stage in (self.queries, *self.packed):
            schedule.compute_at(
                stage.handle, part if stage in self.packed else strip, preserve_unit_loops=True
            )
            vectorise_copy(schedule, stage, lanes)
        block = schedule.fuse(*batch, part)
        first_steps = {
            core: self._sum(core, int(decisions["unroll"])) for core in (self.scoring, self.mixing)
        }
        if self.is_worth_threads():
            schedule.parallel(block)
        for core, step in first_steps.items():
            schedule.decompose_reduction(core.handle, step)

    def _inline_copies(self) -> None:
        for stage in (*self.softmax, *self._sources(self.mixing)):
            if stage.is_copy and stage not in self.packed:
                self.schedule.compute_inline(stage.handle)
        self.softmax = [stage for stage in self.softmax if not stage.is_copy]

    def _tile(self, core: Stage, rows: LoopRV, columns: LoopRV, tile: Tile) -> None:
        """The loops are those of the stage that reads `core`."""
        schedule = self.schedule
        row_tile, rows = schedule.split(rows, [None, tile.rows])
        column_tile, vectors, lanes = schedule.split(columns, [None, tile.vectors, self.unit.lanes])
        schedule.reorder(column_tile, row_tile, rows, vectors, lanes)
        schedule.vectorize(lanes)
        schedule.compute_at(core.handle, row_tile, preserve_unit_loops=True)

    def _softmax_by_rows(self) -> None:
        schedule = self.schedule
        rows = schedule.get_loops(self.probabilities.handle)[-2]
        together = largest_divisor(
            int(schedule.get(rows).extent), min(4, SOFTMAX_BYTES // (4 * self.scores.shape[-1]))
        )
        group, _ = schedule.split(rows, [None, together])
        for stage in reversed(self.softmax):
            schedule.compute_at(stage.handle, group, preserve_unit_loops=True)
        for stage in self.softmax:
            vectorise(schedule, stage, (1 if stage.reduce_axes else 2) * self.unit.lanes)
        # Only the real keys get a probability. LLVM finds the tail of a row that is no whole vectors.
        if self.mixing.reduce_shape[0] % self.unit.lanes == 0:
            vectorise(schedule, self.probabilities, self.unit.lanes)

    def _sum(self, core: Stage, unroll: int) -> LoopRV:
        rows, columns, step = self.schedule.get_loops(core.handle)[-3:]
        return sum_in_registers(self.schedule, rows, columns, [step], self.unit.lanes, unroll)
