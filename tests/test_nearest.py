"""A query that finds nothing says how near its best candidate came."""

import json
import math

import numpy as np
import pytest
from PIL import Image

from jnn_deploy import Detector, Query
from jnn_deploy.engines.gpu import CudaEngine
from tests.support import clips, spots
from tests.support.commands import succeeds
from tests.support.host_gpu import OnDevice
from tests.support.marks import Scene, mark

RED, GREEN, BLUE = (spots.query(name) for name in ("red", "green", "blue"))


def faded(level):
    """A green cell, and a red one that is this far from the query's colour."""
    frame = spots.frame(red=(1, 1), green=(2, 2))
    frame[16:32, 16:32, 2] -= level
    return frame


def score(level):
    return 1 / (1 + math.exp((level - 60) / 10))  # as `Spots` defines it


def test_only_a_query_with_no_box_has_a_nearest_candidate(spotter):
    found = spotter.detect(faded(70), [RED, GREEN, BLUE])
    assert found.names == ["green"]
    assert list(found.nearest) == ["red"]  # blue has nothing near
    assert found.nearest["red"].confidence == pytest.approx(score(70), abs=1e-5)
    assert found.nearest["red"].xyxy == (16, 16, 32, 32)
    assert found[:0].nearest == found.nearest


def test_a_candidate_takes_nothing_from_another_query(spotter):
    frame = faded(20)
    frame[32:48, 32:48, 1] -= 40
    strict = spots.query("red", conf=0.999)
    assert spotter.detect(frame, [strict, GREEN], max_det=1).names == ["green"]
    darker = Query.of(np.full((4, 4, 3), (0, 0, 160), np.uint8), "darker")
    assert spotter.detect(frame, [strict, darker], exclusive=True).names == ["darker"]


def test_a_gpu_gives_it_too_and_results_that_stay_there_hold_no_candidate(host_gpu):
    with Detector(CudaEngine(OnDevice(spots.Spots(), host_gpu()))) as detector:
        found = detector.detect(faded(70), [RED, GREEN])
        assert found.nearest["red"].confidence == pytest.approx(score(70), abs=1e-5)
        assert detector.submit(faded(70), [RED, GREEN]).on_device().shape == (1, 6)


def test_the_server_gives_it(spotter):
    pytest.importorskip("httpx")
    from tests.serve import test_server

    with test_server.serving(spotter) as client:
        client.put("/queries/red", content=test_server.RED)
        reply = client.post("/detect", content=test_server.png(faded(70))).json()
    assert reply["detections"] == []
    assert reply["nearest"]["red"]["xyxy"] == [16, 16, 32, 32]
    assert reply["nearest"]["red"]["confidence"] == pytest.approx(score(70), abs=1e-4)


def test_a_run_names_the_best_candidate_of_all_its_frames_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jnn_deploy.search.model.open_engine", lambda **_: spots.detector().engine)
    for name, level in (("a", 80), ("b", 70), ("c", 75)):
        Image.fromarray(faded(level)[..., ::-1]).save(f"{name}.png")
    flags = []
    for query in (RED, GREEN, BLUE):
        query.save(f"{query.name}.jnnq")
        flags += ["--query", f"{query.name}.jnnq"]
    done = succeeds("detect", *flags, "a.png", "b.png", "c.png", "--jsonl", "-")
    red, blue = (line for line in done.stderr.splitlines() if "Nothing" in line)
    assert f"red: its best candidate scored {score(70):.3f}, in b.png at 16 16 32 32" in red
    assert "blue: no candidate scored over 0.05" in blue
    assert all("nearest" not in json.loads(line) for line in done.stdout.splitlines())


def test_the_finder_gives_it_for_pictures_and_between_followed_frames(finder, tmp_path):
    scene = Scene((160, 128))
    scene.put("52", (80, 64), 60)
    query = Query.of(mark("52"), "disc")
    (confidence,) = finder.detect(scene.pixels, query).confidence
    missed = finder.detect(scene.pixels, query, conf=1)
    assert len(missed) == 0
    assert missed.nearest["disc"].confidence == pytest.approx(confidence)
    np.testing.assert_allclose(missed.nearest["disc"].xyxy, (50, 34, 110, 94), atol=4)
    clips.write(tmp_path / "a.mp4", [scene.pixels] * 2)
    first, _ = finder.stream(tmp_path / "a.mp4", query, conf=1)
    assert first.detections.nearest["disc"].confidence > 0.5


def test_cropping_is_advised_for_a_whole_photo_and_for_no_crop_or_catalogue_picture(spotter):
    photo = Scene((640, 480)).picture
    (warning,) = spotter.encode(photo).warnings
    assert "crop" in warning
    catalogue = Image.new("RGB", photo.size, "white")
    catalogue.paste(photo.crop((0, 0, 500, 400)), (70, 40))
    assert spotter.encode(catalogue).warnings == ()
    assert spotter.encode(photo.crop((0, 0, 500, 400))).warnings == ()
    assert spotter.encode(photo, box=(0, 0, 400, 300)).warnings == ()
