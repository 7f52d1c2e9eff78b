"""What a run says about a model with several entries: the sizes that it takes, and the latency of each."""

from collections import defaultdict

from tvmflow.domain.outcome import EntryTiming
from tvmflow.journal.state import RunState
from tvmflow.report import charts, text
from tvmflow.report.charts import Chart, Trace

WAYS = {"exact": "each compiled", "pad": "padded to the next compiled size", "split": "run in parts"}


def story(state: RunState) -> str | None:
    plan = state.build_plan
    taken = [
        f"{f'any {axis.name}' if axis.high is None else f'{axis.name}={axis.text}'} ({WAYS[axis.way]})"
        for axis in plan.axes
    ]
    switches = dict.fromkeys(f"{name}={value}" for case in plan.cases for name, value in case.values.items())
    taken += [" or ".join(switches)] if switches else []
    return f"It takes {' and '.join(taken)}." if taken else None


def sizes_chart(state: RunState) -> Chart | None:
    if not (state.timing and (entries := state.timing.by_entry)):
        return None
    along = max(entries[0].sizes, key=lambda name: len({entry.sizes[name] for entry in entries}))
    lines: dict[str, list[EntryTiming]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.sizes[along]):
        lines[", ".join(f"{name}={n}" for name, n in entry.sizes.items() if name != along)].append(entry)
    traces: list[Trace] = []
    for number, (label, own) in enumerate(sorted(lines.items(), key=lambda line: -len(line[1]))):
        sides: dict[str, list[float | None]] = {
            "tvmflow": [e.seconds for e in own],
            "ONNX Runtime": [e.reference_seconds for e in own],
        }
        for side, seconds in ((side, times) for side, times in sides.items() if all(times)):
            is_ours, colour = side == "tvmflow", charts.SERIES[number % len(charts.SERIES)]
            traces.append(
                {
                    "name": charts.literal(", ".join(filter(None, [side, label]))),
                    "mode": "lines+markers",
                    "x": [entry.sizes[along] for entry in own],
                    "y": [1e3 * (each or 0) for each in seconds],
                    "hovertext": [text.milliseconds(1e3 * (each or 0)) for each in seconds],
                    "line": {"color": colour, "dash": "solid" if is_ours else "dot"},
                    "marker": {"symbol": "circle" if is_ours else "circle-open"},
                }
            )
    caption = "Each point is a compiled size. A size that is padded takes as long as the next of them."
    x, y = charts.axis(charts.literal(along), rangemode="tozero"), charts.milliseconds_axis(traces)
    return Chart("Latency against size", caption, charts.figure(traces, x, y, showlegend=True), wide=True)
