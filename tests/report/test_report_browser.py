"""The page in headless Chromium, at the widths of a phone and of a desktop."""

import shutil

import pytest

import pairfold

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = [pytest.mark.extended, pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")]

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FIND_ILLEGIBLE_TEXTS = """[...document.querySelectorAll('section svg text')].filter(text => {
    const box = text.getBoundingClientRect(), svg = text.ownerSVGElement, plot = svg.getBoundingClientRect();
    const pixels = parseFloat(getComputedStyle(text).fontSize) * plot.width / svg.viewBox.baseVal.width;
    return pixels < 9 || box.left < plot.left - 2 || box.right > plot.right + 2;
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        yield chromium
        chromium.close()


@pytest.mark.parametrize("run", ["binary_run", "multiclass_run", "regression_run", "sweep_run"])
def test_page_opens_offline_without_errors_and_fits_the_viewport(run, request, browser):
    url = (request.getfixturevalue(run) / "report.html").as_uri()
    page_events, requests = [], []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: page_events.append(message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        for width in (375, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate(FIND_ILLEGIBLE_TEXTS) == []
        assert page.locator("svg").count() >= 7
    assert page_events == []
    assert [requested for requested in requests if not requested.startswith("data:")] == [url]


def test_notebook_repr_shows_plots_in_a_sandboxed_frame(binary_run, browser):
    result = pairfold.load(binary_run)
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.set_content(result._repr_html_())
        frame = page.frame_locator("iframe")
        assert frame.locator("h1").text_content() == result.verdict["advice"]
        assert frame.locator("svg").first.is_visible()
