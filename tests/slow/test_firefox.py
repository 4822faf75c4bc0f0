"""The review page's storage and downloads in Firefox."""

import json
import shutil

import pytest

from tests.support import clips
from tests.support.commands import succeeds
from tests.support.results import box, line, write

pytestmark = pytest.mark.slow


def test_two_tabs_share_decisions_which_outlast_a_reload_and_can_be_saved(tmp_path, monkeypatch):
    driver = pytest.importorskip("marionette_driver.marionette")
    program = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("no Firefox")
    monkeypatch.chdir(tmp_path)
    write([line(0, 0, [box("a", 0.9, (20 * n, 0, 20 * n + 9, 9)) for n in range(4)], "1.png", 0)])
    succeeds("report", "r.jsonl", "--out", "out")
    prefs = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    browser = driver.Marionette(bin=program, headless=True, prefs=prefs, port=clips.free_port())
    browser.start_session()

    def load(tab):
        browser.switch_to_window(tab)
        browser.navigate((tmp_path / "out/index.html").as_uri())
        clips.until(lambda: browser.find_elements("css selector", "body[data-ready]"))

    try:
        tabs = [browser.current_window_handle, browser.open(type="tab")["handle"]]
        for tab in tabs:
            load(tab)
        for number, tab in enumerate(tabs):
            browser.switch_to_window(tab)
            browser.find_elements("css selector", ".find [data-act=wrong]")[number].click()
        load(tabs[0])
        assert browser.find_element("id", "tally").text == "2 counted"
        browser.find_element("id", "save").click()
        saved = tmp_path / "decisions.json"
        text = clips.until(lambda: saved.exists() and saved.read_text())
    finally:
        browser.quit(in_app=False)
        browser.cleanup()
    assert [find["verdict"] for find in json.loads(text)["finds"]] == ["wrong"] * 2
