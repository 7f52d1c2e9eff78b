"""The report, and MLflow's own pages, in a real browser."""

import mlflow
import pytest

from tests.support.browser import browser_page
from tests.support.server import Server
from tests.support.site import copy_store
from tests.support.synthetic_run import SyntheticRun
from tests.support.tracked import HOSTILE, history_of, track, with_hostile_names
from tvmflow.journal import events
from tvmflow.report.comparison import compare_runs
from tvmflow.report.comparison_views import comparison_page
from tvmflow.report.run_digest import RunDigest
from tvmflow.report.run_page import run_page
from tvmflow.tracking.links import run_link

pytestmark = pytest.mark.scenario

RUN = SyntheticRun(tasks=5, trials=60)


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


def with_an_alias(story):
    start, *rest = with_hostile_names(story)
    return [start, events.Noticed(text="Version 1 is now @champion: no version had it."), *rest]


def show(page, html, path):
    """Open a page, and return a list that collects its errors and its requests for anything else."""
    troubles = []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("request", lambda request: request.url.startswith("file:") or troubles.append(request.url))
    path.write_text(html, encoding="utf-8")
    page.goto(path.as_uri())
    return troubles


def test_the_report_sorts_filters_and_opens_tasks_with_hostile_names(page, tmp_path):
    troubles = show(page, run_page(history_of(with_hostile_names(RUN.story("0")))), tmp_path / "report.html")
    assert page.locator("h1").inner_text() == f"{HOSTILE[0]} on cpu"
    assert page.locator(".chart.js-plotly-plot").count() == 7
    assert set(page.locator(".ytick text").all_text_contents()) > set(HOSTILE)

    slowest_first = page.locator(".task").all_text_contents()
    for expected in (slowest_first, slowest_first[::-1]):
        page.get_by_role("columnheader", name="Share").click()
        assert page.locator(".task").all_text_contents() == expected
    page.get_by_label("Filter the tasks").fill("<img")
    assert page.locator(".task:visible").all_text_contents() == [HOSTILE[0]]
    page.get_by_label("Filter the tasks").fill("")

    page.get_by_role("button", name=HOSTILE[1]).click()
    opened = page.locator(".opened")
    opened.get_by_text("The best schedule").click()
    assert "<b>cause</b>" in opened.inner_text() and "def apply_trace" in opened.inner_text()
    assert opened.locator("table tr").count() == 1 + 1 + 12
    page.get_by_role("button", name=HOSTILE[0]).click()
    page.get_by_text("<img src=x>").wait_for()
    assert page.locator("main img, main a").count() == 0 and page.locator("b", has_text="cause").count() == 0
    assert troubles == []


def test_the_comparison_keeps_hostile_names_as_text(page, tmp_path):
    stories = (with_hostile_names(SyntheticRun(seed=seed).story("0")) for seed in (0, 1))
    runs = [RunDigest.of(name, history_of(story)) for name, story in zip(HOSTILE, stories, strict=False)]
    troubles = show(page, comparison_page(compare_runs(runs), runs), tmp_path / "comparison.html")
    assert page.locator(".chart.js-plotly-plot").count() == 3
    assert set(page.locator("#tasks .key").all_text_contents()) > set(HOSTILE)
    assert f"A: {HOSTILE[0]}" in page.locator(".legendtext").all_text_contents()
    assert page.locator("main b").count() == 0 and troubles == []


def test_both_pages_stay_readable_on_a_narrow_screen(page, tmp_path):
    runs = [RunDigest.of(f"run {seed}", history_of(SyntheticRun(seed=seed).story("0"))) for seed in range(5)]
    page.set_viewport_size({"width": 400, "height": 800})
    try:
        for html in (run_page(history_of(RUN.story("0"))), comparison_page(compare_runs(runs), runs)):
            assert not show(page, html, tmp_path / "narrow.html")
            assert page.evaluate("document.documentElement.scrollWidth") == 400
            widths = [
                each.bounding_box()["width"]
                for each in page.locator(".nsewdrag, #tasks td:first-child").all()
            ]
            assert len(widths) > 5 and min(widths) > 170
    finally:
        page.set_viewport_size({"width": 1400, "height": 1000})


def test_mlflow_shows_a_run_draws_its_report_and_compares_two(page, store_template, tmp_path, monkeypatch):
    with Server(copy_store(store_template, tmp_path), tmp_path) as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
        monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
        first, second = (track(SyntheticRun(seed=seed), with_an_alias) for seed in (0, 1))

        page.goto(run_link(first))
        page.get_by_text("the speed of ONNX Runtime").wait_for()
        page.get_by_text("seeded weights, not trained ones").wait_for()
        page.get_by_text(HOSTILE[0], exact=True).first.wait_for()
        page.get_by_text("is now @champion").wait_for()
        assert page.locator("a", has_text="@champion").count() == 0
        page.get_by_text("[link](x) | <b>cause</b>").wait_for()

        page.goto(run_link(first).replace("?", "/artifacts/report.html?"))
        report = page.frame_locator("iframe")
        report.locator(".chart .scatterlayer path").first.wait_for(state="attached")
        report.locator(".task").first.click()
        report.get_by_text("The best schedule").wait_for()

        query = f'?runs=["{first}","{second}"]&experiments=["0"]'
        page.goto(f"{server.url}/#/compare-runs{query}")
        shared_task = page.get_by_role("link", name="task_gflops/max_pool2d")
        shared_task.wait_for(state="attached")
        assert shared_task.count() == 1
        for run_id in (first, second):
            assert run_id in shared_task.get_attribute("href")
            latency = mlflow.get_run(run_id).data.metrics["latency_ms"]
            page.get_by_text(f"{latency:.3f}".rstrip("0"), exact=True).first.wait_for(state="attached")
