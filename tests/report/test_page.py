"""The review page in a browser. Screenshots go to out/screenshots."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support import clips
from tests.support.browser import (
    BOTH_WIDTHS,
    PHONE_FIRST,
    SCREENSHOTS,
    answer,
    browser_page,
    layout_faults,
)
from tests.support.commands import succeeds
from tests.support.marks import Scene
from tests.support.results import box, line, write

SLOW = pytest.mark.slow
NAMES = ["<img src=x onerror=alert(1)>", "=b", "c"]
PRODUCTS = [f"a pack of something rather good, number {n}" for n in range(30)]
GATE = "gate=50,100,50,0"


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def opened(page, path):
    page.goto(Path(path).resolve().as_uri())
    page.wait_for_selector("body[data-ready]")
    return page


def downloaded(page, act, name):
    with page.expect_download() as download:
        act()
    download.value.save_as(name)


def cells(page, table):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"{table} tbody tr").all()]


def csv_rows(path):
    with open(path, encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def drag(page, start, end):
    """In shares of the picture in the viewer."""
    frame = page.locator("#frame").bounding_box()
    for (x, y), act in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(frame["x"] + x * frame["width"], frame["y"] + y * frame["height"], steps=2)
        act()


def outlined(page):
    """In pixels of a frame of 100."""
    frame, outline = (page.locator(name).bounding_box() for name in ("#frame", "#outline"))
    return [round(100 * (outline[key] - frame[key]) / frame["width"]) for key in "xy"]


@pytest.fixture
def shelf(work):
    """A report on three photos with thirty long names, and a fourth that shows nothing."""
    for n in range(4):
        Scene((100, 100), n).picture.save(f"{n}.png")
    boxes = [box(PRODUCTS[k // 3], 0.9 - k / 100, (9 * k, 9, 9 * k + 9, 30)) for k in range(6)]
    write(line(0, 0, boxes * (n < 3), f"{n}.png", 0, PRODUCTS) for n in range(4))
    succeeds("report", "r.jsonl", "--out", "out")
    return work / "out/index.html"


@pytest.fixture
def traffic():
    """Two tracks cross a line at 1.2 s. The upper one is missed at 2 s, and so has two cards."""
    clips.write("clip.mp4", [Scene((100, 100)).pixels] * 30)
    lines = []
    for n in range(30):
        upper = box("a", 0.9 + n / 1000, (21 + 2 * n, 10, 31 + 2 * n, 20)) | {"track": 1}
        lower = box("a", 0.8 - n / 1000, (21 + 2 * n, 60, 31 + 2 * n, 70)) | {"track": 2}
        boxes = [upper] * (n != 20) + [lower] * (n < 18)
        lines.append(line(n, n / 10, boxes, "clip.mp4", lost=[]))
    write(lines)


@PHONE_FIRST
def test_thirty_products_can_be_read_and_enter_changes_nothing(shelf, width):
    with browser_page(width) as (page, _):
        opened(page, shelf)
        assert layout_faults(page) == []
        for names in ("#ranking td:first-child", "#counts th"):
            is_cut = "all => all.some(cell => cell.scrollWidth > cell.clientWidth)"
            assert not page.locator(names).evaluate_all(is_cut)
        page.screenshot(path=SCREENSHOTS / f"counts-{width}.png", full_page=True)

        card = page.locator(".find").first
        card.locator("[data-act=wrong]").click()
        card.focus()
        page.keyboard.press("Enter")
        assert layout_faults(page) == []
        assert page.locator("#viewer .title p").bounding_box()["width"] > 0.6 * width
        expect(page.locator("#close")).to_be_in_viewport(ratio=1)
        page.screenshot(path=SCREENSHOTS / f"viewer-{width}.png")
        page.keyboard.press("Enter")
        expect(page.locator("#viewer")).to_be_hidden()
        assert (card.locator("em").inner_text(), page.inner_text("#tally")) == (
            "wrong",
            "8 counted",
        )


@PHONE_FIRST
def test_a_missed_object_is_drawn_in_and_counts_everywhere(shelf, width):
    with browser_page(width) as (page, _):
        opened(page, shelf).select_option("#add-to", "3.png")
        drag(page, (0.5, 0.5), (0.505, 0.505))  # a click that slips
        drag(page, (0.6, 0.8), (0.2, 0.4))
        drag(page, (0.21, 0.41), (0.6, 0.8))  # the same object again
        drag(page, (0.7, 0.1), (0.9, 0.3))
        assert "2 counted" in page.inner_text("#caption")
        assert layout_faults(page) == []
        page.screenshot(path=SCREENSHOTS / f"adding-{width}.png")
        page.click("#undo-here")
        page.click("#close")
        assert opened(page, shelf).inner_text("#tally") == "10 counted"
        downloaded(page, lambda: page.click("#save"), "d.json")

        succeeds("report", "r.jsonl", "--out", "out", "--force", "--decisions", "d.json", "--yolo")
        assert csv_rows("out/counts.csv")[3][PRODUCTS[0]] == "1"
        label = Path("out/yolo/labels/3_4-0.txt").read_text().split()
        assert [float(x) for x in label] == pytest.approx([0, 0.4, 0.6, 0.4, 0.4], abs=0.01)
        assert opened(page, shelf).inner_text("#tally") == "10 counted"
        assert not page.is_visible("#differs")
        for _ in range(2):
            page.locator("#added button").first.click()
        assert page.inner_text("#tally") == "9 counted"


@PHONE_FIRST
def test_an_event_and_the_timeline_open_their_own_moment_and_a_track_is_one_object(traffic, width):
    succeeds("report", "r.jsonl", "--out", "out", "--line", GATE)
    with browser_page(width) as (page, _):
        opened(page, "out/index.html")
        assert layout_faults(page) == []
        assert cells(page, "#event-totals")[1][2:5] == ["gate", "2", "2"]
        page.locator("#event-list tr", has_text="crossed").filter(has_text="#2").click()
        assert (outlined(page), page.inner_text("#caption")[-7:]) == ([45, 60], "0:01.2.")
        expect(page.locator("#regions path").last).to_be_visible()
        page.screenshot(path=SCREENSHOTS / f"event-{width}.png")
        page.click("#close")

        page.locator(".find", has_text="0:02.1").locator("[data-act=wrong]").click()
        assert [row[3] for row in cells(page, "#event-list")] == ["a #2"] * 3
        assert cells(page, "#event-totals")[1][2:5] == ["gate", "1", "1"]
        strip = page.locator("#timeline canvas").first
        strip.click(position={"x": 0.9 * strip.bounding_box()["width"], "y": 5})
        assert "0:00.0\u20130:02.0" in page.inner_text("#caption")  # and not the one marked wrong
        page.click("#close")
        strip.click(position={"x": strip.bounding_box()["width"] / 6, "y": 5})
        assert abs(outlined(page)[0] - 31) <= 4
        page.click("#close")
        downloaded(page, lambda: page.click("#save"), "d.json")
    assert (
        "gate: 1 forward" in succeeds(*"report r.jsonl --out b --decisions d.json".split()).stderr
    )
    assert {row["track"] for row in csv_rows("b/events.csv")} == {"2"}


@SLOW
@BOTH_WIDTHS
def test_brief_appearances_take_their_events_with_them(traffic, width):
    succeeds("report", "r.jsonl", "--out", "out", "--line", GATE, "--min-seconds", 3.5)
    with browser_page(width) as (page, _):
        assert cells(opened(page, "out/index.html"), "#event-list") == []
    assert csv_rows("out/events.csv") == []


@SLOW
@BOTH_WIDTHS
def test_reset_asks_and_can_be_undone_after_a_reload_and_spares_a_page_that_was_sent(shelf, width):
    with browser_page(width) as (page, _):
        opened(page, shelf).locator(".find [data-act=wrong]").first.click()
        page.click("#reset")
        assert layout_faults(page) == []
        page.keyboard.press("Enter")  # that is Cancel
        assert page.inner_text("#tally") == "8 counted"
        downloaded(page, lambda: page.click("#send"), "sent.html")
        page.click("#reset")
        answer(page, "Reset")
        expect(page.locator("#tally")).to_have_text("9 counted")
        opened(page, shelf).click("#undo")
        assert page.inner_text("#tally") == "8 counted"

        opened(page, "sent.html").select_option("#query", index=0)
        page.locator(".find [data-act=wrong]").nth(1).click()
        opened(page, shutil.copy("sent.html", "fresh.html")).select_option("#query", index=0)
        assert page.inner_text("#tally") == "8 counted"
        opened(page, "sent.html").select_option("#query", index=0)
        page.click("#reset")
        answer(page, "Reset")
        expect(page.locator("#tally")).to_have_text("8 counted")


@SLOW
@BOTH_WIDTHS
def test_work_outlasts_a_new_report_in_its_folder_and_stays_out_of_another(shelf, width):
    with browser_page(width) as (page, _):
        opened(page, shelf).locator(".find [data-act=wrong]").first.click()
        succeeds("report", "r.jsonl", "--out", "other")
        assert opened(page, "other/index.html").inner_text("#tally") == "9 counted"
        succeeds("report", "r.jsonl", "--out", "out", "--force", "--conf", 0.885)
        assert opened(page, shelf).inner_text("#tally") == "5 counted"


@SLOW
@BOTH_WIDTHS
def test_a_verdict_that_a_new_report_cannot_use_is_told_of_and_kept(traffic, width):
    command = "report", "r.jsonl", "--out", "out", "--force"
    with browser_page(width) as (page, _):
        succeeds(*command)
        opened(page, "out/index.html").locator(".find [data-act=wrong]").first.click()
        succeeds(*command, "--bridge", 0.5)
        assert "1 earlier verdict" in opened(page, "out/index.html").inner_text("#unmatched")
        assert (page.locator(".find.wrong").count(), layout_faults(page)) == (0, [])
        succeeds(*command)
        assert opened(page, "out/index.html").locator(".find.wrong").count() == 1


@SLOW
@BOTH_WIDTHS
def test_a_box_that_is_moved_onto_another_counts_once(width):
    Scene((100, 100)).picture.save("1.png")
    boxes = [box("a", 0.9, (9, 9, 40, 40)), box("b", 0.8, (10, 10, 42, 40))]
    write([line(0, 0, [*boxes, box("a", 0.7, (50, 50, 80, 80))], "1.png", 0)])
    succeeds("report", "r.jsonl", "--out", "out")
    with browser_page(width) as (page, _):
        opened(page, "out/index.html").locator("[data-act=move]").first.click()
        page.select_option("#give", "b")
        assert cells(page, "#counts") == [["1.png", "1", "1"]]
        assert page.locator(".find em").first.inner_text() == "counted once: to b"


@SLOW
@BOTH_WIDTHS
def test_a_box_that_is_drawn_on_another_querys_object_asks(width):
    Scene((100, 100)).picture.save("1.png")
    write([line(0, 0, [box("a", 0.9, (20, 20, 60, 60))], "1.png", 0)])
    succeeds("report", "r.jsonl", "--out", "out")
    with browser_page(width) as (page, _):
        opened(page, "out/index.html").select_option("#add-to", "1.png")
        page.select_option("#add-as", "b")
        drag(page, (0.22, 0.2), (0.6, 0.62))
        assert layout_faults(page) == []
        answer(page, "Move it")
        expect(page.locator("#caption")).to_contain_text("1 counted as b")
        assert [row[:3:2] for row in cells(page, "#ranking")] == [["b", "1"], ["a", "0"]]


@SLOW
@pytest.mark.parametrize("seed", range(4))
def test_the_page_and_the_command_agree_after_random_decisions(seed):
    rng = np.random.default_rng(seed)
    clips.write("clip.mp4", [Scene((100, 100), n // 50).pixels for n in range(300)])
    lines = []
    for n in range(300):
        boxes = []
        for track, (name, y) in enumerate((name, y) for name in NAMES for y in (0, 50)):
            if rng.random() < 0.85 * (n % 60 < 45):
                xyxy = (n % 60, y, n % 60 + 40, y + 40)
                boxes.append(box(name, round(rng.uniform(0.5, 1), 5), xyxy))
                boxes[-1]["track"] = 10 * (n // 60) + track
        lines.append(line(n, n / 10, boxes, "clip.mp4", queries=NAMES, resumed=n == 130))
    write(lines[:100] + lines[130:])
    rules = "--bridge", 0.1, "--min-seconds", 0.3, "--line", GATE
    succeeds("report", "r.jsonl", "--out", "out", *rules)
    with browser_page() as (page, asked):
        opened(page, "out/index.html")
        for key in rng.choice(["x", "c", "m", "m", "t", "u", "]", "Control+z"], 25):
            page.locator(".find").nth(int(rng.integers(8))).focus()
            page.keyboard.press(key)
            if key == "m":
                page.select_option("#give", index=int(rng.integers(1, 4)))
        ranking = cells(page, "#ranking")
        assert cells(opened(page, "out/index.html"), "#ranking") == ranking
        events = cells(page, "#event-totals")
        assert layout_faults(page) == []
        page.screenshot(path=SCREENSHOTS / "report.png", full_page=True)
        downloaded(page, lambda: page.click("#save"), "d.json")
        assert [url for url in asked if not url.startswith(("data:", "blob:", "file:"))] == []
    assert len(json.loads(Path("d.json").read_text())["finds"]) > 1
    succeeds("report", "r.jsonl", "--out", "again", "--decisions", "d.json")
    assert sorted([row[0], row[2], row[4], row[5]] for row in ranking) == sorted(
        [row["query"].lstrip("'"), row["seconds"][:-1], row["appearances"], row["boxes"]]
        for row in csv_rows("again/totals.csv")
    )
    assert sorted(row[1:6] for row in events) == sorted(
        [row["query"].lstrip("'"), *(row[key] for key in ("place", "things", "forward", "back"))]
        for row in csv_rows("again/event_totals.csv")
    )


@SLOW
@BOTH_WIDTHS
def test_a_verdict_given_twice_stays_and_a_moved_card_can_be_confirmed(shelf, width):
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
        answer(page, "Reset")
        expect(page.locator("#tally")).to_have_text("9 counted")
        assert (page.inner_text("#tally"), page.is_visible("#differs")) == ("9 counted", False)


@SLOW
@BOTH_WIDTHS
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


@SLOW
@BOTH_WIDTHS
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
        assert "0:06.0\u2013" in page.inner_text("#caption")
    succeeds("report", "r.jsonl", "--out", "c", "--decisions", "d.json")
    assert "clip,a,2.000" in (work / "c/totals.csv").read_text()
