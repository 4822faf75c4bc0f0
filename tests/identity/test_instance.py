"""`match="instance"`, with proposals and a judge whose answers are known."""

import itertools
import json
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jnn_deploy import Detector, JnnError, Query
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.video import Source
from tests.support import cases, hues, plain
from tests.support.commands import refuses, succeeds
from tests.support.marks import Scene, iou, mark

pytest.importorskip("transformers")
LEFT = [20, 20, 100, 100]
RIGHT = [200, 20, 280, 100]


def speckled(red, size=(80, 80), seed=0):
    """In RGB. The specks let it be followed, and leave its mean colour as it is."""
    specks = np.random.default_rng(seed).integers(-1, 2, (size[1] // 4, size[0] // 8, 1)) * 30
    specks = np.hstack([specks, -specks]).repeat(4, 0).repeat(4, 1)
    return (np.array([red, 100, 100]) + specks).astype(np.uint8)


def query(red, name="rex", **options):
    return Query.of(speckled(red, seed=9), name, color="rgb", match="instance", **options)


def frame(*things):
    """In BGR. Each thing is a box and its level of red."""
    pixels = np.full((200, 320, 3), 100, np.uint8)
    for (left, top, right, bottom), red in things:
        pixels[top:bottom, left:right] = speckled(red, (right - left, bottom - top))
    return pixels[..., ::-1].copy()


def score(distance):
    return pytest.approx(1 / (1 + np.exp(-hues.logit(distance))), abs=0.02)


@pytest.fixture
def judge():
    return hues.Hues()


@pytest.fixture
def proposing(case, judge):
    def detector(boxes, logits):
        kinds = hues.proposing(case("kinds"), boxes, logits)
        return Detector(cases.finder_engine(), kinds=kinds, identity=CpuEngine(judge))

    return detector


@pytest.mark.parametrize("color", ["bgr", "rgb"])
def test_the_score_is_the_judges_whatever_the_proposal_scored(proposing, color):
    pixels = frame((LEFT, 140), (RIGHT, 180))
    with proposing([LEFT, RIGHT], [5, -1]) as detector:
        found = detector.detect(
            pixels if color == "bgr" else pixels[..., ::-1], query(200), color=color
        )
    assert found.xyxy.tolist() == [RIGHT]
    assert found.confidence[0] == score(20)


def test_a_crop_is_embedded_once_and_goes_to_the_query_that_it_is_most_like(proposing, judge):
    queries = [query(200, "rex"), query(170, "fido")]
    pixels = frame((LEFT, 175), (RIGHT, 200))
    with proposing([LEFT, RIGHT], [3, 3]) as detector:
        found = detector.detect(pixels, queries)
        assert judge.crops == 2
        assert (found.names, found.xyxy.tolist()) == (["rex", "fido"], [RIGHT, LEFT])
        cases.assert_same(detector.detect(pixels, queries, exclusive=True), found)
        assert len(detector.detect(pixels, queries, exclusive=False)) == 4


def test_a_near_miss_takes_no_object_from_a_query_with_a_lower_threshold(proposing):
    queries = [query(200, "rex", conf=0.999), query(180, "fido")]
    with proposing([LEFT], [3]) as detector:
        assert detector.detect(frame((LEFT, 200)), queries).names == ["fido"]


def test_the_whole_wins_over_a_part_that_scores_more(proposing):
    head = [20, 20, 60, 60]
    with proposing([LEFT, head], [2, -1.5]) as detector:
        found = detector.detect(frame((LEFT, 180), (head, 200)), query(200))
        assert found.xyxy.tolist() == [LEFT]
        another = detector.detect(frame((LEFT, 140), (head, 170)), query(200))
        assert len(another) == 0  # the part alone would pass


def test_an_object_in_front_of_another_of_its_kind_is_no_part_of_it(proposing):
    behind = [40, 10, 216, 190]
    with proposing([behind, LEFT], [6, 1]) as detector:
        found = detector.detect(frame((behind, 130), (LEFT, 190)), query(200))
    assert found.xyxy.tolist() == [LEFT]


def test_further_examples_and_negative_ones(proposing):
    pixels = frame((LEFT, 175), (RIGHT, 120))
    with proposing([LEFT, RIGHT], [3, 3]) as detector:
        two_sides = query(200).joined(query(120))
        found = detector.detect(pixels, two_sides)
        assert (found.xyxy.tolist(), found.example_id.tolist()) == ([RIGHT, LEFT], [1, 0])
        taught = Query.of(two_sides, unlike=speckled(170), color="rgb")
        found = detector.detect(pixels, taught, conf=0.01)
        assert found.xyxy.tolist() == [RIGHT]
        assert found.confidence[0] == score(0)


def test_every_likely_proposal_is_judged_and_few_doubtful_ones(proposing, judge):
    cells = [[x, y, x + 24, y + 24] for y in range(0, 160, 40) for x in range(0, 320, 32)]
    pixels = frame(*((cell, 200) for cell in cells))
    with proposing(cells, np.linspace(3, 1, len(cells))) as detector:
        assert len(detector.detect(pixels, query(200), min_size=24, conf=0.3)) == len(cells)
    judge.crops = 0
    with proposing(cells, np.linspace(-1, -2, len(cells))) as detector:
        assert sorted(detector.detect(pixels, query(200), conf=0.3).xyxy.tolist()) == cells[:8]
    assert judge.crops == 8


@pytest.mark.parametrize("seed", range(5))
def test_no_box_of_a_query_lies_inside_another(proposing, seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 100, (30, 2))
    boxes = np.hstack([corners, corners + rng.integers(10, 100, (30, 2))])
    with proposing(boxes, rng.uniform(0.1, 4, 30)) as detector:
        found = detector.detect(frame(([0, 0, 200, 200], 200)), query(200)).xyxy
    assert len(found) > 1
    for number, first in enumerate(found):
        for second in found[:number]:
            areas = [np.prod(box[2:] - box[:2]) for box in (first, second)]
            ratio = plain.iou(first, second)
            assert ratio * sum(areas) / (1 + ratio) < 0.5 * min(areas) + 1e-3


@pytest.mark.parametrize("options", [{}, {"refine": True}, {"roi": (60, 60, 300, 190)}], ids=str)
def test_the_finder_proposes_too_and_takes_nothing_from_other_queries(proposing, options):
    scene = Scene((320, 200))
    corners = scene.put("word", (160, 120), 120)
    mine = Query.of(mark("word"), "mine", match="instance")
    others = [Query.of(mark("word"), "any"), Query.of(mine, "doubted", conf=0.9999)]
    with proposing([[0, 0, 30, 30]], [-3]) as detector:
        found = detector.detect(scene.pixels, [mine, *others], **options)
        best = detector.detect(scene.pixels, [mine, *others], max_det=1, **options)
    assert sorted(found.names) == ["any", "mine"]
    assert min(iou(box, corners) for box in found.xyxy) > 0.85
    assert best.names == found.names[:1]


def clip(levels):
    """Something else moves in it, since a scene that does not change is not searched again."""
    frames = [frame((LEFT, red)) for red in levels]
    for number, pixels in enumerate(frames):
        pixels[150:180, 4 * number : 4 * number + 30] = 250
    return frames


def test_a_track_is_judged_now_and_then_and_outlasts_one_bad_view(proposing, judge):
    frames = clip([200] * 10 + [150] * 10 + [200] * 10 + [100] * 20)  # searched at every tenth
    with proposing([LEFT], [3]) as detector:
        stream = detector.stream(Source(iter(frames), fps=10), query(200), track=True)
        found = [result.detections for result in stream]
    assert [each.tracker_id.tolist() for each in found[:30]] == [[1]] * 30
    assert found[12].confidence[0] == score((0 + 50) / 2)
    assert not any(map(len, found[31:]))
    assert judge.crops <= 6


def test_a_cameras_track_outlasts_a_bad_view_and_then_ends(proposing):
    level = [200]

    def camera():
        for number in itertools.count():
            time.sleep(0.01)
            pixels = frame((LEFT, level[0]))
            pixels[150:180, 4 * (number % 70) :][:, :30] = 250
            yield pixels

    scores = []
    with (
        proposing([LEFT], [3]) as detector,
        detector.stream(Source(camera(), live=True), query(200), search_every=0.1) as stream,
    ):
        for result in itertools.islice(stream, 2000):
            scores += result.detections.confidence.tolist()
            if scores:
                level[0] = 150
            if scores and not len(result.detections):
                break
    assert scores[0] == score(0)
    assert score((0 + 50) / 2) in scores
    assert len(result.detections) == 0


@pytest.fixture
def by_default(monkeypatch, proposing):
    """Every command's detector is that of `proposing`."""

    def detector(*model, **choices):
        return proposing([LEFT, RIGHT], [3, 3])

    monkeypatch.setattr("jnn_deploy.detector.Detector", detector)
    monkeypatch.setattr("jnn_deploy.report.run.Detector", detector)


def test_a_wrong_one_that_is_marked_in_a_report_is_not_found_again(
    by_default, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(frame((LEFT, 200), (RIGHT, 170))[..., ::-1]).save("photo.png")
    Image.fromarray(speckled(200, seed=9)).save("rex.png")

    def boxes(*query):
        lines = succeeds("detect", "--query", *query, "photo.png", "--jsonl", "-").stdout
        Path("found.jsonl").write_text(lines)
        return [each["xyxy"] for each in json.loads(lines)["detections"]]

    assert boxes("rex.png", "--match", "instance", "--rotation", 20) == [LEFT, RIGHT]
    wrong = {"source": "photo.png", "frame": 0, "query": "rex", "xyxy": RIGHT, "verdict": "wrong"}
    Path("decisions.json").write_text(json.dumps({"finds": [wrong]}))
    teaching = "--decisions", "decisions.json", "--teach", "rex.png", "--into", "taught"
    succeeds("report", "found.jsonl", "--out", "report", *teaching)
    assert boxes("taught/rex.jnnq") == [LEFT]
    taught = Query.load("taught/rex.jnnq")
    assert (taught.match, taught.rotation) == ("instance", 20)


def test_the_server_takes_a_query_by_instance(proposing):
    from tests.serve.test_server import png, serving

    with serving(proposing([LEFT, RIGHT], [3, 3])) as client:
        example = png(Image.fromarray(speckled(200)))
        assert client.put("/queries/rex?match=instance", content=example).is_success
        reply = client.post("/detect", content=png(frame((LEFT, 120), (RIGHT, 200)))).json()
    assert [each["xyxy"] for each in reply["detections"]] == [RIGHT]


def test_a_users_own_recognizer_judges_and_is_named_in_the_results(case, tmp_path):
    kinds = hues.proposing(case("kinds"), [LEFT], [3])
    recognizer = case("koch") / "rec.json"
    example = Image.fromarray(speckled(200, seed=3))
    photo = frame((LEFT, 200))
    with Detector(cases.finder_engine(), kinds=kinds, identity=recognizer) as detector:
        rex = Query.of(example, "rex", conf=1e-6, match="instance")
        (result,) = detector.stream(photo, rex)
    Image.fromarray(speckled(200)).save(tmp_path / "crop.png")
    (tmp_path / "gallery").mkdir()
    example.save(tmp_path / "gallery" / "rex.png")
    given = "--engine", recognizer, "--gallery", tmp_path / "gallery", tmp_path / "crop.png"
    (wanted,) = json.loads(succeeds("match", *given, "--jsonl", "-").stdout)["matches"]
    assert result.detections.confidence[0] == pytest.approx(wanted["score"], abs=1e-3)
    assert result.to_record()["identity"] == str(recognizer)


def test_mistakes(case):
    with pytest.raises(JnnError, match="needs a picture"):
        Query.of(Query.described("a dog"), match="instance")
    with Detector(cases.finder_engine()) as detector:
        with pytest.raises(JnnError, match="run jnn-export identity"):
            detector.encode(query(200))
        with pytest.raises(JnnError, match="not 'both'"):
            detector.encode(mark("52"), match="both")
    photo = case("koch") / "target.png"
    assert "run jnn-export identity" in refuses("match", "--gallery", case("koch"), photo)
    given = "--query", photo, "--match", "instance", "--identity", case("kinds") / "det.json"
    assert "is a detector, not a recognizer" in refuses("detect", *given, photo)
    assert "is a detector" in refuses(
        "match", "--engine", "shipped", "--gallery", case("koch"), photo
    )
    assert "--match instance" in refuses(
        "detect", "--query", photo, "--identity", "identity", photo
    )
    assert "needs a picture" in refuses("detect", "--text", "a dog", "--match", "instance", photo)
