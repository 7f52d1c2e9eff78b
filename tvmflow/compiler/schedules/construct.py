"""A schedule for any CPU kernel, chosen by its structure alone."""

from tvm import s_tir, tirx

from tvmflow.compiler.schedules.attention import Attention
from tvmflow.compiler.schedules.chain import Chain
from tvmflow.compiler.schedules.contraction import Contraction
from tvmflow.compiler.schedules.fallback import parallelize_blocks
from tvmflow.compiler.schedules.inlining import inline_elementwise
from tvmflow.compiler.schedules.rows import Rows
from tvmflow.compiler.schedules.stages import find_stages
from tvmflow.compiler.schedules.template import Knobs, ScheduleTemplate
from tvmflow.compiler.schedules.winograd import Winograd
from tvmflow.compiler.target.vectors import VectorUnit
from tvmflow.compiler.workload import as_module
from tvmflow.domain.environment import Environment
from tvmflow.domain.task import Decisions


def knobs(func: tirx.PrimFunc, environment: Environment) -> Knobs:
    template = _template(s_tir.Schedule(as_module(func), enable_check=False), environment)
    return template.knobs() if template else {}


def construct(schedule: s_tir.Schedule, decisions: Decisions, environment: Environment) -> None:
    """Schedule a kernel. A decision that is missing takes its knob's first choice."""
    if template := _template(schedule, environment):
        template.apply(template.first_choices() | decisions)
    else:
        parallelize_blocks(schedule, environment.threads)


def _template(schedule: s_tir.Schedule, environment: Environment) -> ScheduleTemplate | None:
    unit, threads = VectorUnit.of(environment), environment.threads
    if (stages := find_stages(schedule, any_body=True)) and Winograd.fits(stages):
        return Winograd(schedule, stages, unit, threads)
    if not (stages := find_stages(schedule)):
        return None
    for named in (Attention, Chain):
        if named.fits(stages):
            return named(schedule, stages, unit, threads)
    stages = inline_elementwise(schedule, stages)
    return (Contraction if Contraction.fits(stages) else Rows)(schedule, stages, unit, threads)
