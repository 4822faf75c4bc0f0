"""When and where searches run, and how they are batched."""

from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest

from jnn_deploy import Query
from jnn_deploy.geometry.rows import no_rows
from jnn_deploy.search.batching import Batcher
from jnn_deploy.search.bound import BoundSearch
from jnn_deploy.search.nearest import Found
from jnn_deploy.sources.timed import TimedFrame
from jnn_deploy.streaming.camera_turns import CameraTurns
from jnn_deploy.tracking.changes import changed_areas
from jnn_deploy.tracking.follower import Follower
from jnn_deploy.tracking.motion import thumbnails
from jnn_deploy.video import Source
from tests.support.marks import Scene, mark


def test_lanes_take_turns_in_batches_of_a_power_of_two():
    batcher = Batcher()
    batcher.add_lane().extend(["a1", "a2", "a3", "a4", "a5"])
    batcher.add_lane().extend(["b1", "end"])
    counts = {"counts": lambda item: item != "end"}
    assert batcher.take(8, **counts) == ["a1", "b1", "a2", "end", "a3"]
    assert batcher.take(8, fits=lambda item: item == "a5") == ["a5"]
    assert (batcher.take(8), bool(batcher)) == (["a4"], False)


def test_changed_areas_hold_what_changed_and_little_else():
    before = Scene((1280, 720)).pixels.copy()
    after = before.copy()
    after[100:140, 200:260] = 255 - after[100:140, 200:260]
    after[600:620, 1000:1030] = 255 - after[600:620, 1000:1030]
    whole = 0, 0, 1280, 720
    areas = changed_areas(thumbnails(before), thumbnails(after), whole)
    np.testing.assert_allclose(areas, [(136, 36, 324, 204), (936, 536, 1094, 684)], atol=6)
    assert changed_areas(thumbnails(before), thumbnails(before), whole) == []
    assert changed_areas(thumbnails(before), thumbnails(255 - before), whole) is None


def test_a_fixed_camera_is_searched_where_it_changed_and_that_is_not_searched(finder, monkeypatch):
    def frame(number):
        scene = Scene((960, 400))
        if number >= 7:
            scene.put("52", (700, 200), 60)
        return scene.pixels

    areas, submit = [], BoundSearch.submit

    def recording(self, frames, stream=None, within=None, rejections=None):
        areas.extend([within] * len(frames))
        return submit(self, frames, stream, within, rejections)

    monkeypatch.setattr(BoundSearch, "submit", recording)
    results = list(finder.stream(Source(map(frame, range(17)), fps=10), Query.of(mark("52"), "52")))
    assert [result.index for result in results if result.detections] == list(range(7, 17))
    assert [result.index for result in results if result.searched] == [0]
    whole, *parts = areas
    assert whole is None
    assert len(parts) == 2  # at once, and at the next regular search
    for left, top, right, bottom in parts:
        assert 560 < left < 670 < 730 < right < 840
        assert 60 < top < 170 < 230 < bottom < 340


def test_cameras_that_drop_frames_are_searched_less_often_until_they_stop(spotter):
    def submit(request, lane):
        searches.append(now)
        answer = Future()
        answer.set_result(Found(no_rows(), no_rows()))
        return answer

    searches, rng = [], np.random.default_rng(0)
    turns, follower = CameraTurns(SimpleNamespace(submit=submit)), Follower(search_every=0.5)
    search, slowest = spotter.bind(Query.of(mark("52"))), 1.0
    for number in range(1200):
        now, pixels = number / 10, rng.integers(0, 256, (16, 16, 3), np.uint8)
        timed = TimedFrame("cam", number, now, pixels, live=True, dropped=int(now < 60))
        frame = follower.look(timed, search)
        frame.motion = frame.motion.none()
        follower.hold(follower.advance(frame))
        turns.attend(follower, frame)
        slowest = max(slowest, turns.slowing)
    gaps = dict(zip(searches, np.diff(searches), strict=False))
    assert (slowest, turns.slowing) == (8, 1)
    assert [gap for start, gap in gaps.items() if 30 < start < 55] == pytest.approx(
        [4] * 6, abs=0.11
    )
    assert gaps[searches[-2]] == pytest.approx(0.5)
