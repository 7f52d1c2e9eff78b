"""`tvmflow.get_run`: what one run holds, as data."""

from functools import cached_property
from typing import Any

import pandas as pd

from tvmflow.domain.summary import Summary
from tvmflow.errors import InputError, did_you_mean
from tvmflow.journal.summary import summarise
from tvmflow.report import tables, verdict
from tvmflow.report.charts import Chart, as_plotly
from tvmflow.report.history import History
from tvmflow.report.run_charts import run_charts
from tvmflow.report.run_page import run_card
from tvmflow.tracking import links, runs
from tvmflow.workflows.task_code import SCHEDULE, task_code


class Run:
    """A tuning run as it stood when `get_run` read it."""

    def __init__(self, run_id: str, name: str, history: History) -> None:
        self.run_id, self.name = run_id, name
        self.link = links.run_link(run_id)
        """Its page in MLflow's UI."""
        self.summary: Summary = summarise(history.state)
        self._history, self._state = history, history.state

    @cached_property
    def tasks(self) -> pd.DataFrame:
        return tables.as_frame(tables.task_rows(self._state), tables.TaskRow)

    @cached_property
    def trials(self) -> pd.DataFrame:
        return tables.trials_table(self._state)

    @cached_property
    def failures(self) -> pd.DataFrame:
        return tables.as_frame(tables.failure_rows(self._state), tables.FailureRow)

    @property
    def charts(self) -> list[str]:
        """The names that `plot` takes. A chart with nothing to show is left out."""
        return list(self._charts)

    def plot(self, name: str = "progress") -> Any:
        """Return one of the report's charts as a plotly figure."""
        if name not in self._charts:
            raise InputError(
                f"This run has no chart {name!r}.{did_you_mean(name, self._charts)} "
                f"Its charts: {', '.join(self._charts) or 'none'}."
            )
        return as_plotly(self._charts[name])

    def source(self, task: str, form: str = SCHEDULE) -> str:
        """Return a task's kept `schedule`, or its code as `tir`, `llvm`, `asm` or `cuda`."""
        return task_code(self._state, task, form)

    @cached_property
    def _charts(self) -> dict[str, Chart]:
        return run_charts(self._history, tables.task_rows(self._state))

    def __repr__(self) -> str:
        return f"<Run {self.name}, {verdict.ending(self._state)}: {verdict.headline(self._state)}>"

    def _repr_html_(self) -> str:
        return run_card(self.name, self.link, self._state)


def get_run(run: str | Summary | Run) -> Run:
    """Read a run, also one that is going on or that another machine tuned.

        run = tvmflow.get_run("yolov11n@champion")
        print(run.source(run.tasks.task[0], "asm"))

    A run is its id, a unique prefix, its name, MODEL@ALIAS, or what `tune` returned.
    """
    run_id = id_of(run)
    return Run(run_id, runs.name_of(run_id), runs.history_of(run_id))


def id_of(run: object) -> str:
    reference = run.run_id if isinstance(run, Summary | Run) else run
    if not isinstance(reference, str):
        raise InputError(f"A run is its id, its name or what `tune` returned, not a {type(run).__name__}.")
    return runs.find_run(reference)
