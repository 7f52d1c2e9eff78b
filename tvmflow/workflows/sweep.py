"""Tune a grid of settings under one parent run, and compare the arms."""

import itertools
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tvmflow.config.merge import settings_from
from tvmflow.config.project import project_file, read_options, read_sweep
from tvmflow.config.settings import Settings
from tvmflow.domain.frozen import Frozen
from tvmflow.errors import InputError, MachineError
from tvmflow.report import text
from tvmflow.report.arms import Arm, arm_name, arms_table
from tvmflow.report.comparison import Comparison, RunDigest, compare_runs
from tvmflow.report.comparison_views import comparison_page
from tvmflow.report.description import markdown_table
from tvmflow.tracking import opening, store, tags
from tvmflow.workflows.compare import digest_of
from tvmflow.workflows.steps.observer import Observer
from tvmflow.workflows.tune import run_tuning

MAX_RUNS = 1000
REPEAT = "seed"
ISOLATED = {"reuse": False, "register": False, "alias": None, "fail_if_slower": None}
FIXED = (*ISOLATED, "experiment")


class SweepResult(Frozen):
    """What `tvmflow sweep --json` prints, and the parent run keeps as `sweep.json`."""

    format_version: int = 1
    run_id: str
    arms: tuple[Arm, ...]
    comparison: Comparison | None
    """Of each arm's median run. None with fewer than two."""
    errors: tuple[str, ...]


@dataclass
class _PlannedArm:
    choices: dict[str, str]
    repeats: list[Settings] = field(default_factory=list)
    runs: list[RunDigest] = field(default_factory=list)
    tried: int = 0


def sweep(project: Path, options: Mapping[str, object], observer: Observer) -> tuple[SweepResult, str]:
    """Run the grid under `sweep:` in a project's file. Return the result and its page."""
    arms = _plan(project, options)
    first = arms[0].repeats[0]
    subject = Path(first.model.partition(".py:")[0]).stem
    parent_id = opening.start_run(f"sweep-{subject}", first.experiment, run_tags={tags.SWEEP: str(project)})
    errors: list[str] = []
    try:
        _run_arms(arms, parent_id, observer, errors)
    except BaseException as error:
        with suppress(MachineError):
            _publish(parent_id, arms, errors, "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
        raise
    return _publish(parent_id, arms, errors, "FAILED" if errors else "FINISHED")


def _plan(project: Path, options: Mapping[str, object]) -> list[_PlannedArm]:
    """Check every arm's settings before any is run."""
    file = project_file(project)
    if file is None:
        raise InputError(f"{project} is no project. Name a project.yaml, or a folder that has one.")
    grid = read_sweep(file)
    if not grid:
        raise InputError(
            f"{file} has no grid. Add one, such as `sweep: {{strategy: [descent, evolutionary]}}`."
        )
    given = {name: value for name, value in options.items() if value is not None}
    for name, values in grid.items():
        if name in FIXED:
            raise InputError(
                f"A sweep can't vary {name}: its arms share an experiment, but no records or model."
            )
        if name in given:
            raise InputError(f"{file} sweeps {name}, so it can't also be given on the command line.")
        if len(set(map(text.setting, values))) < len(values):
            raise InputError(f"{file} lists a value of {name} twice. To repeat an arm, list several seeds.")
    if (size := math.prod(map(len, grid.values()))) > MAX_RUNS:
        raise InputError(f"The grid in {file} has {size:,} runs, and the limit is {MAX_RUNS:,}. Split it.")
    seeds = [{REPEAT: seed} for seed in grid.pop(REPEAT)] if REPEAT in grid else [{}]
    common = read_options(file) | given | ISOLATED
    arms = []
    for combination in itertools.product(*grid.values()):
        choices = dict(zip(grid, combination, strict=True))
        repeats = [settings_from(common | choices | seed) for seed in seeds]
        arms.append(_PlannedArm({name: _short(value, file) for name, value in choices.items()}, repeats))
    return arms


def _short(value: object, file: Path) -> str:
    return text.setting(value).removeprefix(f"{file.parent.absolute()}{os.sep}")


def _run_arms(arms: list[_PlannedArm], parent_id: str, observer: Observer, errors: list[str]) -> None:
    # Arms take turns, so that a machine that drifts treats them alike.
    turns = [(arm, arm.repeats[repeat]) for repeat in range(len(arms[0].repeats)) for arm in arms]
    for number, (arm, settings) in enumerate(turns, start=1):
        name = arm_name(arm.choices | {REPEAT: str(settings.seed)})
        observer.preparing(f"Sweep, run {number} of {len(turns)}: {name}")
        try:
            summary = run_tuning(settings, observer, parent_id, text.shorten(name, 240))
        except InputError as error:
            errors.append(f"{name}: {error}")
        else:
            arm.runs.append(digest_of(summary.run_id))
            if summary.exit_status:
                errors.append(
                    f"{name} ended with exit status {summary.exit_status}: see run {summary.run_id}."
                )
        arm.tried += 1


def _publish(
    parent_id: str, planned: list[_PlannedArm], errors: list[str], status: str
) -> tuple[SweepResult, str]:
    arms = [Arm.of(arm.choices, arm.runs, arm.tried) for arm in planned]
    medians = {arm.median_run_id for arm in arms}
    digests = [run for arm in planned for run in arm.runs if run.summary.run_id in medians]
    comparison = compare_runs(digests)
    result = SweepResult(
        run_id=parent_id,
        arms=tuple(arms),
        comparison=comparison if len(digests) > 1 else None,
        errors=tuple(errors),
    )
    table = arms_table(arms)
    page = comparison_page(comparison, digests, table)
    blocks = [
        markdown_table(table.header, table.rows),
        "Medians over seeds, with their intervals. `comparison.html`, under Artifacts, compares the tasks.",
        *map(text.markdown, errors),
    ]
    with store.reaching_store() as client:
        client.set_tag(parent_id, tags.DESCRIPTION, text.shorten("\n\n".join(blocks), tags.MAX_LENGTH))
        client.log_text(parent_id, result.model_dump_json(indent=2), "sweep.json")
        client.log_text(parent_id, page, "comparison.html")
        client.set_terminated(parent_id, status)
    return result, page
