"""A kernel as a list of stages, and the steps that every constructed schedule shares."""

import math
from dataclasses import dataclass

import tvm
from tvm import s_tir, tirx
from tvm.s_tir.schedule import LoopRV, SBlockRV

from tvmflow.compiler.expressions import (
    analyzer_over,
    calls_in,
    is_branch,
    loads_in,
    nodes_in,
    substitute,
    variables_in,
)

MOST_UNROLLED_VECTORS = 32
SUMS_AT_ONCE = 4
"""A reduction works on so many vectors together, since each sum waits for its last addition."""
_NOT_CHEAP = (tirx.Div, tirx.Let, tirx.Cast, tirx.Min, tirx.Max, tirx.Select)
"""The last four could also give bounds to a value that a reader names, on which TVM's analyzer fails."""


@dataclass(frozen=True, eq=False)
class Stage:
    """A block that fills one buffer, inside a loop for each of its axes."""

    handle: SBlockRV
    block: s_tir.SBlock
    axes: tuple[tirx.Var, ...]
    shape: tuple[int, ...]
    reduce_axes: tuple[tirx.Var, ...]
    reduce_shape: tuple[int, ...]
    is_output: bool

    @property
    def name(self) -> str:
        return str(self.block.name_hint)

    @property
    def buffer(self) -> tirx.Var:
        return _written(self.block)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def work(self) -> int:
        return self.size * math.prod(self.reduce_shape)

    @property
    def is_copy(self) -> bool:
        return isinstance(self.block.body.value, tvm.ir.TensorLoad)

    @property
    def is_cheap(self) -> bool:
        """A few additions and multiplications take less time than storing their result and loading it."""
        value = self.block.body.value
        is_plain = all(call.op.name.endswith(".reinterpret") for call in calls_in(value))
        return is_plain and not nodes_in(value, *_NOT_CHEAP) and len(loads_in(value)) <= 2

    @property
    def multiplies(self) -> bool:
        """Fused into a sum, a product isn't rounded. Two readers would then see different values of it."""
        return any("float" in str(product.ty.dtype) for product in nodes_in(self.block.body.value, tirx.Mul))

    @property
    def has_function(self) -> bool:
        """One such as exp, written out as arithmetic with named values."""
        return bool(nodes_in(self.block.body, tirx.Let))

    def steps_evenly(self) -> bool:
        """Say whether each of its loads moves by a fixed distance with each step along the last axis."""
        return all(None not in self.steps_of(load) for load in loads_in(self.block.body.value))

    def reads_vectors(self) -> bool:
        """Say whether each of its loads moves to the next element with each step along the last axis."""
        steps = map(self.steps_of, loads_in(self.block.body.value))
        return all(each == [0] * (len(each) - 1) + [1] for each in steps)

    def steps_of(self, load: tvm.ir.TensorLoad, axis: int = -1) -> list[int | None]:
        """Return by how much each index changes with a step along an axis, or None where that varies."""
        moved = self.axes[axis]
        analyzer = analyzer_over(zip(self.axes, self.shape, strict=True))

        def step(index: tirx.Expr) -> int | None:
            change = analyzer.simplify(substitute(index, {moved: moved + 1}) - index)
            return int(change.value) if isinstance(change, tirx.IntImm) else None

        return list(map(step, load.indices))

    def only_pads(self) -> bool:
        """Say whether it copies vectors of one tensor, and fills a border around them."""
        value = self.block.body.value
        return (
            is_branch(value)
            and isinstance(value.args[1], tvm.ir.TensorLoad)
            and isinstance(value.args[2], tirx.FloatImm)
            and self.reads_vectors()
            and not self.branches_along_last_axis()
        )

    def loads_of(self, other: "Stage") -> list[tvm.ir.TensorLoad]:
        return [load for load in loads_in(self.block.body.value) if load.source.same_as(other.buffer)]

    def conditions(self) -> list[tirx.Expr]:
        return [call.args[0] for call in calls_in(self.block.body.value) if is_branch(call)]

    def branches_along_last_axis(self) -> bool:
        return any(self.axes[-1] in variables_in(condition) for condition in self.conditions())

    def branches_within(self, lanes: int) -> bool:
        """Say whether the lanes of one vector along the last axis can take different branches."""
        return self._branches_on(lanes)[1]

    def interleaving(self) -> int | None:
        """Return how many sources alternate along the last axis, as in a channel shuffle."""
        periods = (period for period in (2, 3, 4) if self.shape[-1] % period == 0)
        return next((period for period in periods if self._branches_on(period) == (False, True)), None)

    def _branches_on(self, lanes: int) -> tuple[bool, bool]:
        """Cut the last axis into vectors, and say whether branches depend on the vector, and on the lane."""
        return self._depend_on(self.conditions(), lanes)

    def broadcasts(self, load: tvm.ir.TensorLoad, lanes: int) -> bool:
        """Say whether all lanes of a vector along the last axis get the same element from this load."""
        if self.axes[-1] not in variables_in(load.indices):
            return True
        return lanes > 1 and not self._depend_on(list(load.indices), lanes)[1]

    def _depend_on(self, values: list[tirx.Expr], lanes: int) -> tuple[bool, bool]:
        last = self.axes[-1]
        vector, lane = tirx.Var("vector", last.ty), tirx.Var("lane", last.ty)
        extents = [*zip(self.axes, self.shape, strict=True), (vector, self.shape[-1] // lanes), (lane, lanes)]
        analyzer = analyzer_over(extents)
        used: set[tirx.Var] = set()
        for value in values:
            used |= variables_in(analyzer.simplify(substitute(value, {last: vector * lanes + lane})))
        return vector in used, lane in used


def find_stages(schedule: s_tir.Schedule, *, any_body: bool = False) -> list[Stage] | None:
    """Return the kernel's stages in order, or None if any block isn't a plain stage.

    With `any_body`, a block may have loops of its own. Such a stage has no formula to ask about.
    """
    function = schedule.mod["main"]
    if not isinstance(function.body, s_tir.SBlockRealize) or function.body.block.name_hint != "root":
        return None
    root = function.body.block.body
    nests = root.seq if isinstance(root, tirx.SeqStmt) else [root]
    if not all(_is_plain_nest(nest, any_body) for nest in nests):
        return None
    stages = []
    for handle in schedule.get_child_blocks(schedule.get_sblock("root")):
        block = schedule.get(handle)
        axes = block.iter_vars if schedule.get_loops(handle) else []
        spatial = [axis for axis in axes if axis.iter_type == tirx.IterVar.DataPar]
        reduced = axes[len(spatial) :]
        stages.append(
            Stage(
                handle,
                block,
                tuple(axis.var for axis in spatial),
                tuple(int(axis.dom.extent) for axis in spatial),
                tuple(axis.var for axis in reduced),
                tuple(int(axis.dom.extent) for axis in reduced),
                any(_written(block).same_as(parameter) for parameter in function.params),
            )
        )
    return stages if len({stage.buffer for stage in stages}) == len(stages) else None


def _written(block: s_tir.SBlock) -> tirx.Var:
    return block.body.buffer if isinstance(block.body, tirx.BufferStore) else block.writes[0].source


def _is_plain_nest(nest: tirx.Stmt, any_body: bool) -> bool:
    loops = []
    while isinstance(nest, tirx.For) and nest.kind == tirx.ForKind.SERIAL:
        loops.append(nest)
        nest = nest.body
    if not isinstance(nest, s_tir.SBlockRealize):
        return False
    if not (isinstance(nest.block.body, tirx.BufferStore) or (any_body and len(nest.block.writes) == 1)):
        return False
    if not loops:  # A single value's block has an axis of one, and no loop.
        return all(isinstance(value, tirx.IntImm) for value in nest.iter_values)
    kinds = [axis.iter_type for axis in nest.block.iter_vars]
    return (
        len(loops) == len(kinds)
        and all(isinstance(loop.extent, tirx.IntImm) and loop.extent.value > 0 for loop in loops)
        and all(value.same_as(loop.loop_var) for value, loop in zip(nest.iter_values, loops, strict=True))
        and kinds == sorted(kinds)
        and set(kinds) <= {tirx.IterVar.DataPar, tirx.IterVar.CommReduce}
    )


def extent(schedule: s_tir.Schedule, loop: LoopRV) -> int:
    return int(schedule.get(loop).extent)


def divisors(number: int) -> list[int]:
    low = [factor for factor in range(1, math.isqrt(number) + 1) if number % factor == 0]
    return sorted({*low, *(number // factor for factor in low)})


def largest_divisor(number: int, limit: int) -> int:
    return max(factor for factor in divisors(number) if factor <= max(limit, 1))


def vector_lanes(stage: Stage, length: int, widest: int) -> int:
    """Return the widest vector that divides a run of the stage's last axis, and whose lanes branch alike."""
    lanes = math.gcd(length, widest)
    while lanes > 1 and stage.branches_within(lanes):
        lanes //= 2
    return lanes if lanes >= 4 or lanes == length else 1


def vectorise(schedule: s_tir.Schedule, stage: Stage, widest: int) -> list[LoopRV]:
    """Run a stage's last axis on vectors, inside its reduction. Return its own loops outside of that."""
    own = len(stage.axes) + len(stage.reduce_axes)
    loops = schedule.get_loops(stage.handle)[-own:] if own else []
    spatial, reduced = loops[: len(stage.axes)], loops[len(stage.axes) :]
    if not spatial or not isinstance(schedule.get(spatial[-1]).extent, tirx.IntImm):
        return list(spatial)
    length = extent(schedule, spatial[-1])
    lanes = vector_lanes(stage, length, widest)
    if lanes == 1:
        # LLVM's own vectoriser takes the loop, and can interleave once each source has its own statement.
        if not reduced and length == stage.shape[-1] and (period := stage.interleaving()):
            periods, sources = schedule.split(spatial[-1], [None, period])
            schedule.unroll(sources)
            return [*spatial[:-1], periods]
        if len(spatial) > 1 and stage.branches_along_last_axis():
            schedule.annotate(spatial[-1], "pragma_loop_partition_hint", 1)
            return list(spatial[:-1])
        return list(spatial)
    vectors, inner = schedule.split(spatial[-1], [None, lanes])
    if reduced:
        vectors, together = schedule.split(vectors, [None, largest_divisor(length // lanes, SUMS_AT_ONCE)])
        schedule.reorder(*reduced, together, inner)
        schedule.unroll(together)
    schedule.vectorize(inner)
    if stage.branches_along_last_axis() and len(spatial) > 1 and length // lanes <= MOST_UNROLLED_VECTORS:
        schedule.unroll(vectors)
        return list(spatial[:-1])
    return [*spatial[:-1], vectors]


def spread(schedule: s_tir.Schedule, loops: list[LoopRV], threads: int) -> LoopRV | None:
    """Share out the fewest outer loops that keep all threads evenly busy."""
    jobs = 1
    for count, loop in enumerate(loops, start=1):
        jobs *= extent(schedule, loop)
        if jobs > 1 and (balance(jobs, threads) > 0.95 or count == len(loops)):
            fused = schedule.fuse(*loops[:count])
            schedule.parallel(fused)
            return fused
    return None


def balance(jobs: int, threads: int) -> float:
    """Return the share of the threads' time that is used when they split equal jobs."""
    return jobs / (threads * math.ceil(jobs / threads))
