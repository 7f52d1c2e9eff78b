"""Tune a grid of settings under one parent run, and compare the arms."""

import functools
import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from tvmflow.config.merge import over, settings_from
from tvmflow.config.options import parse_options
from tvmflow.config.project import project_file, read_options, read_sweep
from tvmflow.config.secrets import redact
from tvmflow.config.settings import Settings
from tvmflow.domain.frozen import Frozen
from tvmflow.errors import InputError, MachineError
from tvmflow.journal.file import is_open, read_state
from tvmflow.journal.folder import RunFolder
from tvmflow.journal.sweep import SweepProgress, SweepRun, owning_sweep
from tvmflow.python_address import python_address
from tvmflow.report import text, verdict
from tvmflow.report.arms import Arm, arm_name, arms_table
from tvmflow.report.compared import Comparison
from tvmflow.report.comparison import compare_runs
from tvmflow.report.comparison_views import comparison_page
from tvmflow.report.description import markdown_table
from tvmflow.report.run_digest import RunDigest
from tvmflow.tracking import new_store, opening, queries, runs, store, tags
from tvmflow.workflows.compare import digest_of
from tvmflow.workflows.objects import as_files
from tvmflow.workflows.observer import Observer
from tvmflow.workflows.preflight import readiness
from tvmflow.workflows.progress import python_observer
from tvmflow.workflows.report import save_page
from tvmflow.workflows.tune import run_tuning

MAX_RUNS = 1000
REPEAT = "seed"
ISOLATED = {"reuse": False, "register": False, "alias": None, "fail_if_slower": None}
FIXED = (*ISOLATED, "experiment", "run_name")


class SweepResult(Frozen):
    """What `tvmflow sweep --json` prints, and the parent run keeps as `sweep.json`."""

    format_version: int = 1
    run_id: str
    arms: tuple[Arm, ...]
    comparison: Comparison | None
    """Of each arm's median run. None with fewer than two."""
    errors: tuple[str, ...]


@dataclass(frozen=True)
class _PlannedArm:
    choices: dict[str, str]
    repeats: list[Settings]


def sweep(
    project: str | os.PathLike[str], html: str | os.PathLike[str] | None = None, **options: object
) -> SweepResult:
    """Tune the grid under `sweep:` in a project's file. The options of `tune` apply to each run.

    A run that fails is named in the result's `errors`.
    """
    with as_files(options) as given:
        result, page = run_sweep(Path(project).expanduser(), given, python_observer())
    if html:
        save_page(page, Path(html))
    return result


def run_sweep(project: Path, options: Mapping[str, object], observer: Observer) -> tuple[SweepResult, str]:
    """Return the result and its page."""
    arms = _plan(project, options)
    first = arms[0].repeats[0]
    # The arms alternate, so that a machine that drifts treats them alike.
    planned = [
        (SweepRun(name=arm_name(arm.choices | {REPEAT: str(settings.seed)}), arm=number), settings)
        for repeat in zip(*(arm.repeats for arm in arms), strict=True)
        for number, (arm, settings) in enumerate(zip(arms, repeat, strict=True))
    ]
    progress = SweepProgress(arms=[arm.choices for arm in arms], runs=[run for run, _ in planned])
    address = python_address(first.model)
    subject = Path(address.file if address else first.model).stem
    new_store.create_if_missing()
    readiness.require_for_new_run(first.experiment, name=None)
    parent_id = opening.start_run(
        f"sweep-{subject}", first.experiment, None, first.run_name, first.tag | {tags.SWEEP: str(project)}
    )
    folder = RunFolder.of(parent_id)
    read = functools.cache(digest_of)
    with ExitStack() as stack:
        try:
            stack.enter_context(owning_sweep(folder))
            progress.write(folder)
            for number, (run, settings) in enumerate(planned, start=1):
                observer.preparing(f"Sweep, run {number} of {len(planned)}: {run.name}")
                try:
                    run.run_id = run_tuning(
                        settings.changed(run_name=text.shorten(run.name, 240)), observer, parent_id
                    ).run_id
                except InputError as error:
                    run.refusal = redact(str(error))
                progress.write(folder)
                if run.run_id:
                    read(run.run_id)  # Now, so that Ctrl-C needn't wait for all the journals.
        except BaseException as error:
            progress.has_failed = not isinstance(error, KeyboardInterrupt)
            with suppress(MachineError):
                progress.write(folder)
            with suppress(MachineError):
                _publish(parent_id, progress, read)
            raise
        return _publish(parent_id, progress, read)


def end_sweep(parent_id: str, sync_run: Callable[[str], object]) -> SweepResult:
    """End a sweep whose process died, or lost its store, with what its finished runs found."""
    folder = RunFolder.of(parent_id)
    with owning_sweep(folder):
        progress = SweepProgress.read(folder)
        with store.reaching_store() as client:
            experiment_id = queries.writable_run(client, parent_id).info.experiment_id
            children = runs.search(
                client, [experiment_id], [f"tags.`{tags.PARENT}` = '{parent_id}'"], MAX_RUNS
            )
        recorded = {run.run_id for run in progress.runs}
        cut_short = next((run for run in progress.runs if not run.is_done), None)
        for run_id in (child.info.run_id for child in children):
            journal = RunFolder.of(run_id).journal
            if not journal.exists():
                opening.fail_run(run_id, "Its sweep was killed before any work was done.")
            elif not is_open(journal):
                if not RunFolder.of(run_id).synced.exists():
                    sync_run(run_id)
                # The run that was under way counts if it had just ended, or has been resumed since.
                if cut_short and run_id not in recorded and verdict.ending(read_state(journal)) == "finished":
                    cut_short.run_id = run_id
        return _publish(parent_id, progress, digest_of)[0]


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
    arms, common = [], over(read_options(file), parse_options(given, [Path.cwd()])) | ISOLATED
    for combination in itertools.product(*grid.values()):
        choices = dict(zip(grid, combination, strict=True))
        options = functools.reduce(
            over, ({key.partition(".")[0]: value} for key, value in choices.items()), common
        )
        repeats = [settings_from(options | seed) for seed in seeds]
        arms.append(
            _PlannedArm({name: _short(name, value, file) for name, value in choices.items()}, repeats)
        )
    return arms


def _short(name: str, value: object, file: Path) -> str:
    if "." in name and isinstance(value, dict):
        (value,) = value.values()
    return text.setting(value).removeprefix(f"{file.parent.absolute()}{os.sep}")


def _gather(
    progress: SweepProgress, read: Callable[[str], RunDigest]
) -> tuple[list[Arm], list[RunDigest], list[str]]:
    """Return the arms, all their runs, and what went wrong."""
    found: dict[int, list[RunDigest]] = {number: [] for number in range(len(progress.arms))}
    errors = []
    for run in progress.runs:
        if run.refusal is not None:
            errors.append(f"{run.name}: {run.refusal}")
        elif run.run_id:
            try:
                digest = read(run.run_id)
            except InputError as error:
                errors.append(f"{run.name}: {error}")
                continue
            found[run.arm].append(digest)
            if status := digest.summary.exit_status:
                errors.append(f"{run.name} ended with exit status {status}: see run {run.run_id}.")
    tried = Counter(run.arm for run in progress.runs if run.is_done)
    if tried.total() < len(progress.runs):
        errors.append(f"The sweep stopped after {tried.total()} of its {len(progress.runs)} runs.")
    arms = [Arm.of(choices, found[number], tried[number]) for number, choices in enumerate(progress.arms)]
    return arms, list(itertools.chain(*found.values())), errors


def _publish(
    parent_id: str, progress: SweepProgress, read: Callable[[str], RunDigest]
) -> tuple[SweepResult, str]:
    arms, found, errors = _gather(progress, read)
    was_killed = not progress.has_failed and not all(run.is_done for run in progress.runs)
    medians = {arm.median_run_id for arm in arms}
    digests = [run for run in found if run.summary.run_id in medians]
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
        client.set_terminated(parent_id, "KILLED" if was_killed else "FAILED" if errors else "FINISHED")
    with suppress(OSError):
        RunFolder.of(parent_id).sweep.unlink()
    return result, page
