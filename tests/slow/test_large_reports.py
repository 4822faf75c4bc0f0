"""Reports of many results."""

import pytest

from tests.slow.scenarios import processes
from tests.support.browser import browser_page
from tests.support.commands import succeeds
from tests.support.figures import record
from tests.support.marks import Scene
from tests.support.results import box, line, write

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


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
