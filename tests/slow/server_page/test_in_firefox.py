"""A query is made, found, removed and put back in Firefox."""

import shutil

import pytest

from tests.support import clips
from tests.support.server_page import PLATE, plates, stored

pytestmark = pytest.mark.slow


def test_a_box_becomes_a_query_and_its_removal_is_undone(client, tmp_path):
    driver = pytest.importorskip("marionette_driver.marionette")
    program = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("no Firefox")
    plates().picture.save(tmp_path / "plates.png")
    log = str(tmp_path / "gecko.log")
    browser = driver.Marionette(bin=program, headless=True, port=clips.free_port(), gecko_log=log)
    browser.start_session()

    def find(selector):
        return clips.until(lambda: browser.find_elements("css selector", selector), 60)[0]

    def await_text(selector, text):
        clips.until(lambda: text in find(selector).text, 60)

    try:
        browser.navigate(str(client.base_url))
        find("#open").send_keys(str(tmp_path / "plates.png"))
        await_text("#status", "drag a box")
        sheet = find("#sheet").rect
        zoom = sheet["width"] / plates().picture.width
        start = round(sheet["x"] + PLATE[0] * zoom), round(sheet["y"] + PLATE[1] * zoom)
        end = round(sheet["x"] + PLATE[2] * zoom), round(sheet["y"] + PLATE[3] * zoom)
        mouse = browser.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(*start).pointer_down().pointer_move(*end).pointer_up().perform()
        find("#name").send_keys("plate")
        find("#add").click()
        await_text("#queries", "3 found")
        before = stored(client)
        find("#queries [title=Remove]").click()
        await_text("#query-undo", "Removed")
        find("#restore").click()
        await_text("#queries", "3 found")
        assert stored(client) == before
    finally:
        browser.quit(in_app=False)
        browser.cleanup()
