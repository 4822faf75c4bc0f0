"""The server's Archive screen in headless Chromium, with the real models."""

import shutil

import pytest

from tests.support.browser import BOTH_WIDTHS, browser_page, layout_faults
from tests.support.commands import ROOT, succeeds
from tests.support.marks import Scene
from tests.support.running import server
from tests.support.server_page import drag, expect, screenshot

pytestmark = pytest.mark.slow
SAMPLES = ROOT / "examples" / "samples"
BOX_IN_SCENE = (89, 160, 285, 299)


@pytest.fixture(scope="module")
def address(tmp_path_factory, real_models):
    work = tmp_path_factory.mktemp("archive")
    photos = work / "photos"
    photos.mkdir()
    shutil.copy(SAMPLES / "scene.png", photos / "<b>scene.png")
    shutil.copy(SAMPLES / "board.jpg", photos)
    for seed in range(3):
        Scene(seed=seed).picture.save(photos / f"blur{seed}.png")
    succeeds("index", work / "index", photos)
    with server("--index", work / "index") as (_, listening):
        yield listening


@BOTH_WIDTHS
def test_words_and_boxes_are_searched_for_and_refined(address, width):
    expect.set_options(timeout=60_000)
    with browser_page(width) as (page, _):
        page.goto(address)
        page.fill("#words", "a giraffe")
        page.keyboard.press("Enter")
        status = page.locator("#archive-status")
        expect(status).to_have_text("Nothing matches among 5 pictures. These came nearest.")
        expect(page.locator(".match.weak image[href]")).to_have_count(5)

        page.set_input_files("#open", SAMPLES / "scene.png")
        drag(page, BOX_IN_SCENE)
        page.select_option("#archive-match", "instance")
        expect(status).to_have_text("1 match among 5 pictures.")
        first = page.locator(".match").first
        expect(first).to_contain_text("<b>scene.png")
        first.locator(".open").click()
        expect(page.locator("#status")).to_contain_text("<b>scene.png")
        expect(page.locator("#sheet")).to_be_in_viewport()
        screenshot(page, "server-archive-real")

        first.get_by_text("Not this").click()
        expect(status).to_contain_text("Nothing matches")
        page.locator(".chip.rejected button").click()
        expect(status).to_have_text("1 match among 5 pictures.")

        page.fill("#words", "a cat, a dog")
        page.keyboard.press("Enter")
        expect(status).to_contain_text("is a list")
        expect(page.locator(".match")).to_have_count(0)
        assert layout_faults(page) == []
