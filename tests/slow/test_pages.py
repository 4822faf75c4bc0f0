"""The review page in headless Chromium. Screenshots go to out/screenshots."""

import csv
import json

import numpy as np
import pytest

from tests.slow.scenarios import processes
from tests.support import clips
from tests.support.browser import browser_page
from tests.support.commands import ROOT, succeeds
from tests.support.figures import record
from tests.support.marks import Scene
from tests.support.results import box, line, write

pytestmark = pytest.mark.slow
WIDTHS = pytest.mark.parametrize("width", [390, 1280])
SHOTS = ROOT / "out" / "screenshots"
NAMES = ["<img src=x onerror=alert(1)>", "=b", "c"]


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def ranking(page):
    rows = [row.locator("td").all_inner_texts() for row in page.locator("#ranking tbody tr").all()]
    return {
        row[0]: (pytest.approx(float(row[2]), abs=0.006), int(row[4]), int(row[5])) for row in rows
    }


def test_the_page_and_the_command_agree_after_decisions(work):
    rng = np.random.default_rng(0)
    lines = []
    clips.write("clip.mp4", [Scene((100, 100), n // 50).pixels for n in range(300)])
    for n in range(300):
        places = [
            (name, x) for name in NAMES for x in (0, 50) if rng.random() < 0.7 * (n % 60 < 45)
        ]
        boxes = [box(name, round(rng.uniform(0.5, 1), 5), (x, 9, x + 40, 60)) for name, x in places]
        lines.append(line(n, n / 10, boxes, "clip.mp4", queries=NAMES, resumed=n == 130))
    write(lines[:100] + lines[130:])
    succeeds("report", "r.jsonl", "--out", "out", "--bridge", 0.1, "--min-seconds", 0.3)
    with browser_page() as (page, asked):
        page.goto((work / "out/index.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        first = ranking(page)
        page.locator(".find").first.focus()
        for key in ("x", "ArrowRight", "x", "Control+z", "ArrowRight", "c", "ArrowDown", "t"):
            page.keyboard.press(key)
        page.locator(".find img").nth(5).click()
        page.screenshot(path=SHOTS / "report-frame.png")
        page.select_option("#give", "c" if page.input_value("#query") != "c" else "=b")
        page.select_option("#query", "=b")
        page.locator("#threshold").fill("80")
        changed = ranking(page)
        assert changed != first
        page.reload()
        page.wait_for_selector("body[data-ready]")
        assert ranking(page) == changed
        page.screenshot(path=SHOTS / "report.png", full_page=True)
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as("d.json")
        assert [url for url in asked if not url.startswith(("data:", "blob:", "file:"))] == []
    verdicts = [find["verdict"] for find in json.loads((work / "d.json").read_text())["finds"]]
    assert verdicts == ["wrong", "right", "moved"]
    succeeds("report", "r.jsonl", "--out", "again", "--decisions", "d.json")
    with open("again/totals.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {
        r["query"].lstrip("'"): (float(r["seconds"]), int(r["appearances"]), int(r["boxes"]))
        for r in rows
    } == changed


def test_five_thousand_crops(work):
    Scene((100, 100)).picture.save("0.png")
    cells = [(x, y, x + 9, y + 9) for x in range(0, 100, 10) for y in range(0, 100, 10)]
    for n in range(1, 50):
        (work / f"{n}.png").hardlink_to("0.png")
    write(
        line(0, 0, [box("a", 0.5 + k / 201, c) for k, c in enumerate(cells)], f"{n}.png", 0)
        for n in range(50)
    )
    succeeds("report", "r.jsonl", "--out", "out")
    with browser_page() as (page, _):
        page.goto((work / "out/index.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        page.locator(".find [data-act=wrong]").first.click()
        assert page.inner_text("#tally") == "4999 counted"


def test_ten_hours_of_results(work):
    cost = processes.report(processes.ten_hours_of_results(work / "r.jsonl"), work / "out")
    record("a report of 900,000 lines", mb=cost.peak_mb)
    assert "sponsor 0,5144.000,1286,128600" in (work / "out/totals.csv").read_text()
    assert cost.peak_mb < 500


def opened(page, path):
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-ready]")
    return page


def downloaded(page, act, name):
    with page.expect_download() as download:
        act()
    download.value.save_as(name)


@pytest.fixture
def shelf(work):
    """A report on three photos with thirty long names."""
    names = [f"a pack of something, number {n}" for n in range(30)]
    for n in range(3):
        Scene((100, 100), n).picture.save(f"{n}.png")
    boxes = [box(names[k // 3], 0.9 - k / 100, (9 * k, 9, 9 * k + 9, 30)) for k in range(6)]
    write(line(0, 0, boxes, f"{n}.png", 0, names) for n in range(3))
    succeeds("report", "r.jsonl", "--out", "out")
    return work / "out/index.html"


@WIDTHS
def test_counts_are_rows_of_numbers_and_the_header_covers_nothing(shelf, width):
    with browser_page(width) as (page, _):
        row = opened(page, shelf).locator("#counts tbody tr").first
        row.scroll_into_view_if_needed()
        number = row.locator("td").nth(1).bounding_box()
        assert (number["height"] < 40, number["x"] + number["width"] < width) == (True, True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.locator(".find").last.scroll_into_view_if_needed()
        page.locator("#query").click(trial=True)
        page.screenshot(path=SHOTS / f"counts-{width}.png", full_page=True)


@WIDTHS
def test_a_verdict_given_twice_stays_and_a_moved_find_can_be_confirmed(shelf, width):
    with browser_page(width) as (page, _):
        cards = opened(page, shelf).locator(".find")
        cards.first.locator("[data-act=wrong]").dblclick()
        cards.first.locator("img").click()
        assert page.inner_text("#verdict") == "wrong"
        page.click("#viewer [data-act=wrong]")
        assert page.inner_text("#tally") == "8 counted"
        cards.nth(1).locator("[data-act=move]").click()
        page.select_option("#give", index=2)
        page.select_option("#query", index=1)
        page.locator(".find.moved [data-act=right]").click()
        assert (page.inner_text("#tally"), page.is_visible("#differs")) == ("10 counted", True)
        page.click("#reset")
        assert (page.inner_text("#tally"), page.is_visible("#differs")) == ("9 counted", False)


@WIDTHS
def test_two_tabs_keep_each_others_decisions_and_a_saved_page_holds_them(shelf, work, width):
    with browser_page(width) as (page, _):
        tabs = [opened(page, shelf), opened(page.context.new_page(), shelf)]
        for n, tab in enumerate([*tabs, *tabs]):
            tab.locator(".find [data-act=wrong]").nth(n).click()
        tabs[1].click("#undo")
        opened(page, shelf).select_option("#query", index=0)
        assert page.inner_text("#tally") == "6 counted"
        downloaded(page, lambda: page.click("#send"), "sent.html")
    with browser_page(width) as (page, _):
        opened(page, work / "sent.html").select_option("#query", index=0)
        assert page.inner_text("#tally") == "6 counted"


@WIDTHS
def test_decisions_mean_the_same_under_another_bridge(work, width):
    shown = [*range(10), *range(15, 25), *range(60, 70)]
    write(line(n, n / 10, [box("a", 0.9 - n / 1000)] if n in shown else []) for n in range(80))
    with browser_page(width) as (page, _):
        for out, flags in (("a", []), ("b", ["--decisions", "d.json", "--bridge", 1])):
            succeeds("report", "r.jsonl", "--out", out, *flags)
            opened(page, work / out / "index.html").locator(".find [data-act=wrong]").first.click()
            downloaded(page, lambda: page.keyboard.press("Control+s"), "d.json")
        assert page.inner_text("#tally").startswith("2.00 s")
        strip = page.locator("#timeline canvas").first
        strip.click(position={"x": 0.8 * strip.bounding_box()["width"], "y": 5})
        assert "0:06.0" in page.inner_text("#caption")
    succeeds("report", "r.jsonl", "--out", "c", "--decisions", "d.json")
    assert "clip,a,2.000" in (work / "c/totals.csv").read_text()


def test_a_wrong_find_takes_its_events_with_it(work):
    clips.write("clip.mp4", [Scene((100, 100)).pixels] * 20)
    things = [
        [box("a", 0.9, (4 * n, y, 4 * n + 10, y + 10)) | {"track": y} for y in (10, 60)]
        for n in range(20)
    ]
    write(line(n, n / 10, boxes, "clip.mp4") for n, boxes in enumerate(things))
    succeeds("report", "r.jsonl", "--out", "out", "--line", "gate=50,100,50,0")
    with browser_page() as (page, _):
        rows = opened(page, work / "out/index.html").locator("#event-list tbody tr")
        assert (rows.count(), rows.locator("img").count()) == (4, 4)
        rows.last.click()
        page.click("#viewer [data-act=wrong]")
        assert rows.count() == 2
