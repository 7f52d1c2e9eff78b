"""The schedules that a run keeps, and their export as MetaSchedule's JSON database."""

import json
from pathlib import Path

from tvmflow.domain.candidate import Origin, Record
from tvmflow.domain.environment import without_loop_vectoriser
from tvmflow.files import write_atomically
from tvmflow.journal.state import RunState

WORKLOAD_FILE = "database_workload.json"
RECORD_FILE = "database_tuning_record.json"


def best_records(state: RunState) -> tuple[Record, ...]:
    """Return one record for each workload of each task's chosen variant."""
    environment = state.start.environment if state.start else None
    return tuple(
        Record(
            task=key,
            variant=best.trial.variant,
            workload=best.trial.workload,
            decisions=best.trial.candidate.decisions,
            trace=best.trial.candidate.trace,
            seconds=best.seconds,
            environment=environment.key if environment else "",
            fallback=best.trial.candidate.origin is Origin.FALLBACK,
            graph=state.graph,
            revision=state.revision,
        )
        for key, task in state.tasks.items()
        for best in task.chosen
        if best.trial.candidate.trace is not None
    )


def write_database(state: RunState, folder: Path) -> None:
    """Write only the kept records: TVM picks by lowest time, which noise could give to a loser."""
    environment = state.start.environment if state.start else None
    # Plain TVM builds all kernels for this one target, and can't tell which of them need the guard.
    target = without_loop_vectoriser(json.loads(environment.target)) if environment else None
    indices: dict[str, int] = {}
    workload_lines, record_lines = [], []
    for record in best_records(state):
        variant = state.tasks[record.task].task.variant(record.variant)
        workload = next(workload for workload in variant.workloads if workload.hash == record.workload)
        if workload.hash not in indices:
            indices[workload.hash] = len(indices)
            workload_lines.append([workload.hash, workload.module])
        times = None if record.seconds is None else [record.seconds]
        body = [json.loads(record.trace), times, target, json.loads(workload.arguments)]
        record_lines.append([indices[workload.hash], body])
    for name, lines in ((WORKLOAD_FILE, workload_lines), (RECORD_FILE, record_lines)):
        write_atomically(folder / name, "".join(json.dumps(line) + "\n" for line in lines))
