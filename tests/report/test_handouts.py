"""Clips, YOLO labels and marked PDFs, and the decisions that they follow."""

import json
from pathlib import Path

import av
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from jnn_deploy.report import clips as cutting
from jnn_deploy.report.cards import objects_of
from jnn_deploy.report.footage import Boxes
from tests.support import clips, pdfs, plain
from tests.support.commands import ROOT, refuses, succeeds
from tests.support.results import box, line, write


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(*flags, **decisions):
    Path("d.json").write_text(json.dumps(decisions))
    return succeeds("report", "r.jsonl", "--out", "out", "--force", "--decisions", "d.json", *flags)


def at(source, query, xyxy, frame=0, **rest):
    return {"source": source, "frame": frame, "query": query, "xyxy": xyxy, **rest}


@pytest.mark.parametrize(("video", "most_open"), [("v.mp4", 8), ("v.ts", 1)])
def test_each_appearance_becomes_a_clip_with_its_sound(video, most_open, monkeypatch):
    monkeypatch.setattr(cutting, "_MOST_OPEN", most_open)
    frames = np.zeros((80, 100, 100, 3), np.uint8)
    frames[range(80), :, range(80)] = 255  # a bar at each frame's number
    clips.write(video, frames, rate=2, audio=True)
    shown = {"a": [0, 1, 70, 71, 72], "b": [1, 2, 30, 79]}
    write(
        line(n, n / 2, [box(name, 0.9) for name in shown if n in shown[name]], video, 0.5)
        for n in range(80)
    )
    report("--clips", finds=[at(video, "b", [0, 0, 10, 10], 30, verdict="wrong")])
    got = {
        path.relative_to("out/clips").as_posix(): [
            x[50, :, 1].argmax() for _, x in clips.read(path)
        ]
        for path in Path("out/clips").rglob("*.mp4")
    }
    wanted = {
        "a/v-0000.00s.mp4": range(4),
        "a/v-0035.00s.mp4": range(68, 75),
        "b/v-0000.50s.mp4": range(5),
        "b/v-0039.50s.mp4": range(77, 80),
    }
    assert got == {name: list(numbers) for name, numbers in wanted.items()}
    with av.open("out/clips/a/v-0035.00s.mp4") as file:
        sound = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    assert len(sound) / 48000 == pytest.approx(3.5, abs=0.1)
    assert np.abs(sound[: 3 * 48000]).reshape(-1, 4800).max(1).min() > 0.2  # with no silence


def test_clips_that_cannot_be_cut_are_told_of():
    write(line(n, n / 10, [box("a", 0.9)], "gone.mp4") for n in range(3))
    assert "No clips, because the pictures of gone.mp4" in report("--clips").stderr
    write([line(0, 0, [box("a", 0.9)], "1.png", 0)])
    assert "nothing appears in a video" in report("--clips").stderr


def test_yolo_labels_are_shares_of_the_picture_and_names_stay_text():
    names = ["no", 'a: "b" #\\ é 🙂', "1"]
    for name in ("1.png", "empty.png"):
        Image.new("RGB", (200, 100)).save(name)
    boxes = [box(names[1], 0.9, (20, 10, 60, 70)), box("1", 0.9, (180, 0, 210, 50))]
    write(
        [
            line(0, 0, boxes, "1.png", 0, names, width=200),
            line(0, 0, [], "empty.png", 0, names, width=200),
            line(0, 0, boxes[:1], "x/gone.v2.png", 0, names, width=200),
        ]
    )
    report("--yolo", "--crops", "--coco", added=[at("1.png", "no", [100, 50, 200, 100])])
    settings = yaml.safe_load(Path("out/yolo/data.yaml").read_text())
    assert settings == {"train": "images", "val": "images", "names": dict(enumerate(names))}
    labels = {path.stem: path.read_text().split() for path in Path("out/yolo/labels").iterdir()}
    assert {stem: [float(x) for x in words] for stem, words in labels.items()} == {
        "1_1-0": [1, 0.2, 0.4, 0.2, 0.6, 2, 0.95, 0.25, 0.1, 0.5, 0, 0.75, 0.75, 0.5, 0.5],
        "empty_2-0": [],
        "gone.v2": [1, 0.2, 0.4, 0.2, 0.6],
    }
    assert {path.stem for path in Path("out/yolo/images").iterdir()} == {"1_1-0", "empty_2-0"}
    assert [Image.open(path).size for path in Path("out/crops/no").iterdir()] == [(100, 50)]
    assert len(json.loads(Path("out/coco/instances.json").read_text())["annotations"]) == 4


def test_a_marked_copy_has_what_counts_after_the_review():
    pypdf = pytest.importorskip("pypdf")
    pdfs.write("plan.pdf", ["/MediaBox[0 0 100 100]"] * 3)
    boxes = [box("a", 0.9, (10, 10, 20, 20)), box("a", 0.8, (40, 10, 50, 20))]
    write([line(0, 0, boxes, "plan.pdf", 0), line(2, 0, [], "plan.pdf", 0)])
    wrong = at("plan.pdf", "a", [10, 10, 20, 20], verdict="wrong")
    report("--marked", finds=[wrong], added=[at("plan.pdf", "b", [60, 70, 80, 90], frame=2)])
    marks = [
        [(x["/Contents"], list(x["/Vertices"][:2])) for x in page.annotations or ()]
        for page in pypdf.PdfReader("out/marked/plan.pdf").pages
    ]
    assert marks == [[("a #1 0.80", [40, 90])], [], [("b #1 1.00", [60, 30])]]


@pytest.mark.parametrize(
    ("added", "message"),
    [
        (at("1.png", "a", [90, 90, 120, 120]), "not inside 1.png"),
        (at("1.png", "a", [20, 20, 10, 30]), "give x1, y1, x2, y2"),
        (at("2.png", "a", [0, 0, 9, 9]), "no such picture"),
        (at("1.png", "z", [0, 0, 9, 9]), "'z'"),
    ],
)
def test_an_added_box_must_fit_the_results(added, message):
    write([line(0, 0, [], "1.png", 0)])
    Path("d.json").write_text(json.dumps({"added": [added]}))
    assert message in refuses("report", "r.jsonl", "--out", "out", "--decisions", "d.json")


def test_an_object_with_boxes_of_two_queries_counts_once_for_either():
    spot = [10, 10, 40, 40]
    boxes = [box("a", 0.9, spot), box("b", 0.6, (12, 10, 42, 40)), box("a", 0.9, (60, 60, 90, 90))]
    write([line(0, 0, boxes, "1.png", 0)])

    def counts(*flags, **decisions):
        report(*flags, **decisions)
        return Path("out/counts.csv").read_text().split()[1]

    moved = [at("1.png", "a", spot, verdict="moved", to="b")]
    assert counts(finds=moved) == "1.png,1,1"
    assert counts("--conf", 0.7, finds=moved) == "1.png,1,1"
    assert counts(added=[at("1.png", "b", spot)]) == "1.png,2,1"
    assert counts("--conf", 0.7, added=[at("1.png", "b", spot)]) == "1.png,2,1"


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.tuples(*[st.integers(0, 1)] * 2, st.integers(0, 9), st.integers(4, 9))))
def test_boxes_are_of_one_object_only_if_they_overlap_in_one_frame(rows):
    frame, query, left, width = np.array(sorted(rows), int).reshape(-1, 4).T
    xyxy = np.column_stack([left, 0 * left, left + width, 0 * left + 5]).astype(np.float32)
    objects = objects_of(Boxes(frame, query, np.ones(len(rows)), xyxy, frame))
    for n, first in enumerate(objects):
        rivals = [k for k in range(n) if frame[k] == frame[n] and query[k] != query[n]]
        same = [k for k in rivals if plain.iou(xyxy[k], xyxy[n]) >= 0.5]
        assert first == (objects[same[0]] if same else n)


def test_format_4s_lines_zones_and_added_boxes_open_and_a_flag_replaces_a_line():
    folder = ROOT / "tests" / "formats" / "decisions-4"
    given = "report", folder / "results.jsonl", "--decisions", folder / "decisions.json"
    told = succeeds(*given, "--out", "out").stderr
    assert "gate: 1 forward, 0 back\nbay: 1 entered, 0 exited" in told
    assert Path("out/counts.csv").read_text().split()[1] == "photo.png,0,2"
    told = succeeds(*given, "--out", "other", "--line", "gate=50,0,50,100").stderr
    assert "gate: 0 forward, 1 back\nbay: 1 entered, 0 exited" in told
