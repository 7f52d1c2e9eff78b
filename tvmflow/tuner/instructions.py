"""Measurement chooses each task's multiply-add, whatever the search's budget."""

import dataclasses

from tvmflow.domain.candidate import Origin
from tvmflow.domain.instructions import INSTRUCTIONS
from tvmflow.tuner.context import TuningContext
from tvmflow.tuner.strategies import descent
from tvmflow.tuner.trial_runner import TrialRunner


def time_other_instructions(context: TuningContext, trial_runner: TrialRunner) -> None:
    """A task takes another instruction only if its kernel gives the plain form's values, and wins."""
    if not (context.measures and context.constructs):
        return
    tasks = (
        task
        for task in context.state.tasks.values()
        if [best.trial.candidate.origin for best in task.chosen] == [Origin.CONSTRUCTED]
    )
    trial_runner.try_all(
        [
            dataclasses.replace(move, candidate=move.candidate.changed(origin=Origin.CONSTRUCTED))
            for task in tasks
            for move in descent.untried_variants(task)
            if move.variant in INSTRUCTIONS
        ]
    )
