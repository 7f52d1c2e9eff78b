"""A comparison as tables of text, and as a page. The terminal shows the same tables."""

from collections.abc import Callable, Sequence

from tvmflow.domain.precision import percent
from tvmflow.report import charts, text
from tvmflow.report.charts import Chart
from tvmflow.report.compared import ComparedRun, ComparedTask, Comparison
from tvmflow.report.rendering import render
from tvmflow.report.run_digest import RunDigest
from tvmflow.report.text import TextTable

SHOWN_EFFECTS = 15
VERDICT_COLOURS = {
    "faster": charts.GREEN,
    "slower": charts.RED,
    "added": charts.ORANGE,
    "removed": charts.SKY,
}


def verdicts(comparison: Comparison) -> list[str]:
    return [_verdict(comparison.runs[0], run) for run in comparison.runs[1:]]


def runs_table(comparison: Comparison) -> TextTable:
    figures: dict[str, Callable[[ComparedRun], str]] = {
        "Run": lambda run: run.name,
        "Latency": lambda run: text.milliseconds(run.summary.latency_ms),
        "Reference": lambda run: text.milliseconds(run.summary.reference_latency_ms),
        "Speed-up": lambda run: text.ratio(run.summary.speedup),
        "Sum of kernels": lambda run: text.milliseconds(run.estimated_latency_ms),
        "Precision": lambda run: run.summary.precision,
        "Error": lambda run: text.MISSING if run.summary.error is None else percent(run.summary.error),
        "Verified": lambda run: "yes" if run.summary.verified else "no",
        "Tasks": lambda run: f"{run.summary.tasks.total:,}",
        "Trials": lambda run: f"{run.summary.trials.total:,}",
        "Failed attempts": lambda run: f"{len(run.summary.failures):,}",
        "Search": lambda run: text.duration(run.summary.search_seconds),
    }
    rows = [[name, *map(show, comparison.runs)] for name, show in figures.items()]
    if pairs := [
        each for run in comparison.runs if (each := run.against_first and run.against_first.latencies_ms)
    ]:
        rows[1][0] = "Latency in its run"
        rows.insert(1, ["Latency now", *map(text.milliseconds, [pairs[0][0], *(own for _, own in pairs)])])
    return TextTable(["", *(run.label for run in comparison.runs)], rows)


def settings_table(comparison: Comparison) -> TextTable:
    rows = [[name, *values] for name, values in comparison.settings.items()]
    return TextTable(["Settings that differ", *(run.label for run in comparison.runs)], rows)


def tasks_table(comparison: Comparison, tasks: Sequence[ComparedTask]) -> TextTable:
    labels = [run.label for run in comparison.runs]
    header = ["Task", *(f"{label} ms" for label in labels)]
    header += [f"{label} {column}" for label in labels[1:] for column in ("effect ms", "change", "verdict")]
    rows = []
    for task in tasks:
        row = [
            task.task,
            *(text.number(task.total_ms[label]) if label in task.total_ms else "" for label in labels),
        ]
        for label in labels[1:]:
            if change := task.changes.get(label):
                sign = "+" if (change.effect_ms or 0) > 0 else ""
                relative = "" if change.change is None else text.percent(change.change, signed=True)
                only = {"added": f"only in {label}", "removed": f"only in {labels[0]}"}
                row += [
                    sign + text.number(change.effect_ms),
                    relative,
                    only.get(change.verdict, change.verdict),
                ]
            else:
                row += ["", "", ""]
        rows.append(row)
    return TextTable(header, rows)


def comparison_page(comparison: Comparison, runs: Sequence[RunDigest], arms: TextTable | None = None) -> str:
    found = [_curves(comparison, runs, "trials", "Trials"), _curves(comparison, runs, "elapsed", "Seconds")]
    found += [_effects(comparison, run.label) for run in comparison.runs[1:]]
    return render(
        "comparison.html",
        title="A sweep" if arms else f"{len(runs)} runs compared",
        arms=arms,
        is_measured=comparison.is_measured,
        warnings=comparison.warnings,
        edits=comparison.edits,
        verdicts=verdicts(comparison),
        runs=runs_table(comparison),
        settings=settings_table(comparison),
        tasks=tasks_table(comparison, comparison.tasks),
        charts=[chart for chart in found if chart],
    )


def _verdict(first: ComparedRun, run: ComparedRun) -> str:
    against = run.against_first
    if against is None:
        return f"{run.label} and {first.label} have no time in common to compare."
    change = f"{against.change:+.1%}" if against.change < 2 else f"{1 + against.change:.1f} times as long"
    if against.interval and against.latencies_ms:
        (low, high), (theirs, own) = against.interval, map(text.milliseconds, against.latencies_ms)
        relation = "level with" if against.verdict == "level" else f"{against.verdict} than"
        return (
            f"{run.label} is {relation} {first.label} (side by side: {change}, between {low:+.1%} and "
            f"{high:+.1%}; {own} against {theirs})."
        )
    detail = f"{against.basis}: {change}; noise: {against.noise:.1%}"
    if against.verdict == "same schedule":
        return f"{run.label} has all the same schedules as {first.label}, so they differ by noise ({detail})."
    if against.verdict == "within noise":
        return f"{run.label} is within noise of {first.label} ({detail})."
    return f"{run.label} is {against.verdict} than {first.label} ({detail})."


def _curves(comparison: Comparison, runs: Sequence[RunDigest], field: str, x_title: str) -> Chart | None:
    traces = [
        charts.steps(
            f"{each.label}: {each.name}", run.curve, field, charts.SERIES[index % len(charts.SERIES)]
        )
        for index, (each, run) in enumerate(zip(comparison.runs, runs, strict=True))
        if run.curve
    ]
    if not traces:
        return None
    x = charts.axis(x_title, rangemode="tozero")
    figure = charts.figure(traces, x, charts.milliseconds_axis(traces), showlegend=True)
    return Chart(f"Sum of kernels against {'trials' if field == 'trials' else 'time'}", "", figure)


def _effects(comparison: Comparison, label: str) -> Chart | None:
    changed = [
        (task.task, change)
        for task in comparison.tasks
        if (change := task.changes.get(label)) and change.effect_ms
    ]
    shown = sorted(changed, key=lambda pair: -abs(pair[1].effect_ms or 0))[:SHOWN_EFFECTS]
    if not shown:
        return None
    first = comparison.runs[0].label
    names = {"added": f"only in {label}", "removed": f"only in {first}"}
    traces = [
        charts.bars(
            names.get(verdict, verdict),
            [change.effect_ms if change.verdict == verdict else None for _, change in shown],
            [f"{task}: {text.milliseconds(change.effect_ms)}" for task, change in shown],
            VERDICT_COLOURS.get(verdict, charts.GREY),
        )
        for verdict in dict.fromkeys(change.verdict for _, change in shown)
    ]
    x, y = charts.axis(f"ms more than in {first}"), charts.rows_axis([task for task, _ in shown])
    figure = charts.figure(
        traces, x, y, height=charts.rows_height(len(shown)), barmode="overlay", showlegend=True
    )
    return Chart(f"The tasks that set {label} apart from {first}", "", figure, wide=True)
