"""Totals against values worked out by hand, or a tick at a time."""

import csv
import json
import logging
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from jnn_deploy import JnnError
from jnn_deploy.datasets import read_annotated
from jnn_deploy.report import run
from jnn_deploy.report.decisions import Decisions, read_decisions
from jnn_deploy.report.results import read_results
from jnn_deploy.report.review import Review
from jnn_deploy.report.tables import totals
from tests.support import clips, spots
from tests.support.commands import ROOT, refuses, succeeds
from tests.support.results import box, line, write

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def table(name):
    with open(f"out/{name}.csv", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def report(*arguments):
    succeeds("report", "r.jsonl", "--out", "out", "--force", *arguments)
    return {
        r["query"]: (float(r["seconds"]), int(r["appearances"]), int(r["boxes"]))
        for r in table("totals")
    }


def test_gaps_blips_a_varying_rate_and_an_outage():
    shown = {0: 0.9, 1: 0.9, 1.5: 0.6, 2.2: 0.9, 3: 0, 5: 0.9, 5.1: 0, 6: 0.9, 9: 0.9, 9.5: 0.9}
    times = sorted([*shown, 2])
    write(
        [
            line(n, t, [box("a", shown[t])] if shown.get(t) else [], duration=0.5, resumed=t == 9)
            for n, t in enumerate(times)
        ]
    )
    assert report() == {"a": (2 + 0.8 + 0.1 + 0.5 + 1, 5, 8), "b": (0, 0, 0)}
    assert report("--min-seconds", 0.5)["a"] == (4.3, 4, 7)
    assert report("--bridge", 0.2)["a"] == (4.6, 4, 8)
    assert report("--bridge", 9)["a"] == (7.5, 2, 8)
    assert report("--conf", "a=0.7")["a"] == (3.9, 5, 7)
    assert table("totals")[0]["observed_seconds"] == "7.500"
    assert "below the threshold of 0.5" in refuses("report", "r.jsonl", "--out", "x", "--conf", 0.4)


def test_overlapping_boxes_cover_their_union():
    boxes = [box("a", 0.9, (0, 0, 50, 50)), box("a", 0.9, (25, 25, 75, 75)), box("b", 0.9)]
    write([line(0, 0, boxes, duration=1), line(1, 1, boxes[:1], duration=1)])
    report()
    a, b = table("totals")
    assert (a["covered_percent"], a["share_percent"], b["share_percent"]) == (
        "34.375",
        "66.667",
        "33.333",
    )


@seeded
@given(
    st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=2, max_size=30),
    st.integers(0, 5),
    st.integers(0, 6),
)
def test_seconds_equal_a_count_of_ticks(tmp_path_factory, frames, bridge, least):
    starts = np.cumsum([0, *(length for length, _ in frames)]) / 10
    lines = [
        line(n, starts[n], [box("a", 0.9)] if on else [], duration=length / 10)
        for n, (length, on) in enumerate(frames)
    ]
    results = read_results([write(lines, tmp_path_factory.mktemp("r") / "r.jsonl")])
    ticks = "".join(("#" if on else "-") * length for length, on in frames)
    ticks = re.sub(f"(?<=#)-{{0,{bridge}}}(?=#)", lambda gap: "#" * len(gap[0]), ticks)
    wanted = [len(run) / 10 for run in re.findall("#+", ticks) if len(run) >= least]
    found = totals(Review.of(results, Decisions(), {}, bridge / 10, least / 10))[0].appearances
    assert [each.seconds for each in found] == pytest.approx(wanted)


def test_the_lines_of_each_format():
    for path in (ROOT / "tests" / "formats").glob("[0-9]/results.jsonl"):
        succeeds("report", path, "--out", "out", "--force")
        rows = {(r["source"], r["query"]): (r["seconds"], r["boxes"]) for r in table("totals")}
        assert (rows["clip.mp4", "red"], rows["photo.png", "red"]) == (
            ("0.400", "4"),
            ("0.000", "1"),
        )


def test_a_restarted_camera_goes_on_and_a_repeated_file_is_refused():
    def camera(minute):
        return [
            line(n, n, [box("a", 0.9)], duration=1, utc=f"2030-01-01T00:0{minute}:0{n}.000+00:00")
            for n in range(3)
        ]

    write([*camera(0), *camera(1)])
    assert report("--bridge", 100)["a"] == (6, 2, 6)
    assert table("appearances")[1]["start"] == "60.000"
    write([line(0, 0, [box("a", 0.9)])] * 2)
    assert "twice" in refuses("report", "r.jsonl", "--out", "x")


def test_what_is_missing_is_noted_and_names_stay_text(work):
    names = ["=1+1", "</script><b>"]
    write([line(0, 0, [box(name, 0.9) for name in names], "@gone.png", duration=0, queries=names)])
    with open("r.jsonl", "a") as file:
        file.write('{"source": "cut')
    assert list(report("--crops")) == ["'=1+1", names[1]]
    assert table("counts") == [{"source": "'@gone.png", "'=1+1": "1", names[1]: "1"}]
    page = (work / "out/index.html").read_text()
    assert names[1] not in page
    assert "is cut short" in page
    assert "were not found" in page
    write([line(0, 0, [])])
    assert report() == {"a": (0, 0, 0), "b": (0, 0, 0)}
    assert "--force" in refuses("report", "r.jsonl", "--out", "out")


def test_warnings_are_returned_as_data_and_logged_only_by_the_report(work, caplog):
    write([line(0, 0, [box("a", 0.9)], "gone.png", duration=0)])
    with open("r.jsonl", "a") as file:
        file.write('{"source": "cut')
    cut_short = "The last line of r.jsonl is cut short, and was left out"
    assert read_results([Path("r.jsonl")]).warnings == [cut_short]
    assert caplog.messages == []

    def log_something_else(done, total):
        logging.getLogger("jnn_deploy").warning("Another thread's trouble")

    run.report(run.Reporting([Path("r.jsonl")], Path("out")), log_something_else)
    assert caplog.messages.count(cut_short) == 1
    page = (work / "out/index.html").read_text()
    assert cut_short in page
    assert "Another thread's trouble" not in page


def test_decisions_correct_the_totals_and_feed_other_tools(work):
    (work / "media").mkdir()
    frames = [spots.frame((100, 100), red=(0, 0), green=(2, 0), blue=(2, 2))] * 4
    clips.write("media/clip.mp4", frames)
    red = (0, 0, 25, 25)
    green = (50, 0, 75, 25)
    blue = (50, 50, 75, 75)
    boxes = [box("a", 0.6, red), box("a", 0.9, green), box("a", 0.8, blue)]
    write([line(n, n / 10, boxes, "elsewhere/clip.mp4") for n in range(4)])
    finds = [(red, "right", None), (green, "wrong", None), (blue, "moved", "b")]
    finds = [
        {
            "source": "elsewhere/clip.mp4",
            "frame": 2,
            "query": "a",
            "xyxy": x,
            "verdict": v,
            "to": to,
        }
        for x, v, to in finds
    ]
    (work / "d.json").write_text(json.dumps({"thresholds": {"a": 0.7}, "finds": finds}))
    flags = "--decisions d.json --media media --crops --coco"
    assert report(*flags.split()) == {"a": (0.4, 1, 4), "b": (0.4, 1, 4)}

    def colours(pictures):
        return [int(np.argmax(np.mean(picture, (0, 1)))) for picture in pictures]

    assert colours(map(Image.open, sorted(work.glob("out/crops/*/*.png")))) == [0, 2]
    (photo,) = read_annotated([work / "out/coco/instances.json"]).photos
    assert [thing[:2] for thing in photo.annotations] == [("a", red), ("b", blue)]


@seeded
@given(st.data())
def test_damaged_files_are_read_or_refused(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("fuzz")
    lines = write(
        [line(n, n, [box("a", 0.9)], utc="2030-01-01T00:00:00+00:00") for n in range(3)],
        folder / "r",
    )
    verdict = {
        "source": "clip",
        "frame": 1,
        "query": "a",
        "xyxy": [0, 0, 10, 10],
        "verdict": "wrong",
    }
    decisions = folder / "d"
    decisions.write_text(json.dumps({"bridge": 1, "thresholds": {"a": 0.6}, "finds": [verdict]}))
    path = data.draw(st.sampled_from([lines, decisions]))
    content = bytearray(path.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    content[at : at + data.draw(st.integers(0, 9))] = data.draw(
        st.sampled_from([b"", b"-", b"9e99", b"null", b"\xff", b"[", b"0"])
    )
    path.write_bytes(content)
    try:
        rows = totals(Review.of(read_results([lines]), read_decisions(decisions), {}, None, None))
    except JnnError as error:
        rows = []
        assert error.fix  # noqa: PT017
    assert all(0 <= row.whole.seconds < np.inf for row in rows)
