"""Teaching keeps a crop only if it mends a decision and does no harm, and says what is left."""

import json
from pathlib import Path

import pytest
from PIL import Image, ImageFilter

from jnn_deploy import Detector, Query
from tests.support.commands import succeeds
from tests.support.marks import Scene, mark

PLACES = [(60, 60), (160, 60), (260, 60)]


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch, finder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(finder.engine, "close", lambda: None)
    for module in ("detector", "report.run"):
        monkeypatch.setattr(
            f"jnn_deploy.{module}.Detector", lambda *_, **__: Detector(finder.engine)
        )
    Path("queries").mkdir()


def photo(path, *names):
    scene = Scene((320, 120))
    for name, place in zip(names, PLACES, strict=False):
        scene.put(name, place, 70)
    scene.picture.save(path)


def queries(**marks):
    for name, drawn in marks.items():
        mark(drawn).save(f"queries/{name}.png")


def search(folder, *arguments):
    """Each photo's detections, from left to right."""
    lines = succeeds("detect", "--query", folder, *arguments, "--jsonl", "-").stdout
    Path(f"{folder}.jsonl").write_text(lines)
    return [
        [{"source": line["source"], "frame": 0, **each} for each in in_order(line["detections"])]
        for line in map(json.loads, lines.splitlines())
    ]


def in_order(detections):
    return sorted(detections, key=lambda each: each["xyxy"])


def names(photos):
    return [[each["query"] for each in found] for found in photos]


def teach(*verdicts, **decisions):
    Path("d.json").write_text(json.dumps({"finds": verdicts, **decisions}))
    flags = "--out out --decisions d.json --teach queries --into taught --force"
    return succeeds("report", "queries.jsonl", *flags.split()).stderr


def test_confirming_what_is_found_already_changes_nothing():
    queries(a="38", b="88")
    photo("1.png", "38", "88", "38")
    (found,) = search("queries", "1.png")
    told = teach(found[0] | {"verdict": "right"}, found[2] | {"verdict": "right"})
    assert "a: added 0 examples and 0 unlike" in told
    assert search("taught", "1.png") == [found]


def test_a_wrong_one_goes_and_an_added_one_is_found_from_then_on():
    queries(a="38")
    photo("1.png", "38", "88", "word")
    (found,) = search("queries", "1.png", "--min-size", 40)
    assert names([found]) == [["a", "a"]]
    added = {"source": "1.png", "frame": 0, "query": "a", "xyxy": [225, 48, 295, 72]}
    assert "Warning" not in teach(found[1] | {"verdict": "wrong"}, added=[added])
    photo("2.png", "88", "word", "38")
    (found,) = search("taught", "2.png")
    assert [round(each["xyxy"][2], -2) for each in found] == [200, 300]


def test_a_crop_that_would_take_another_querys_objects_is_left_out_and_told_of():
    queries(a="7", b="52")  # both have masks
    photo("1.png", "52")
    photo("2.png", "52", "7", "52")
    before = search("queries", "1.png", "2.png")
    told = teach(before[0][0] | {"verdict": "moved", "to": "a"})
    assert "it misses 1 that should count, in 1.png" in told
    assert names(search("taught", "1.png", "2.png")) == [["b"], ["b", "a", "b"]]


def test_a_confirmed_one_outlasts_a_raised_threshold():
    queries(a="word")
    photo("1.png", "word")
    Image.open("1.png").filter(ImageFilter.GaussianBlur(2)).convert("L").save("1.png")
    ((weak,),) = search("queries", "1.png", "--conf", 0.1, "--max-det", 1)
    raised = round((weak["confidence"] + 1) / 2, 2)
    assert "Warning" not in teach(weak | {"verdict": "right"}, thresholds={"a": raised})
    assert Query.load("taught/a.jnnq").conf == raised
    assert names(search("taught", "1.png")) == [["a"]]
