"""Following, on clips in which every frame's truth is known."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from jnn_deploy import Detector, Query
from jnn_deploy._support.machine import cpu_quota
from jnn_deploy.geometry.rows import LOGIT, make_rows
from jnn_deploy.options.search import Search
from jnn_deploy.sources.timed import TimedFrame
from jnn_deploy.tracking import motion
from jnn_deploy.tracking.followed_frame import FollowedFrame
from jnn_deploy.tracking.following import FollowingStep, follow, follow_back
from jnn_deploy.tracking.motion import thumbnails
from jnn_deploy.tracking.tracklet import Moment, Tracklet
from jnn_deploy.video import Source, VideoWriter
from tests.support import cases, clips, spots
from tests.support.marks import Scene, mark

WORD, DISC = Query.of(mark("word"), "word"), Query.of(mark("52"), "52")


def frames(count, shown, seed=0):
    """A pan of 3 px a frame. The word also walks, and is there in the frames `shown`."""
    for n in range(count):
        scene = Scene((420, 160), seed)
        scene.put("52", (200, 40), 44)
        if n in shown:
            scene.put("word", (170 + 2 * n, 110), 84)
        yield scene.pixels[:, 3 * n : 3 * n + 256]


def seen(results, name):
    return [r.index for r in results if name in r.detections.names]


def ids(results, name):
    return {
        int(r.detections.tracker_id[r.detections.names.index(name)])
        for r in results
        if name in r.detections.names
    }


def test_a_file_gets_exact_edges_steady_ids_and_a_search_at_its_cut(finder, tmp_path):
    shown = [*range(3, 14), *range(16, 23)]
    clip = clips.write(
        tmp_path / "a.mp4", [*frames(26, shown), *frames(6, range(2, 6), seed=9)], rate=20
    )
    results = list(finder.stream(clip, [WORD, DISC], track=True))
    assert [r.index for r in results] == list(range(32))
    searched = [r.index for r in results if r.searched]
    assert {0, 25, 26} <= set(searched)
    assert max(np.diff(searched)) <= 10 < 32 - len(searched)
    assert seen(results, "word") == [*shown, 28, 29, 30, 31]
    assert seen(results, "52") == list(range(32))
    assert len(ids(results[:26], "word")) == len(ids(results[:26], "52")) == 1
    assert ids(results[:26], "52").isdisjoint(ids(results[26:], "52"))
    for result in results[:26]:
        disc = result.detections[np.array(result.detections.names) == "52"]
        np.testing.assert_allclose(disc.center, [[200 - 3 * result.index, 40]], atol=3)
    again = finder.stream(clip, [WORD, DISC], track=True)
    assert [r.to_record() for r in again] == [r.to_record() for r in results]


def test_two_queries_of_one_thing_are_both_followed(finder, tmp_path):
    """They share a crop."""
    clip = clips.write(tmp_path / "a.mp4", frames(6, []), rate=20)
    results = list(finder.stream(clip, [DISC, Query.of(mark("52"), "twin")], exclusive=False))
    assert [r.index for r in results if not r.searched] == [1, 2, 3, 4]
    for result in results:
        assert sorted(result.detections.names) == ["52", "twin"]
        np.testing.assert_allclose(
            result.detections.center, [[200 - 3 * result.index, 40]] * 2, atol=3
        )


def test_a_followed_frame_is_not_converted(finder, tmp_path):
    (scene := Scene((640, 360))).put("52", (200, 140), 44)
    clip = clips.write(tmp_path / "a.mp4", [scene.pixels] * 4, rate=20)
    followed = [result for result in finder.stream(clip, DISC) if not result.searched]
    assert seen(followed, "52") == [1, 2, 3]
    assert [result.timed.image._bgr for result in followed] == [None] * 3


def test_a_camera_is_followed_while_a_search_hangs_and_a_new_query_starts_one(monkeypatch):
    detector, frame = Detector(cases.finder_engine()), next(frames(1, [0]))
    run, hang, hanging = detector.engine.backend.run, threading.Event(), threading.Event()

    def slow(role, feeds):
        while role == "frame" and hang.is_set():
            hanging.set()
            time.sleep(0.01)
        return run(role, feeds)

    def camera():
        while True:
            time.sleep(0.02)
            yield frame

    detector.encode(WORD)
    monkeypatch.setattr(detector.engine.backend, "run", slow)
    with detector.stream(Source(camera(), live=True), DISC, search_every=1000) as stream:
        clips.until(lambda: next(stream).detections.names == ["52"], 60)
        hang.set()
        stream.add(WORD)
        try:
            clips.until(lambda: next(stream) and hanging.is_set(), 60)
            assert [next(stream).detections.names for _ in range(5)] == [["52"]] * 5
        finally:
            hang.clear()
        clips.until(lambda: "word" in next(stream).detections.names, 60)
        assert stream.counters.searches == {"frames0": 2}


def test_time_is_evidence():
    """A sure thing outlasts one poor frame. A weak box needs a second sighting."""

    def found(logit):
        return make_rows(np.float32([[0, 0, 9, 9]]), np.float32([logit]), [0], [0])[0]

    moments = [Moment(n / 25, np.zeros(2, np.float32)) for n in range(5)]
    sure, weak = (Tracklet.begin(found(logit), moments[0], 0.0) for logit in (5, 0.5))
    assert (sure.believed, weak.believed) == (True, False)
    reports = [sure.see(found(x), now) for x, now in zip([5, -1, 5, -9], moments[1:], strict=True)]
    assert [each is not None for each in reports] == [True, True, True, False]


def test_two_live_cameras_each_get_their_own_things(finder):
    pictures = {"left": next(frames(1, [0])), "right": next(frames(1, [], seed=4))}

    def camera(name):
        while True:
            time.sleep(0.02)
            yield pictures[name]

    sources, latest = {name: Source(camera(name), live=True) for name in pictures}, {}
    with finder.stream(sources, [WORD, DISC], track=True) as stream:

        def settled():
            result = next(stream)
            latest[result.source] = result.detections
            names = {name: sorted(found.names) for name, found in latest.items()}
            return names == {"left": ["52", "word"], "right": ["52"]}

        clips.until(settled, 60)
        assert len({n for found in latest.values() for n in found.tracker_id.tolist()}) == 3
        stream.add_source({"third": Source(camera("left"), live=True)})
        stream.remove_source("left")
        clips.until(lambda: (r := next(stream)).source == "third" and len(r.detections) == 2, 60)


def test_a_fast_thing_is_not_lost(finder):
    def frame(n):
        (scene := Scene((640, 160))).put("52", (50 + 46 * n, 80), 72)
        return scene.pixels

    results = list(finder.stream(Source(map(frame, range(12)), fps=25), DISC, track=True))
    assert (seen(results, "52"), len(ids(results, "52"))) == (list(range(12)), 1)


def test_the_cameras_shift_and_a_cut():
    wide, other = Scene((900, 360)).pixels, Scene((640, 360), 3).pixels
    first, moved = (motion.thumbnails(wide[:, n : n + 640]) for n in (0, 42))
    shift, cut = motion.motion(first, moved)
    assert (shift.tolist(), cut) == (pytest.approx([-42, 0], abs=3), False)
    assert motion.motion(first, motion.thumbnails(other)).cut


@pytest.mark.parametrize("step", [4, 6, 9, 14])
def test_bright_objects_that_move_are_neither_a_cut_nor_the_cameras_motion(step):
    rng = np.random.default_rng(step)
    blotches = Image.fromarray(rng.integers(70, 150, (12, 16), np.uint8))
    background = np.asarray(blotches.resize((320, 240), Image.Resampling.BICUBIC))
    pattern = np.kron(rng.choice([0, 255], (10, 14)), np.ones((5, 5)))

    def frame(n):
        grey = background.copy()
        grey[35:85, 10 + step * n :][:, :70] = pattern
        grey[155:205, 240 - step * n :][:, :70] = pattern
        return motion.thumbnails(np.dstack([grey] * 3))

    for n in range(12):
        shift, cut = motion.motion(frame(n), frame(n + 1))
        assert (shift.tolist(), cut) == (pytest.approx([0, 0], abs=1), False)


def test_skipped_frames_can_be_saved_too(spotter, tmp_path):
    clip = clips.write(tmp_path / "a.mp4", [spots.frame(red=(n % 4, 3)) for n in range(10)])
    with VideoWriter(tmp_path / "out.mp4") as writer:
        for event in spotter.stream(clip, spots.query("red"), stride=4, keep_skipped=True).events():
            writer.take(event)
    saved = clips.read(tmp_path / "out.mp4")
    assert [time for time, _ in saved] == pytest.approx(np.arange(10) / 10)
    assert saved[2][1][56, 40, 2] > 180  # its own picture, with the red cell in the third column


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({"cpu.max": "max 100000"}, None),
        ({"cpu.max": "150000 100000"}, 2),
        ({"a/cpu.max": "100000 100000", "a/b/cpu.max": "max 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_containers_cpu_quota(tmp_path, files, wanted):
    for name, text in {"../../../proc/self/cgroup": "0::/a/b", **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert cpu_quota(tmp_path) == wanted


@pytest.mark.parametrize("side", range(4))
def test_a_thing_that_comes_into_view_with_no_verifier_keeps_its_whole_box(side):
    """Or its centre runs ahead, jumps back at the next search, and crosses a line three times."""
    thing = np.random.default_rng(0).integers(0, 256, (16, 8, 3), np.uint8)
    thing = thing.repeat(8, 0).repeat(8, 1)
    search, track = SimpleNamespace(options=Search(), verifiable=()), None
    for number, showing in enumerate(range(48, 110, 6)):
        frame, mask = np.full((200, 200, 3), 110, np.uint8), np.zeros((200, 200), bool)
        frame[-showing:, 60:124], mask[-showing:, 60:124] = thing[:showing], True
        frame, (ys, xs) = np.rot90(frame, side), np.rot90(mask, side).nonzero()
        box = np.float32([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
        now = Moment(number / 10, np.zeros(2, np.float32))
        seen = FollowedFrame(
            TimedFrame("", number, now.time, frame), now, search, thumbnails(frame)
        )
        if track is None:
            (found,) = make_rows(box[None], np.float32([4]), *np.zeros((2, 1), int))
            seen.verify(track := Tracklet.begin(found, now, 0))
        else:
            follow([FollowingStep(seen, [track])])
            np.testing.assert_allclose(seen.found[track][:4], box, atol=3)


def followed(number, pixels, verifiable=()):
    def glimpse(frames, expected, least):
        """A verifier that sees a little of the object wherever it is asked to look."""
        rows = expected[0].copy()
        rows[:, LOGIT] = -1
        return [rows]

    search = SimpleNamespace(
        options=Search(), verifiable=verifiable, conf={0: 0.5}, thresholds={0: 0.0}, follow=glimpse
    )
    now = Moment(number / 10, np.zeros(2, np.float32))
    return FollowedFrame(TimedFrame("", number, now.time, pixels), now, search, thumbnails(pixels))


def begun(frame, box):
    (found,) = make_rows(np.float32([box]), np.float32([4]), *np.zeros((2, 1), int))
    tracklet = Tracklet.begin(found, frame.now, 0)
    frame.verify(tracklet)
    return tracklet


@pytest.mark.parametrize("verifiable", [(), (0,)])
def test_a_box_does_not_jump_to_a_dark_bar_that_was_there_all_along(verifiable):
    empty = np.full((200, 300, 3), 170, np.uint8)
    empty[50:130, 50:70] = 0
    with_bottle = empty.copy()
    with_bottle[50:130, 110:130] = 110
    before, after = followed(0, with_bottle, verifiable), followed(1, empty, verifiable)
    tracklet = begun(before, (100, 40, 140, 140))
    follow([FollowingStep(after, [tracklet], before)])
    assert after.found == {}
    moved = empty.copy()
    moved[50:130, 170:190] = 110
    moved[50:130, 50:70] = 170
    jumped = followed(1, moved, verifiable)
    follow([FollowingStep(jumped, [begun(before, (100, 40, 140, 140))], before)])
    np.testing.assert_allclose(
        [x[:4] for x in jumped.found.values()], [(160, 40, 200, 140)], atol=2
    )


def test_an_object_is_not_followed_backwards_onto_the_ground_that_fills_its_box():
    ground = np.full((200, 200, 3), 220, np.uint8)
    ground[100:] = 90
    with_object = ground.copy()
    with_object[105:135, 85:115] = 10
    frames = [followed(n, with_object if n >= 6 else ground) for n in range(10)]
    follow_back([begun(frames[-1], (70, 70, 130, 140))], frames[:-1], frames[-1])
    assert [frame.timed.index for frame in frames if frame.found] == [6, 7, 8]
