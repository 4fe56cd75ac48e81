"""A real Chromium, and the checks that every page must pass."""

import shutil

import pytest

HOSTILE = (
    "</pre></title></svg></style>\"'><script>document.title='owned'</script>"
    "<img src=x onerror=\"document.title='owned'\"><b id=injected>{{ 7 * 7 }}</b>"
)
"""Put this in every text that a user, a tool or a model supplies."""
PHONE = {"width": 390, "height": 844}
_SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("body *")]
    .filter(e => e.checkVisibility() && [...e.childNodes].some(n => n.data?.trim()))
    .map(e => parseFloat(getComputedStyle(e).fontSize) * (e.getScreenCTM?.()?.a ?? 1)))"""


@pytest.fixture
def page():
    """A tab as wide as a phone. Its test fails on a script error, or on a blocked load.

    Playwright keeps an event loop running in this thread. To call `asyncio.run` in the same test,
    do so first, and then get the tab from `request.getfixturevalue("page")`.
    """
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    problems = []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, timeout=180_000)
        tab = browser.new_page(viewport=PHONE)
        tab.set_default_timeout(60_000)
        tab.on("pageerror", problems.append)
        tab.on("console", lambda m: "Security Policy" in m.text and problems.append(m.text))
        yield tab
        browser.close()
    assert not problems


def assert_sound(page):
    """Check that text stayed text, that the page fits its window, and that it can be read."""
    assert page.title() != "owned"
    assert page.locator("#injected, img, script:not([src])").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert page.evaluate(_SMALLEST_TEXT) >= 12
