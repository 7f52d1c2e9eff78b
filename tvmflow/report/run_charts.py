"""The figures of one run's report. A figure with nothing to show is left out."""

import math
from collections import Counter, defaultdict

from tvmflow.domain.failure import WHOLE_MODEL
from tvmflow.journal.state import RunState
from tvmflow.report import charts, tables, text, verdict
from tvmflow.report.charts import Chart, Trace, axis, figure
from tvmflow.report.history import History
from tvmflow.report.precision import mixes_chart
from tvmflow.report.sizes import sizes_chart
from tvmflow.report.tables import TaskRow

SHOWN_TASKS = 15
TRIAL_BINS = 40
STATUS_COLOURS = {
    "ok": charts.BLUE,
    "reused": charts.GREEN,
    "resolved": charts.PURPLE,
    "fallback": charts.ORANGE,
    "unresolved": charts.RED,
}


def run_charts(history: History, rows: list[TaskRow]) -> dict[str, Chart]:
    """Return them by the names that `plot` takes."""
    state = history.state
    in_time = _latency(history, "elapsed", "Latency against time", "Seconds since the start")
    found = {
        "sizes": sizes_chart(state),
        "progress": _latency(history, "trials", "Latency against trials", "Trials")
        if state.trials
        else in_time,
        "time": in_time if state.trials else None,
        "precision": mixes_chart(state),
        "tasks": _time_by_task(rows),
        "roofline": _roofline(state, rows),
        "trials": _trial_outcomes(state),
        "stages": _stages(history),
        "attempts": _attempts(state),
    }
    return {name: chart for name, chart in found.items() if chart}


def _attempts(state: RunState) -> Chart | None:
    troubled = [
        key for key in (WHOLE_MODEL, *state.known_tasks) if any(a.failure for a in state.attempts_of(key))
    ]
    if not troubled:
        return None
    shown = sorted(troubled, key=lambda key: -len(state.attempts_of(key)))[:SHOWN_TASKS]
    points: dict[str, list[tuple[int, int, str]]] = defaultdict(list)
    for row, key in enumerate(shown):
        for number, attempt in enumerate(state.attempts_of(key), start=1):
            remedy = attempt.retry.description if attempt.retry else "The run's own settings"
            worked = state.library if key == WHOLE_MODEL else state.known_tasks[key].chosen
            outcome = attempt.failure.kind.value if attempt.failure else "worked" if worked else "unfinished"
            points[outcome].append((number, row, charts.literal(f"{remedy} → {outcome}")))
    traces: list[Trace] = [
        {
            "name": outcome,
            "mode": "markers",
            "x": [number for number, _, _ in group],
            "y": [row for _, row, _ in group],
            "hovertext": [hover for _, _, hover in group],
            "hoverinfo": "text",
            "marker": {"size": 13, "color": colour, "symbol": "circle" if outcome == "worked" else "x"},
        }
        for (outcome, group), colour in zip(
            points.items(), _outcome_colours(list(points), "worked"), strict=True
        )
    ]
    longest = len(state.attempts_of(shown[0]))
    x = axis("Attempt", dtick=1, range=[0.5, max(4, longest) + 0.5])
    cut = f" These are the {len(shown)} longest of {len(troubled)}." if len(troubled) > len(shown) else ""
    return Chart(
        "The resolver's attempts",
        f"Point at an attempt to see its remedy.{cut}",
        figure(traces, x, charts.rows_axis(shown), height=charts.rows_height(len(shown)), showlegend=True),
        wide=True,
    )


def _latency(history: History, field: str, title: str, x_title: str) -> Chart | None:
    state, curve = history.state, history.estimated_ms
    if not curve:
        return None
    traces = [charts.steps("Sum of kernels", curve, field, charts.BLUE)]
    end = state.trials if field == "trials" else state.seconds
    if timing := state.timing:
        if timing.reference_seconds:
            name = f"{verdict.peer_name(state)}, {text.milliseconds(1e3 * timing.reference_seconds)}"
            line = {"dash": "dash", "color": charts.GREY}
            levels = [1e3 * timing.reference_seconds] * 2
            traces.append({"name": name, "x": [0, end], "y": levels, "mode": "lines", "line": line})
        name = f"Whole model, {text.milliseconds(1e3 * timing.seconds)}"
        marker = {"size": 11, "symbol": "diamond", "color": charts.GREEN}
        traces.append(
            {"name": name, "x": [end], "y": [1e3 * timing.seconds], "mode": "markers", "marker": marker}
        )
    y = charts.milliseconds_axis(traces)
    caption = (
        "The curve moves only when a schedule is replaced, by the ratio of the two side by side. "
        "The model then corrects that ratio, or takes the win back."
    )
    return Chart(title, caption, figure(traces, axis(x_title, rangemode="tozero"), y, showlegend=True))


def _time_by_task(rows: list[TaskRow]) -> Chart | None:
    timed = [row for row in rows if row.total_ms]
    if not timed:
        return None
    shown, rest = timed[:SHOWN_TASKS], timed[SHOWN_TASKS:]
    names = [row.task for row in shown]
    traces = []
    for name, values, colour in (
        ("Timed alone", [row.total_ms for row in shown], charts.BLUE),
        ("Inside the model", [row.in_model_ms for row in shown], charts.SKY),
    ):
        if any(values):
            hovers = [f"{key}: {text.milliseconds(value)}" for key, value in zip(names, values, strict=True)]
            traces.append(charts.bars(name, values, hovers, colour))
    caption = "All calls of each task."
    if rest:
        caption += (
            f" The other {len(rest):,} take {text.milliseconds(sum(row.total_ms or 0 for row in rest))}"
        )
        caption += (
            f", {text.percent(sum(row.share or 0 for row in rest))} of the sum." if rest[0].share else "."
        )
    if untimed := len(rows) - len(timed):
        caption += f" Not shown: {text.count(untimed, 'task')} with no time."
    layout = {"height": charts.rows_height(len(shown)), "showlegend": True, "bargap": 0.25}
    return Chart(
        "Where the model's time goes",
        caption,
        figure(traces, axis("ms"), charts.rows_axis(names), **layout),
        True,
    )


def _roofline(state: RunState, rows: list[TaskRow]) -> Chart | None:
    placed = [(row.flop / row.bytes, row) for row in rows if row.gflops and row.flop and row.bytes]
    if not placed:
        return None
    largest = max(row.total_ms or 0 for _, row in placed)
    traces: list[Trace] = []
    for status, colour in STATUS_COLOURS.items():
        if group := [(intensity, row) for intensity, row in placed if row.status == status]:
            sizes = [5 + 17 * math.sqrt((row.total_ms or 0) / largest) for _, row in group]
            traces.append(
                {
                    "name": status,
                    "mode": "markers",
                    "x": [intensity for intensity, _ in group],
                    "y": [row.gflops for _, row in group],
                    "marker": {"size": sizes, "color": colour, "opacity": 0.6},
                    "hovertext": [
                        charts.literal(f"{r.task}: {text.number(r.gflops)} GFLOPS") for _, r in group
                    ],
                    "hoverinfo": "text",
                }
            )
    caption = "Larger dots take more of the model's time."
    if roof := state.roofline:
        ridge = roof.gflops / roof.gigabytes_per_second
        intensities = [ridge, *(intensity for intensity, _ in placed)]
        lowest = min(intensities) / 2
        # Memory's limit is a curve here, since only the x axis is logarithmic.
        x = [*(lowest * (ridge / lowest) ** (step / 30) for step in range(31)), 2 * max(intensities)]
        y = [min(roof.gflops, intensity * roof.gigabytes_per_second) for intensity in x]
        name = f"{text.number(roof.gflops)} GFLOPS, {text.number(roof.gigabytes_per_second)} GB/s"
        traces.append({"name": name, "x": x, "y": y, "mode": "lines", "line": {"color": charts.GREY}})
        caption += " Caches, or an algorithm that saves arithmetic, can lift a task above the line."
    title = "Tasks against the measured roofline" if roof else "The tasks' speed"
    x_axis = charts.logarithmic_axis("FLOP per byte", [x for trace in traces for x in trace["x"]])
    return Chart(title, caption, figure(traces, x_axis, axis("GFLOPS", rangemode="tozero"), showlegend=True))


def _trial_outcomes(state: RunState) -> Chart | None:
    if state.trials == state.counted_trials:
        return None
    width = math.ceil(state.trials / TRIAL_BINS)
    bins: dict[str, Counter[int]] = defaultdict(Counter)
    for task in state.known_tasks.values():
        for row in tables.search_trials(task):
            bins[tables.outcome_of(row)][(row.number - 1) // width] += 1
    outcomes = sorted(bins, key=lambda outcome: (outcome != tables.VALID, outcome))
    traces = [
        {
            "type": "bar",
            "name": f"{outcome}, {bins[outcome].total():,}",
            "x": [(index + 0.5) * width + 0.5 for index in bins[outcome]],
            "y": list(bins[outcome].values()),
            "width": 0.9 * width,
            "marker": {"color": colour},
            "hoverinfo": "y+name",
        }
        for outcome, colour in zip(outcomes, _outcome_colours(outcomes, tables.VALID), strict=True)
    ]
    y = axis("Trials", dtick=1) if width < 5 else axis("Trials")
    layout = figure(traces, axis("Trial"), y, barmode="stack", showlegend=True)
    return Chart("Trials by outcome", "In the order made. First schedules aren't trials.", layout)


def _stages(history: History) -> Chart | None:
    stages = history.stage_seconds
    if len(stages) < 2:
        return None
    hovers = [f"{stage}: {text.duration(seconds)}" for stage, seconds in stages.items()]
    trace = charts.bars("", list(stages.values()), hovers, charts.GREY)
    layout = figure(
        [trace], axis("Seconds"), charts.rows_axis(list(stages)), height=charts.rows_height(len(stages))
    )
    return Chart("Where the run's time went", "", layout)


def _outcome_colours(outcomes: list[str], good: str) -> list[str]:
    bad = (charts.RED, charts.ORANGE, charts.PURPLE, "#8c6d31", "#d16ba5", charts.GREY)
    failures = [outcome for outcome in outcomes if outcome != good]
    return [charts.GREEN if each == good else bad[failures.index(each) % len(bad)] for each in outcomes]
