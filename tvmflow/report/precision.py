"""What a run says about lower precision: each task's, what it cost, and the mixes that were tried."""

from collections import Counter

from tvmflow.domain.precision import UNBOUNDED, Choices, percent
from tvmflow.journal.state import RunState
from tvmflow.report import charts, text
from tvmflow.report.charts import Chart, Trace

LEAST_TIME_LEFT = 0.02


def story(state: RunState) -> str | None:
    if (accuracy := state.precision.accuracy) is None:
        return None
    counts = Counter(map(state.precision_of, state.tasks))
    parts = " and ".join(f"{amount} in {kind}" for kind, amount in counts.items() if kind != "model")
    sentences = [f"Of its {text.count(len(state.tasks), 'task')}, the model runs {parts}."] if parts else []
    if speedup := state.precision.speedup:
        sentences.append(f"That made it {speedup.ratio:.2f}x as fast as in its own precision, side by side.")
    return " ".join([*sentences, accuracy.sentence(state.build_plan.max_error)])


def mixes_chart(state: RunState) -> Chart | None:
    precision = state.precision
    if not precision.judged:
        return None

    def points(name: str, mixes: list[tuple[Choices, float]], colour: str, symbol: str) -> Trace:
        kinds = (Counter(tasks.values()).items() for tasks, _ in mixes)
        return {
            "name": name,
            "mode": "markers",
            "x": [100 * error if error < UNBOUNDED else None for _, error in mixes],
            "y": [1 / max(LEAST_TIME_LEFT, 1 - precision.gain_of(tasks)) for tasks, _ in mixes],
            "hovertext": [", ".join(f"{n} in {kind}" for kind, n in each) or "exact" for each in kinds],
            "marker": {"size": 10, "color": colour, "symbol": symbol},
        }

    # A mix is judged again once it is compiled, and that figure counts.
    judged = list({frozenset(tasks.items()): (tasks, found) for tasks, found in precision.judged}.values())
    budget = state.build_plan.max_error
    traces = [
        points("Exact", [({}, 0)], charts.GREY, "square"),
        points("Tried", [(mix.tasks, mix.error) for mix in precision.mixes], charts.BLUE, "circle-open"),
        points(
            "Over the budget", [(tasks, a.error) for tasks, a in judged if a.exceeds(budget)], charts.RED, "x"
        ),
        points(
            "Kept",
            [(state.mix, a.error) for a in filter(None, [precision.accuracy]) if not a.exceeds(budget)],
            charts.GREEN,
            "diamond",
        ),
    ]
    traces = [trace for trace in traces if trace["x"]]
    if budget is not None:
        speeds = [y for trace in traces for y in trace["y"]]
        line = {"dash": "dash", "color": charts.GREY}
        name = f"Budget, {percent(budget)}"
        traces.append(
            {"name": name, "mode": "lines", "x": [100 * budget] * 2, "y": [1, max(speeds)], "line": line}
        )
    basis = (
        "its tasks' gains, each timed inside the model"
        if precision.are_gains_timed
        else "its arithmetic alone"
    )
    caption = (
        f"A mix's speed is worked out from {basis}. The open circles are errors on the samples that choose."
    )
    x, y = charts.axis("Error, %", rangemode="tozero"), charts.axis("Speed over the exact model")
    return Chart("Speed against error", caption, charts.figure(traces, x, y, showlegend=True))
