"""Compare tuning runs."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path

import pandas as pd

from tvmflow.domain.speedup import SideBySide
from tvmflow.domain.summary import Summary
from tvmflow.errors import InputError
from tvmflow.execution.local.pool import LocalExecutor
from tvmflow.report.compared import Comparison
from tvmflow.report.comparison import compare_runs
from tvmflow.report.comparison_views import comparison_page
from tvmflow.report.run_digest import RunDigest
from tvmflow.tracking import results
from tvmflow.tracking import runs as stored
from tvmflow.workflows.get_run import Run, id_of
from tvmflow.workflows.observer import Observer
from tvmflow.workflows.report import save_page

Named = str | Summary | Run


def compare(
    runs: Iterable[Named], html: str | PathLike[str] | None = None, measure: str | None = None
) -> pd.DataFrame:
    """Compare runs with the first of them: a row a task, the largest effect on the model first.

        tvmflow.compare(["yolov11n@champion", result], measure="local")

    A run is its id, a unique prefix, its name, MODEL@ALIAS, or what `tune` returned. The runs are labelled
    A, B, ... in the columns. `attrs` holds their summaries, the settings that differ and any warnings.
    With `measure`, their models are timed again, side by side.
    """
    comparison = comparison_of([runs] if isinstance(runs, Named) else list(runs), html, measure, Observer())
    for warning in comparison.warnings:
        warnings.warn(warning, stacklevel=2)
    return comparison.as_frame()


def comparison_of(
    runs: Sequence[Named], html: str | PathLike[str] | None, measure: str | None, observer: Observer
) -> Comparison:
    if len(runs) < 2:
        raise InputError("Name two or more runs to compare, the baseline first. `tvmflow runs` lists them.")
    if (where := (measure or "none").strip().lower()) not in ("local", "none"):
        raise InputError("compare times models only on this machine, so --measure must be local.")
    digests = [digest_of(run_id) for run_id in list(map(id_of, runs))]
    comparison = compare_runs(digests, _time_again(digests, observer) if where == "local" else ())
    if html:
        save_page(comparison_page(comparison, digests), Path(html))
    return comparison


def digest_of(run_id: str) -> RunDigest:
    history = stored.history_of(run_id)
    if history.state.start is None:
        raise InputError(f"The journal of run {run_id} is empty or damaged, so there is nothing to compare.")
    return RunDigest.of(stored.name_of(run_id), history)


def _time_again(runs: Sequence[RunDigest], observer: Observer) -> list[SideBySide]:
    from tvmflow.registry import paired_timing

    with ExitStack() as stack:
        baseline, *others = (
            stack.enter_context(paired_timing.contender(_model_of(run), with_samples=run is runs[0]))
            for run in runs
        )
        for other in others:
            paired_timing.require_comparable(baseline, other)
        threads = max(each.environment.threads for each in (baseline, *others))
        executor, timings = stack.enter_context(LocalExecutor(threads=threads)), []
        for other in others:
            observer.preparing(f"Timing {other.address} against {baseline.address}")
            timings.append(paired_timing.time_contenders(executor, baseline, other))
    return timings


def _model_of(run: RunDigest) -> str:
    if address := run.registration and results.stored_address(run.start.run_id, run.registration):
        return address
    why = "has no model in the store any more" if run.registration else "stored no model"
    raise InputError(
        f"The run {run.name} {why}, so it can't be timed again. Leave out --measure, or build the model "
        f"with its schedules: tvmflow tune MODEL --records {run.start.run_id[:8]} --no-register"
    )
