"""The fixture `show`, which opens a page in Chromium and in Firefox."""

import shutil

import pytest
from conftest import need

from mlia_gate.data.results import Report
from mlia_gate.report import html

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        need(False, "playwright")
    names = (request.param, "google-chrome" if request.param == "chromium" else "firefox-esr")
    program = next(filter(None, map(shutil.which, names)), None)
    need(program, request.param)
    with sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=program, args=FLAGS)
        else:
            yield playwright.firefox.launch(executable_path=program, channel="moz-firefox")


@pytest.fixture
def show(browser, tmp_path):
    """Open a report or a file. Any request, script error or policy violation fails the test."""
    faults, pages = [], []

    def show(source, **options):
        path = source
        if isinstance(source, Report):
            path = tmp_path / f"{len(pages)}.html"
            path.write_text(html.render(source), encoding="utf-8")
        page = browser.new_page(**options)
        page.on("request", lambda sent: sent.url == path.as_uri() or faults.append(sent.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    show.faults = faults
    yield show
    for page in pages:
        page.close()
    assert faults == []
