"""Keeping up: a live source that falls behind says so, and photos are searched side by side."""

import shutil
import threading
import time

import pytest

from jnn_deploy import Detector, Query
from jnn_deploy.bundle import open_bundle
from jnn_deploy.engines.lanes import as_lane
from jnn_deploy.sources.timed import TimedFrame
from jnn_deploy.streaming import pace
from jnn_deploy.video import Source
from tests.support import spots
from tests.support.marks import Scene, mark


@pytest.mark.parametrize(
    ("fps", "examined_every", "kept_every", "is_behind"),
    [(30, 5, 1, False), (2, 1, 1, False), (30, 20, 1, True), (30, 1, 2, True)],
    ids=["on time", "a slow camera", "searches are late", "frames are dropped"],
)
def test_a_source_is_behind_while_it_is_not_kept_up_with(
    fps, examined_every, kept_every, is_behind
):
    source = pace.Pace()

    def play(start, end, examined_every, kept_every):
        for n in range(start * fps, end * fps, kept_every):
            timed = TimedFrame("cam", n, n / fps, None, live=True, dropped=kept_every - 1)
            source.count(timed, examined=n % examined_every == 0, interval=1 / 6)
        return source.is_behind

    assert not play(0, 5, examined_every, kept_every)  # it may only be starting
    assert play(5, 13, examined_every, kept_every) == is_behind
    source.count(TimedFrame("cam", 0, 13, None, live=True, resumed=True), examined=True, interval=0)
    assert not source.is_behind  # an outage starts it afresh
    assert play(13, 18, examined_every, kept_every) == is_behind
    assert not play(18, 27, examined_every=1, kept_every=1)


def test_a_camera_that_outruns_the_engine_is_warned_of(monkeypatch, caplog):
    def camera():
        while True:
            time.sleep(0.002)
            yield spots.frame()

    monkeypatch.setattr(pace, "_PERIOD", 0.1)
    with spots.detector(0.03).stream(
        Source(camera(), "door", live=True), spots.query("red")
    ) as stream:
        warned = next(result for result in stream if result.warnings or result.time > 20)
        assert stream.counters.behind == ("door",)
    assert "cannot keep up with door" in warned.warnings[0]
    assert warned.to_record()["warnings"] == list(warned.warnings)
    assert caplog.text.count("cannot keep up") == 1


def test_photos_on_lanes_come_in_order_and_as_they_do_alone(tmp_path):
    for number in range(7):
        scene = Scene((200 + 40 * number, 160), number)
        scene.put("52", (60 + 10 * number, 80), 50)
        scene.picture.save(tmp_path / f"{number}.png")
    threads = set()
    with Detector(backend="onnxruntime", precision="int8", device="cpu", threads=2) as detector:
        query = detector.encode(Query.of(mark("52")))
        detector.engine.watch = lambda *_: threads.add(threading.current_thread().name)
        results = list(detector.stream(tmp_path, query))
        assert any(name.startswith("jnn-lane") for name in threads)
        for number, result in enumerate(results):
            alone = detector.detect(tmp_path / f"{number}.png", query)
            assert result.detections.center[0] == pytest.approx([60 + 10 * number, 80], abs=3)
            assert result.detections.xyxy == pytest.approx(alone.xyxy, abs=0.01)
    assert len(results) == 7
    assert not [each for each in threading.enumerate() if each.name.startswith("jnn-lane")]


def test_a_bundle_that_is_removed_while_it_is_open_still_runs_on_any_lane(tmp_path):
    copy = shutil.copytree(open_bundle().path.parent, tmp_path / "bundle")
    scene = Scene((200, 160))
    scene.put("52", (60, 80), 50)
    with Detector(copy / "det.json", "onnxruntime", "int8", "cpu", threads=2) as detector:
        shutil.rmtree(copy)
        query = Query.of(mark("52"))
        assert len(detector.detect(scene.pixels, query)) == 1
        with as_lane():
            assert len(detector.detect(scene.pixels, query)) == 1
