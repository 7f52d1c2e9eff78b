"""What all of the pages' plotly figures share.

They are plain dictionaries: plotly's classes take longer to import than a report takes to build.
"""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvmflow.report.history import Point

BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = (
    "#2266bb",
    "#e08a00",
    "#16876a",
    "#c8402f",
    "#8a5bb5",
    "#8dbbe8",
    "#8b95a1",
)
SERIES = (BLUE, ORANGE, GREEN, PURPLE, RED, SKY, "#8c6d31", "#d16ba5")
MAX_POINTS = 1500
MAX_LABEL = 46

Trace = dict[str, Any]


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    figure: dict[str, Any]
    wide: bool = False


def as_plotly(chart: Chart) -> Any:
    """Outside a page, the figure carries its own title and margins."""
    from plotly.graph_objects import Figure

    layout = chart.figure["layout"]
    alone = {
        "template": "plotly_white",
        "title": {"text": literal(chart.title)},
        "height": layout["height"] + 110,
        "margin": {"l": 20, "r": 20, "t": 60, "b": 20},
    }
    return Figure(chart.figure["data"], {"showlegend": False} | layout | alone)


def figure(traces: list[Trace], x: dict[str, Any], y: dict[str, Any], **layout: Any) -> dict[str, Any]:
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y, "height": 290, **layout}}


def axis(title: str = "", **options: Any) -> dict[str, Any]:
    # Plotly would write 0.00003 ms as 30µ.
    return {
        "exponentformat": "none",
        "title": {"text": title, "standoff": 8},
        "automargin": True,
        "gridcolor": "#e8ebef",
        **options,
    }


def milliseconds_axis(traces: list[Trace]) -> dict[str, Any]:
    """Start at zero, unless a slow beginning would then flatten all that follows."""
    values = [value for trace in traces for value in trace["y"]]
    if max(values) > 10 * min(values):
        return logarithmic_axis("ms", values)
    return axis("ms", range=[0, 1.1 * max(values)])


def logarithmic_axis(title: str, values: Sequence[float]) -> dict[str, Any]:
    """Label a few round values in full. plotly's own labels mix digits with powers of ten."""
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    steps = (1, 2, 5) if high - low <= 3 else (1,)
    ticks = [step * 10.0**power for power in range(low, high + 1) for step in steps]
    labels = [f"{tick:,.{max(0, -math.floor(math.log10(tick)))}f}" for tick in ticks]
    return axis(f"{title} (logarithmic)", type="log", tickvals=ticks, ticktext=labels)


def rows_axis(labels: Sequence[str]) -> dict[str, Any]:
    """Label rows 0, 1, ... from the top. As categories, two labels cut to one text would merge."""
    shown = [
        literal(name if len(name) <= MAX_LABEL else f"{name[: MAX_LABEL - 11]}…{name[-10:]}")
        for name in labels
    ]
    return axis(
        tickvals=list(range(len(labels))),
        ticktext=shown,
        range=[len(labels) - 0.4, -0.6],
        showgrid=False,
        zeroline=False,
        ticklabelstandoff=6,
    )


def rows_height(rows: int, pixels: int = 24) -> int:
    return 100 + pixels * rows


def bars(name: str, values: Sequence[float | None], hovers: Sequence[str], colour: str | list[str]) -> Trace:
    return {
        "type": "bar",
        "orientation": "h",
        "name": literal(name),
        "x": list(values),
        "y": list(range(len(values))),
        "marker": {"color": colour},
        "hovertext": [literal(hover) for hover in hovers],
        "hoverinfo": "text",
    }


def steps(name: str, curve: Sequence[Point], field: str, colour: str) -> Trace:
    """Draw a curve against one of its points' fields, `trials` or `elapsed`."""
    kept = [*curve[: -1 : len(curve) // MAX_POINTS + 1], *curve[-1:]]
    return {
        "name": literal(name),
        "x": [getattr(point, field) for point in kept],
        "y": [point.value for point in kept],
        "mode": "lines" if getattr(kept[0], field) != getattr(kept[-1], field) else "markers",
        "line": {"shape": "hv", "color": colour},
        "hovertemplate": "%{y:.4~g} ms at %{x:,.0f}<extra></extra>",
    }


def literal(label: str) -> str:
    """plotly reads its own subset of HTML in every label."""
    return html.escape(label, quote=False)
