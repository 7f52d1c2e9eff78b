"""Which stages are computed where they are read, and so never stored."""

import contextlib
from collections.abc import Callable

import tvm_ffi
from tvm import s_tir

from tvmflow.compiler.schedules.stages import Stage, find_stages


def inline_elementwise(schedule: s_tir.Schedule, stages: list[Stage]) -> list[Stage]:
    """Fold each stage into its reader where that repeats no work, and return the stages that are left."""
    stored = _inline(schedule, stages, _repeats_no_work)
    return stages if stored == stages else find_stages(schedule) or stages


def inline_cheap(schedule: s_tir.Schedule, stages: list[Stage]) -> list[Stage]:
    """Also fold stages into reductions, where that adds little work. Return the others as they were."""
    return _inline(schedule, stages, is_worth_inlining)


def is_worth_inlining(stage: Stage, stages: list[Stage]) -> bool:
    loads = [other for other in stages for _ in other.loads_of(stage)]
    is_summed = len(loads) == 1 and bool(loads[0].reduce_axes)
    is_summed = is_summed and not (stage.conditions() or loads[0].has_function)
    is_in_step = all(reader.work <= stage.size for reader in loads)
    is_light = stage.is_copy or (is_in_step and (is_summed or (stage.is_cheap and not stage.multiplies)))
    return is_light and _may_inline(stage, stages)


def _repeats_no_work(stage: Stage, stages: list[Stage]) -> bool:
    readers = _readers(stage, stages)
    # TVM's analyzer fails on a named value within the value of another.
    if not _may_inline(stage, stages) or stage.has_function or any(each.reduce_axes for each in readers):
        return False
    return stage.is_copy or all(r.size <= stage.size and _reads_one_place(r, stage) for r in readers)


def _may_inline(stage: Stage, stages: list[Stage]) -> bool:
    if stage.is_output or stage.reduce_axes:
        return False
    return stage.is_copy or not stage.multiplies or len(_readers(stage, stages)) < 2


def _inline(
    schedule: s_tir.Schedule, stages: list[Stage], is_wanted: Callable[[Stage, list[Stage]], bool]
) -> list[Stage]:
    stored = []
    for stage in stages:
        if is_wanted(stage, stages):
            with contextlib.suppress(s_tir.ScheduleError):
                schedule.compute_inline(stage.handle)
                continue
        stored.append(stage)
    return stored


def _readers(stage: Stage, stages: list[Stage]) -> list[Stage]:
    return [other for other in stages if other is not stage and other.loads_of(stage)]


def _reads_one_place(reader: Stage, stage: Stage) -> bool:
    first, *rest = reader.loads_of(stage)
    return all(tvm_ffi.structural_equal(first, load) for load in rest)
