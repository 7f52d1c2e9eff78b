"""Runs compared with the first of them, as a whole and task by task."""

import difflib
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from tvmflow.domain.outcome import Timing
from tvmflow.domain.speedup import SideBySide, Speedup
from tvmflow.journal.summary import milliseconds
from tvmflow.report import text
from tvmflow.report.compared import ComparedRun, ComparedTask, Comparison, ModelChange, TaskChange, Verdict
from tvmflow.report.run_digest import RunDigest

LEAST_TASK_NOISE = 0.05
LEAST_MODEL_NOISE = 0.02
UNKNOWN_NOISE = 0.10
"""Assumed where a run didn't measure its own."""
ENOUGH_TWINS = 5


def compare_runs(runs: Sequence[RunDigest], timings: Sequence[SideBySide] = ()) -> Comparison:
    """With `timings`, one for each run after the first, they take the place of the runs' own."""
    keys = [_lining_up(run, runs[0]) for run in runs]
    labelled = {_label(index): _renamed(run, keys[index]) for index, run in enumerate(runs)}
    runs = list(labelled.values())
    first, others = _label(0), list(labelled)[1:]
    times = {label: {key: row.total_ms for key, row in run.tasks.items()} for label, run in labelled.items()}
    if timings:
        timed = dict(zip(others, map(_with_keys, timings, keys[1:]), strict=True))
        seconds = {first: timed[others[0]].task_seconds[0]} | {k: v.task_seconds[1] for k, v in timed.items()}
        times = {
            label: {key: milliseconds(seconds[label].get(key)) for key in own} for label, own in times.items()
        }
        changes = {label: _measured_tasks(runs[0], labelled[label], timed[label]) for label in others}
        wholes: dict[str, ModelChange | None] = {label: _measured_model(timed[label]) for label in others}
    else:
        changes = {label: _task_changes(runs[0], labelled[label]) for label in others}
        wholes = {label: _model_change(runs[0], labelled[label], changes[label]) for label in others}
    tasks = [
        ComparedTask(
            task=key,
            total_ms={label: own[key] for label, own in times.items() if key in own},
            changes={label: changes[label][key] for label in others if key in changes[label]},
        )
        for key in dict.fromkeys(key for run in runs for key in run.tasks)
    ]
    tasks.sort(key=lambda task: -max((abs(each.effect_ms or 0) for each in task.changes.values()), default=0))
    return Comparison(
        runs=tuple(
            ComparedRun(
                label=label,
                name=run.name,
                summary=run.summary,
                estimated_latency_ms=run.estimated_ms,
                against_first=wholes.get(label),
            )
            for label, run in labelled.items()
        ),
        settings=_differing_settings(runs),
        tasks=tuple(tasks),
        warnings=tuple(_warnings(labelled, timings)),
        edits={label: edit for label in others if (edit := _edit(runs[0], labelled[label], label))},
    )


def _lining_up(run: RunDigest, first: RunDigest) -> dict[str, str]:
    """An edit changes a kernel's key, so it takes the key of the first run's kernel."""
    return {run.kernel[0]: first.kernel[0]} if run.kernel and first.kernel else {}


def _with_keys(timing: SideBySide, keys: dict[str, str]) -> SideBySide:
    """Such a kernel is all of its model."""
    before, after = timing.task_seconds
    return timing.changed(
        tasks=dict.fromkeys(keys.values(), timing.speedup) | timing.tasks,
        task_seconds=(before, {keys.get(key, key): seconds for key, seconds in after.items()}),
    )


def _renamed(run: RunDigest, keys: dict[str, str]) -> RunDigest:
    return replace(
        run,
        tasks={keys.get(key, key): row for key, row in run.tasks.items()},
        schedules={keys.get(key, key): digest for key, digest in run.schedules.items()},
    )


def _edit(first: RunDigest, run: RunDigest, label: str) -> str:
    before, after = (
        each.kernel[1].splitlines() if first.kernel and run.kernel and each.kernel else []
        for each in (first, run)
    )
    return "\n".join(difflib.unified_diff(before, after, _label(0), label, lineterm="", n=2))


def _label(index: int) -> str:
    """A, B, ..., Z, AA, AB, as in a spreadsheet."""
    return (_label(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _judge(change: float, noise: float) -> Verdict:
    if abs(math.log1p(change)) <= math.log1p(noise):
        return "within noise"
    return "slower" if change > 0 else "faster"


def _measured_verdict(speedup: Speedup) -> Verdict:
    return "faster" if speedup.wins else "slower" if speedup.inverse.wins else "level"


def _measured_model(timing: SideBySide) -> ModelChange:
    time = timing.speedup.inverse
    return ModelChange(
        change=time.ratio - 1,
        noise=(time.high - time.low) / 2,
        basis="side by side",
        verdict=_measured_verdict(timing.speedup),
        interval=(time.low - 1, time.high - 1),
        latencies_ms=(1e3 * timing.seconds[0], 1e3 * timing.seconds[1]),
    )


def _measured_tasks(old: RunDigest, new: RunDigest, timing: SideBySide) -> dict[str, TaskChange]:
    (before, after), changes, twins = timing.task_seconds, {}, _twins(old, new)
    for key in old.tasks.keys() | new.tasks.keys():
        if key not in old.tasks:
            changes[key] = TaskChange(verdict="added", effect_ms=milliseconds(after.get(key)))
        elif key not in new.tasks:
            changes[key] = TaskChange(
                verdict="removed", effect_ms=milliseconds(-before[key] if key in before else None)
            )
        elif key in before and (speedup := timing.tasks.get(key)):
            time, is_twin = speedup.inverse, key in twins and old.tasks[key].calls == new.tasks[key].calls
            changes[key] = TaskChange(
                verdict="same schedule" if is_twin else _measured_verdict(speedup),
                effect_ms=1e3 * before[key] * (time.ratio - 1),
                change=time.ratio - 1,
                noise=(time.high - time.low) / 2,
            )
        else:
            changes[key] = TaskChange(verdict="not timed")
    return changes


def _twins(old: RunDigest, new: RunDigest) -> set[str]:
    """Return the tasks that run the same schedules in the same place."""
    same_place = _hardware(old) == _hardware(new) and _target(old) == _target(new)
    return {
        key for key, schedule in old.schedules.items() if same_place and new.schedules.get(key) == schedule
    }


def _model_change(old: RunDigest, new: RunDigest, tasks: dict[str, TaskChange]) -> ModelChange | None:
    if old.timing and new.timing:
        if old.timing.speedup and new.timing.speedup and _reference_identity(old) == _reference_identity(new):
            # Each run timed the same reference beside its model, so this ratio is free of drift.
            change = old.timing.speedup / new.timing.speedup - 1
            noise = max(LEAST_MODEL_NOISE, math.hypot(_spread(old.timing), _spread(new.timing)))
            basis = "latency relative to the reference"
        else:
            change, noise, basis = new.timing.seconds / old.timing.seconds - 1, UNKNOWN_NOISE, "latency"
    elif old.estimated_ms and new.estimated_ms:
        change, noise, basis = new.estimated_ms / old.estimated_ms - 1, UNKNOWN_NOISE, "sum of kernels"
    else:
        return None
    same_kernels = {task.verdict for task in tasks.values()} == {"same schedule"}
    same_code = same_kernels and old.start.versions == new.start.versions
    verdict = "same schedule" if same_code else _judge(change, noise)
    return ModelChange.model_validate({"change": change, "noise": noise, "basis": basis, "verdict": verdict})


def _reference_identity(run: RunDigest) -> object:
    """Equal for runs whose references did the same work, on the same device."""
    start = run.start
    library = start.versions.get("onnxruntime" if run.reference == "onnxruntime" else "tvm")
    target = start.environment.target if start.environment and run.reference != "onnxruntime" else None
    return run.reference, library, target, start.model.sha256, _hardware(run)


def _spread(timing: Timing) -> float:
    if not (timing.speedup and timing.speedup_quartiles):
        return UNKNOWN_NOISE
    low, high = timing.speedup_quartiles
    return (high - low) / 2 / timing.speedup


def _task_changes(old: RunDigest, new: RunDigest) -> dict[str, TaskChange]:
    twins = _twins(old, new)
    least_noise = max(LEAST_TASK_NOISE, _drift(old, new, twins))
    typical = _typical_noise(old), _typical_noise(new)
    changes = {}
    for key in old.tasks.keys() | new.tasks.keys():
        before, after = old.tasks.get(key), new.tasks.get(key)
        if before is None:
            changes[key] = TaskChange(verdict="added", effect_ms=after.total_ms if after else None)
        elif after is None:
            changes[key] = TaskChange(verdict="removed", effect_ms=before.total_ms and -before.total_ms)
        elif before.total_ms and after.total_ms:
            change = after.total_ms / before.total_ms - 1
            # `noise` is a median; twice it covers most repeated timings.
            scatter = math.hypot(before.noise or typical[0], after.noise or typical[1])
            noise = max(least_noise, 2 * scatter)
            verdict = (
                "same schedule" if key in twins and before.calls == after.calls else _judge(change, noise)
            )
            effect = after.total_ms - before.total_ms
            changes[key] = TaskChange(verdict=verdict, effect_ms=effect, change=change, noise=noise)
        else:
            changes[key] = TaskChange(verdict="not timed")
    return changes


def _typical_noise(run: RunDigest) -> float:
    measured = [row.noise for row in run.tasks.values() if row.noise is not None]
    return statistics.median(measured) if measured else UNKNOWN_NOISE / math.sqrt(8)


def _drift(old: RunDigest, new: RunDigest, twins: set[str]) -> float:
    """Tasks with the same schedule in both runs differ by noise alone, so they measure it."""
    pairs = [(old.tasks[key].latency_ms, new.tasks[key].latency_ms) for key in twins]
    gaps = [abs(math.log(after / before)) for before, after in pairs if before and after]
    if len(gaps) < ENOUGH_TWINS:
        return 0.0
    return math.expm1(statistics.quantiles(gaps, n=10, method="inclusive")[-1])


def _hardware(run: RunDigest) -> str:
    environment = run.start.environment
    if environment is None or environment.device is None:
        return "an unknown device"
    return f"{environment.device} with {text.count(environment.threads, 'thread')}"


def _target(run: RunDigest) -> str | None:
    return run.start.environment.target if run.start.environment else None


def _differing_settings(runs: Sequence[RunDigest]) -> dict[str, tuple[str, ...]]:
    described = [
        {
            **{name: value for name, value in run.start.settings.items() if name != "run_name"},
            "model hash": run.start.model.sha256[:12],
            "target name": run.start.environment and run.start.environment.target_name,
            "device": run.start.environment and run.start.environment.device,
            **{f"{library} version": version for library, version in run.start.versions.items()},
        }
        for run in runs
    ]
    names = dict.fromkeys(name for values in described for name in values)
    table = {name: tuple(text.setting(values.get(name)) for values in described) for name in names}
    return {name: values for name, values in table.items() if len(set(values)) > 1}


def _warnings(labelled: dict[str, RunDigest], timings: Sequence[SideBySide]) -> list[str]:
    first, warnings = _label(0), []
    if any(timing.was_busy for timing in timings):
        warnings.append("The machine was busy while the models were timed, so their latencies are too high.")
    for label, run in list(labelled.items())[1:]:
        baseline = labelled[first]
        if _hardware(run) != _hardware(baseline) and not timings:
            warnings.append(
                f"Different hardware: {first} ran on {_hardware(baseline)}, and {label} on {_hardware(run)}. "
                "Their differences may be the machines', not the tuning's."
            )
        if not baseline.tasks.keys() & run.tasks.keys():
            is_same_model = baseline.start.model.sha256 == run.start.model.sha256
            why = (
                " They cut the model differently, as the two spaces do, so compare their totals."
                if is_same_model
                else ""
            )
            warnings.append(f"{first} and {label} have no task in common.{why}")
    for label, run in labelled.items():
        if run.summary.exit_status != 0:
            status = run.summary.exit_status
            warnings.append(
                f"{label} hasn't ended." if status is None else f"{label} ended with exit status {status}."
            )
    return warnings
