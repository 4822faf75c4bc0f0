"""Time, pictures and files that must be the right ones."""

import json
from pathlib import Path

import pytest
from PIL import Image

from jnn_deploy import Query
from tests.support.commands import succeeds
from tests.support.marks import Scene, mark
from tests.support.results import box, line, write

FAR = (80, 80, 90, 90)


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def seconds(*flags):
    succeeds("report", "r.jsonl", "--out", "out", "--force", *flags)
    return float(Path("out/totals.csv").read_text().splitlines()[1].split(",")[2])


def test_the_time_between_excerpts_and_a_cameras_silence_are_not_screen_time():
    write(line(n, n / 10, [box("a", 0.9)]) for n in [*range(20), *range(100, 120)])
    assert seconds() == 4
    write(line(n, n / 10, [box("a", 0.9)]) for n in range(0, 200, 50))
    assert seconds() == 20
    times = [n / 10 + 3 * (n >= 10) for n in range(20)]
    utc = "2026-01-01T00:00:00.000+00:00"
    write(line(n, time, [box("a", 0.9)], utc=utc) for n, time in enumerate(times))
    assert seconds() == 2


@pytest.mark.parametrize(("version", "left"), [(3, 1), (2, 0)])
def test_a_stray_box_is_a_card_of_its_own_unless_an_older_page_showed_it_as_one(version, left):
    boxes = {**{n: [box("a", 0.9)] for n in range(10)}, 25: [box("a", 0.6, FAR)]}
    write(line(n, n / 10, boxes.get(n, [])) for n in range(30))
    wrong = {"source": "clip", "frame": 25, "query": "a", "xyxy": FAR, "verdict": "wrong"}
    Path("d.json").write_text(json.dumps({"format": version, "bridge": 2, "finds": [wrong]}))
    assert seconds("--decisions", "d.json") == left


def test_a_picture_never_comes_from_another_file_of_its_name():
    Path("media/b").mkdir(parents=True)
    Image.new("RGB", (100, 100), "red").save("media/1.png")
    Image.new("RGB", (100, 100), "blue").save("media/b/1.png")
    write(line(0, 0, [box("a", 0.9)], f"{folder}/1.png", 0) for folder in "ab")
    result = succeeds("report", "r.jsonl", "--out", "out", "--media", "media", "--crops")
    colours = [Image.open(path).getpixel((1, 1)) for path in Path("out/crops").rglob("*.png")]
    assert (colours, "a/1.png" in result.stderr) == ([(0, 0, 255)], True)


def test_force_removes_what_the_earlier_report_wrote_and_nothing_else():
    Scene((100, 100)).picture.save("1.png")
    write([line(0, 0, [box("a", 0.9)], "1.png", 0)])
    succeeds("report", "r.jsonl", "--out", "out", "--crops", "--coco")
    Path("out/crops/notes.txt").write_text("mine")
    write(line(n, n / 10, [box("a", 0.9)]) for n in range(5))
    seconds()
    left = {path.as_posix() for path in Path("out").rglob("[!.]*")}
    names = "appearances.csv crops crops/notes.txt index.html totals.csv".split()
    assert left == {f"out/{name}" for name in names}


def test_teaching_into_the_same_folder_keeps_a_moved_find_with_its_new_query(finder):
    Path("queries").mkdir()
    mark("52").save("queries/a.png")
    mark("word").save("queries/b.png")
    scene = Scene((100, 100))
    scene.put("38", (50, 50), 60)
    scene.picture.save("1.png")
    place = (20, 20, 80, 80)
    write([line(0, 0, [box("a", 0.9, place)], "1.png", 0)])
    moved = {
        "source": "1.png",
        "frame": 0,
        "query": "a",
        "xyxy": place,
        "verdict": "moved",
        "to": "b",
    }
    Path("d.json").write_text(json.dumps({"finds": [moved]}))
    flags = "r.jsonl --out out --decisions d.json --teach queries --into queries --force".split()
    assert "b: added 1 examples" in succeeds("report", *flags).stderr
    assert "b: added 0 examples" in succeeds("report", *flags).stderr
    taught = [Query.load(f"queries/{name}.jnnq") for name in "ab"]
    assert finder.detect("1.png", taught).names == ["b"]
