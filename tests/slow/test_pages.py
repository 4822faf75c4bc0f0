"""The two pages in headless Chromium. Screenshots go to out/screenshots."""

import csv
import json
import time

import numpy as np
import pytest

from jnn_deploy import Query
from tests.support import clips
from tests.support.commands import ROOT, python, succeeds
from tests.support.figures import record
from tests.support.marks import Scene
from tests.support.results import box, line, write
from tests.support.running import browser_page, server

pytestmark = pytest.mark.slow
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
    rng, lines = np.random.default_rng(0), []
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
        began = time.perf_counter()
        page.locator(".find [data-act=wrong]").first.click()
        assert page.inner_text("#tally") == "4999 counted"
        print(f"a decision among 5,000 crops: {time.perf_counter() - began:.2f} s")


def test_ten_hours_of_results(work):
    names = [f"sponsor {n}" for n in range(12)]

    def boxes(n):
        shown = [q for q in range(12) if (n // 100 + 5 * q) % 7 == 0]
        return [box(names[q], 0.6 + n % 37 / 100, (q, 2, q + 30, 40)) for q in shown]

    write(line(n, n / 25, boxes(n), duration=0.04, queries=names) for n in range(900_000))
    code = """
import time
began = time.perf_counter()
from jnn_deploy.cli.report import main
main(["r.jsonl", "--out", "out"], standalone_mode=False)
print(time.perf_counter() - began, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    seconds, kilobytes = map(float, python(code).split()[-2:])
    record("a report of 900,000 lines", seconds=seconds, mb=kilobytes / 1000)
    assert "sponsor 0,5144.000,1286,128600" in (work / "out/totals.csv").read_text()
    assert kilobytes < 500_000


def test_the_servers_page(work):
    scene = Scene((960, 540))
    for n in range(5):
        scene.put("word", (130 + 170 * n, 120 + 70 * n), 140 - 15 * n)
    scene.picture.save("scene.png")
    clips.write("clip.mp4", [scene.pixels] * 5)
    with server() as (_, address), browser_page() as (page, asked):
        page.goto(address)
        page.set_input_files("#open", "scene.png")
        page.wait_for_selector("text=Now drag a box")
        at = page.locator("#view").bounding_box()
        zoom = at["width"] / 960
        page.mouse.move(at["x"] + 60 * zoom, at["y"] + 96 * zoom)
        page.mouse.down()
        page.mouse.move(at["x"] + 200 * zoom, at["y"] + 144 * zoom)
        page.mouse.up()
        page.fill("#name", "<b>plate")
        page.click("#add")
        page.wait_for_selector("text=5 found")
        page.screenshot(path=SHOTS / "server.png")
        page.locator("#threshold").fill("0.6")
        with page.expect_download() as download:
            page.click("text=Save")
        download.value.save_as("q.jnnq")
        page.evaluate("document.getElementById('status').textContent = ''")
        page.set_input_files("#open", "clip.mp4")
        page.wait_for_selector("text=Searched in")
        page.screenshot(path=SHOTS / "server-video.png")
        assert page.inner_text("#queries").split()[:2] == ["<b>plate", "5"]
        assert all(url.startswith((address, "blob:", "data:")) for url in asked)
    assert (Query.load("q.jnnq").name, Query.load("q.jnnq").conf) == ("<b>plate", 0.6)
