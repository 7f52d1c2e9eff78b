"""Headless Chromium, kept to local files and loopback."""

import shutil
from contextlib import contextmanager

import pytest

FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)


@contextmanager
def browser_page(width=1400, height=1000):
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("no Chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*FLAGS.split(), "--disable-sync"])
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(180_000)
        page.route(
            lambda url: not url.startswith(("file:", "http://127.0.0.1:")), lambda route: route.abort()
        )
        # MLflow's assistant would have the server look for language models on other ports.
        page.route("**/mlflow/assistant/**", lambda route: route.abort())
        try:
            yield page
        finally:
            browser.close()
