"""Fills the HTML templates. A page is one file, which asks the network for nothing."""

import functools
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup, escape

from tvmflow.domain.precision import percent
from tvmflow.report import text


def render(template: str, **context: Any) -> str:
    plotly_js = (resources.files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    return render_part(template, plotly_js=Markup(plotly_js), **context)


def render_part(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(**context)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tvmflow.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=text.number,
        ms=text.milliseconds,
        percent=text.percent,
        setting=text.setting,
        code=_with_code,
        error=percent,
    )
    return environment


def _with_code(sentence: str) -> Markup:
    """Set what stands between backticks as code."""
    parts = sentence.split("`")
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else escape(part)
        for index, part in enumerate(parts)
    )
