"""A page in headless Chromium, and checks of what it shows."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.commands import ROOT

PHONE = 390
DESKTOP = 1280
BOTH_WIDTHS = pytest.mark.parametrize("width", [PHONE, DESKTOP])
# For the short set: scripts/test takes the phone, and scripts/slow the desktop.
PHONE_FIRST = pytest.mark.parametrize(
    "width", [PHONE, pytest.param(DESKTOP, marks=pytest.mark.slow)]
)
SCREENSHOTS = ROOT / "out" / "screenshots"
_LAYOUT_FAULTS = Path(__file__).with_name("layout.js").read_text()


@contextmanager
def browser_page(width=DESKTOP):
    """Yields the page and the addresses that it asked for. A script error fails the test."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if chromium is None:
        give_up = pytest.fail if os.getenv("JNN_REQUIRE_BROWSER") else pytest.skip
        give_up("chromium is not on the path")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        context = browser.new_context(
            viewport={"width": width, "height": 768}, has_touch=width == PHONE
        )
        page = context.new_page()
        asked = []
        errors = []
        page.set_default_timeout(20_000)
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page, asked
        assert errors == []


def layout_faults(page):
    """The text that lies on other text or off the screen. An open dialog is checked alone."""
    return page.evaluate(_LAYOUT_FAULTS)


def answer(page, text):
    """Click that answer to the question that the page asks."""
    page.locator("dialog.question").get_by_role("button", name=text, exact=True).click()
