"""`tvmflow show`: the schedule that a task kept, or the code that it gives."""

import fnmatch
from typing import get_args

from tvmflow.config import values
from tvmflow.domain.environment import Environment
from tvmflow.domain.failure import Fault
from tvmflow.domain.jobs import CodeForm, ShowCode
from tvmflow.domain.trace import why_no_schedule
from tvmflow.errors import InputError, did_you_mean
from tvmflow.execution.faults import result_of
from tvmflow.execution.local.pool import LocalExecutor
from tvmflow.journal.state import RunState
from tvmflow.journal.task_state import TaskState
from tvmflow.report.schedule_file import schedule_file
from tvmflow.resolver import diagnosis

SCHEDULE = "schedule"
COMMENTS = {"tir": "#", "llvm": ";", "asm": "#", "cuda": "//"}
NAMED_TASKS = 8


def task_code(state: RunState, task_name: str, form: str) -> str:
    try:
        form = values.choice(SCHEDULE, *get_args(CodeForm))(form)
    except InputError as error:
        raise InputError(f"The form {error}") from None
    task = find_task(state, task_name)
    if not task.chosen:
        why = "has no schedule yet. Ask again later" if state.end is None else "ended without a schedule"
        raise InputError(f"The task {task.task.key} {why}.")
    if form != SCHEDULE:
        environment = state.start.environment if state.start else None
        return _generated(task, environment, next(each for each in get_args(CodeForm) if each == form))
    if schedule := schedule_file(task):
        return schedule
    raise InputError(f"The log that this run was imported from holds no schedule of {task.task.key}.")


def find_task(state: RunState, name: str) -> TaskState:
    """A task is named by its key, one of its ONNX nodes, the start of its key, or a pattern."""
    tasks = state.tasks
    matches = (
        [key for key in tasks if key == name]
        or [key for key in tasks if name in tasks[key].task.nodes]
        or [key for key in tasks if key.startswith(name) or fnmatch.fnmatchcase(key, name)]
    )
    if len(matches) == 1:
        return tasks[matches[0]]
    if not tasks:
        raise InputError(f"This run has no tasks{' yet' if state.end is None else ''}.")
    keys = matches or list(tasks)
    listed = ", ".join(keys[:NAMED_TASKS]) + f" and {len(keys) - NAMED_TASKS} more" * (
        len(keys) > NAMED_TASKS
    )
    if matches:
        raise InputError(f"{name!r} fits several tasks: {listed}. Give one's whole key.")
    raise InputError(f"This run has no task {name!r}.{did_you_mean(name, tasks) or f' It has {listed}.'}")


def _generated(task: TaskState, environment: Environment | None, form: CodeForm) -> str:
    key, trials = task.task.key, {best.trial.workload: best.trial for best in task.chosen}.values()
    if environment is None or not all(one.candidate.trace and task.workload_of(one).module for one in trials):
        raise InputError(f"The log that this run was imported from holds no kernel of {key}, and so no code.")
    forms = ("tir", "cuda") if environment.on_gpu else ("tir", "llvm", "asm")
    if form not in forms:
        raise InputError(
            f"A kernel for {environment.target_name} has no {form}. Choose {SCHEDULE}, {' or '.join(forms)}."
        )
    parts = []
    with LocalExecutor(workers=1) as executor:
        for number, trial in enumerate(trials, start=1):
            trace = trial.candidate.trace or ""
            if form != "tir" and (problem := why_no_schedule(trace)):
                raise InputError(
                    f"No code is generated for {key}, since {problem}. Choose {SCHEDULE} or tir."
                )
            job = ShowCode(workload=task.workload_of(trial), trace=trace, environment=environment, form=form)
            code = executor.run(job)
            if isinstance(code, Fault) and code.ending == "exception" and not diagnosis.is_the_machines(code):
                raise InputError(
                    f"This TVM can't generate {key}, which was tuned with TVM {environment.tvm_version}. "
                    f"Choose {SCHEDULE}, or install that version. {diagnosis.headline(code.message)}"
                )
            heading = f"{COMMENTS[form]} Kernel {number} of {len(trials)}\n" * (len(trials) > 1)
            parts.append(heading + result_of(code, "Generating the code").rstrip() + "\n")
    return "\n".join(parts)
