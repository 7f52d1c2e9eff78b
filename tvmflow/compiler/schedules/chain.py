"""The schedule of a convolution and its only reader, between which a block's values stay in the cache.

for block in parallel(strips x column groups):
    compute what the block needs of the convolution, a register tile at a time
    run the reader on that: a depthwise convolution, a pool, or a copy into another layout
"""

import dataclasses
import itertools
import math

from tvm import tirx

from tvmflow.compiler.expressions import variables_in
from tvmflow.compiler.schedules.contraction import Contraction
from tvmflow.compiler.schedules.rows import Rows
from tvmflow.compiler.schedules.stages import Stage, balance, divisors, extent
from tvmflow.compiler.schedules.template import Knobs, ScheduleTemplate
from tvmflow.compiler.schedules.tiles import Tile
from tvmflow.compiler.schedules.turning import vectorise_copy
from tvmflow.domain.task import Decisions

HANDOVER = "handover"
"""The name of the stage that holds the convolution's result, by which this kind of kernel is known."""
PLACES = ("block", "whole")


class Chain(ScheduleTemplate):
    @classmethod
    def fits(cls, stages: list[Stage]) -> bool:
        return any(stage.name == HANDOVER for stage in stages[:-1])

    def __post_init__(self) -> None:
        cut = [stage.name for stage in self.stages].index(HANDOVER)
        self.handover, later = self.stages[cut], self.stages[cut + 1 :]
        earlier = [*self.stages[:cut], dataclasses.replace(self.handover, is_output=True)]
        self.producer = Contraction(self.schedule, earlier, self.unit, self.threads)
        template = Contraction if len(later) > 1 else Rows
        self.reader = template(self.schedule, later, self.unit, self.threads)
        self.leader = self.reader if isinstance(self.reader, Contraction) else self.producer
        """It is cut into blocks, and the other part follows."""

    def knobs(self) -> Knobs:
        knobs = self.leader.knobs()
        if not (self._is_plain_copy() if self.leader is self.producer else self._has_strips_of_lines()):
            return {"handover": PLACES[1:], **knobs}
        # A reader without a stride would repeat more of the convolution than the cache saves.
        shrinks = self.leader is self.producer or 2 * self.stages[-1].size < self.handover.size
        return {
            "handover": PLACES if shrinks else PLACES[::-1],
            "blocks": self._blocks(Tile.parse(knobs["tile"][0])),
            "tile": knobs["tile"],
            "input": tuple(place for place in knobs["input"] if place != "whole"),
            "unroll": knobs["unroll"],
        }

    def _has_strips_of_lines(self) -> bool:
        """TVM can follow a reader whose strips cover the lines of the same layout, without gaps."""
        reader = self.leader
        (load,) = reader.inputs[0].loads_of(self.handover)[:1]
        lies_alike = all(
            variables_in(at) <= {axis} for at, axis in zip(load.indices, reader.inputs[0].axes, strict=True)
        )
        has_lines = reader.strip_axis == 1 and reader.shared_lines() >= 0
        return lies_alike and has_lines and self.handover.shape[-1] == reader.columns

    def _is_plain_copy(self) -> bool:
        """TVM can't tell which part of a copy belongs to a block if it fills spare lanes."""
        copy = self.stages[-1]
        return copy.is_copy and all(
            isinstance(at, tirx.Var | tirx.IntImm) for at in copy.block.body.value.indices
        )

    def _blocks(self, tile: Tile) -> tuple[str, ...]:
        """A block should fill half of the cache. Thin strips repeat the lines that their windows share."""
        leader = self.leader
        ahead = math.prod(leader.outer[: leader.strip_axis])
        lines, column_tiles = leader.lines(tile), leader.columns // leader.lanes // tile.vectors
        repeated = 0 if leader is self.producer else leader.shared_lines()
        step = max(1.0, self.handover.shape[leader.strip_axis] / lines) if repeated else 1

        def cost(cut: tuple[int, int]) -> float:
            strips, groups = cut
            size = 4 * self.handover.size / (ahead * strips * groups)
            crowding = math.log2(2 * size / self.unit.cached_bytes)
            narrowing = (groups - 1) / 30 + (leader.columns // groups < 2 * self.unit.lanes) / 4
            work = 1 + repeated * strips / lines / step + max(crowding / 8, -crowding / 100) + narrowing
            return work / balance(ahead * strips * groups, self.threads)

        # TVM can't analyse strips of one line that overlap.
        counts = [strips for strips in leader.even_strips(tile) if strips < lines or not repeated]
        cuts = sorted(itertools.product(counts, divisors(column_tiles)), key=cost)
        return tuple(f"{strips}x{groups}" for strips, groups in cuts[:5])

    def apply(self, decisions: Decisions) -> None:
        schedule, producer, leader = self.schedule, self.producer, self.leader
        if decisions["handover"] == "whole":
            self._apply_apart(decisions)
            return
        own = decisions | {"order": "rows"}
        shared = leader.cut(own, has_even_strips=leader is not producer)
        if leader is producer:
            schedule.reverse_compute_at(self.stages[-1].handle, shared[-1], preserve_unit_loops=True)
            vectorise_copy(schedule, self.stages[-1], self.unit.lanes)
            leader.finish(shared, [(leader, own)])
            return
        schedule.compute_at(self.handover.handle, shared[-1], preserve_unit_loops=True)
        *_, columns = schedule.get_loops(self.handover.handle)
        followed = producer.follow(shared[-1], extent(schedule, columns))
        leader.finish(shared, [(producer, followed), (leader, own)])

    def _apply_apart(self, decisions: Decisions) -> None:
        """Each part fills the whole of its tensor, as a kernel of its own would."""
        first, second = self.producer.first_choices(), self.reader.first_choices()
        first["input"] = self.producer.place_for(Tile.parse(first["tile"]))
        own = first if self.leader is self.producer else second
        # A chain's blocks are for a handover within each of them.
        own |= {name: value for name, value in decisions.items() if name != "blocks" or "order" in decisions}
        self.producer.apply(first)
        self.reader.apply(second)
