"""What happens between regular searches, and what a search need not do again."""

import numpy as np
import pytest
from PIL import Image

from jnn_deploy import Query
from jnn_deploy.geometry import rows as row
from jnn_deploy.methods.rejections import Rejections
from jnn_deploy.sources.timed import TimedFrame
from jnn_deploy.tracking.follower import Follower
from jnn_deploy.tracking.novelty import Reduced, novelty, panned
from jnn_deploy.video import Source
from tests.support.marks import Scene, mark

DISC = Query.of(mark("52"), "52")
SIZE = (640, 360)


def filmed(picture, corner, zoom):
    """In grey. The frame's pixel p shows the picture's `corner + p / zoom`."""
    box = (*corner, *(np.add(corner, np.divide(SIZE, zoom))))
    return np.array(picture.convert("L").resize(SIZE, Image.Resampling.BILINEAR, box))


def rows_of(*each):
    """Each is a logit, an x, a y and a side."""
    rows = row.dead_rows(len(each))
    for one, (logit, x, y, side) in zip(rows, each, strict=True):
        one[row.LOGIT] = logit
        one[row.POSE] = x, y, side, side, 0
    return rows


@pytest.mark.parametrize("seed", range(5))
def test_a_pan_a_zoom_and_a_caption_are_not_new_but_what_appears_is(seed):
    rng = np.random.default_rng(seed)
    scene = Scene((760, 480), seed)
    scene.put("word", (250, 150), 150)
    moved = rng.uniform(-12, 12, 2)
    zoom = rng.uniform(0.98, 1.02)
    before = filmed(scene.picture, (50, 50), 1)
    same = filmed(scene.picture, 50 + moved, zoom)
    scene.put("52", (500, 300), 28)
    changed = filmed(scene.picture, 50 + moved, zoom)
    for frame in (before, same, changed):
        frame[320:344, 20:140] = np.asarray(mark("word").convert("L").resize((120, 24)))

    guess = panned(-0.6 * moved)
    new = novelty(Reduced.of(before), Reduced.of(same), guess)
    points = np.array([[100, 100], [540, 260]])
    (first, second) = new.moved(rows_of(*((0, x, y, 40) for x, y in points)))[:, row.POSE]
    np.testing.assert_allclose([first[:2], second[:2]], (points - moved) * zoom, atol=1)
    assert not new.changed[: 310 // new.block].any()
    assert not new.changed[324 // new.block + 1 : 340 // new.block, 3:16].any()

    new = novelty(Reduced.of(before), Reduced.of(changed), guess)
    centres = (np.argwhere(new.changed[: 310 // new.block])[:, ::-1] + 0.5) * new.block
    assert len(centres)
    assert np.abs(centres - ((450, 250) - moved) * zoom).max() < 14 + new.block


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (40, 40)])
def test_a_flat_or_tiny_picture_that_brightens_has_no_motion(shape):
    views = [Reduced.of(np.full(shape, level, np.uint8)) for level in (40, 46)]
    new = novelty(*views, np.eye(3))
    np.testing.assert_allclose(new.camera, np.eye(3), atol=1e-3)
    assert not new.changed.any()


@pytest.mark.parametrize(("fps", "length", "pan"), [(8, 1, 0), (10, 2, 0), (25, 5, 2), (30, 6, 0)])
def test_each_showing_of_a_fifth_of_a_second_is_found_whole(finder, fps, length, pan):
    period = 2 * length + 1  # so that showings meet the searches in every phase
    shown = [n for n in range(5 * period) if n % period > length]

    def frame(number):
        scene = Scene((640, 300))
        if number in shown:
            scene.put("52", (200 + 50 * (number // period), 150), 48)
        return scene.pixels[:, pan * number : pan * number + 480]

    results = finder.stream(Source(map(frame, range(5 * period)), fps=fps), DISC)
    assert [result.index for result in results if result.detections] == shown


def test_a_candidate_stays_rejected_until_it_moves_or_its_logit_rises():
    rejections = Rejections()
    rejections.add(rows_of((1, 50, 50, 40), (1, 200, 50, 40)), found=rows_of((-2, 205, 50, 30)))
    again = rows_of((1.5, 53, 50, 40), (2.5, 50, 50, 40), (1, 80, 50, 40), (1, 200, 50, 40))
    assert rejections.rule_out(again).tolist() == [True, False, False, False]
    rejections.was_searched = lambda rows: rows[:, row.POSE][:, 0] < 300
    elsewhere = rows_of((-2, 120, 50, 40), (1, 120, 50, 40), (-2, 400, 50, 40))
    assert rejections.rule_out(elsewhere).tolist() == [True, False, False]


def test_a_pan_verifies_its_clutter_once_and_still_finds_what_comes_into_view(finder, monkeypatch):
    scene = Scene((900, 300))
    for number, name in enumerate(["38", "17", "word", "o", "71", "25"]):
        scene.put(name, (200 + 60 * number, 70 + 150 * (number % 2)), 50)
    scene.put("52", (570, 150), 48)
    frames = [scene.pixels[:, 10 * n : 10 * n + 520] for n in range(16)]
    crops = []

    def count_crops(role, feeds):
        if role == "screen":
            crops.append(len(feeds["crops"]))

    def search():
        crops.clear()
        results = list(finder.stream(Source(frames, fps=10), DISC, conf=0.9))
        assert [result.index for result in results if result.searched] == [0, 5, 10, 15]
        assert all(len(result.detections) == 1 for result in results[8:])
        return sum(crops)

    finder.encode(DISC)
    monkeypatch.setattr(finder.engine, "watch", count_crops)
    carried = search()
    monkeypatch.setattr(Rejections, "rule_out", lambda _, rows: np.zeros(len(rows), bool))
    assert carried < 0.75 * search()


def plans(finder, frames, fps=25):
    """What a file's timetable makes of these frames, by their numbers. Nothing is searched."""
    follower = Follower(search_every=0.5)
    search = finder.bind(DISC)
    for number, pixels in enumerate(frames):
        timed = TimedFrame("clip", number, number / fps, pixels, duration=1 / fps)
        frame = follower.look(timed, search)
        follower.advance(frame)
        if follower.timetable.is_due(frame):
            yield number, follower.timetable.plan(frame).request


def test_a_slow_pan_skips_every_other_search_and_starts_over_after_five_seconds(finder):
    wide = Scene((900, 300)).pixels
    searches = {}
    for number, request in plans(finder, (wide[:, n : n + 640] for n in range(190))):
        if request:
            rejections = request.rejections
            searches[number] = rejections.rows[:, row.POSE][:, 0].tolist()
            if rejections.was_searched:
                middle_and_edge = rows_of((0, 300, 150, 40), (0, 615, 150, 40))
                assert rejections.was_searched(middle_and_edge).tolist() == [True, False]
            if number == 0:
                rejections.add(rows_of((1, 400, 150, 40)), found=row.no_rows())
    assert list(searches) == list(range(0, 190, 26))
    for number in range(26, 125, 26):
        assert searches[number] == pytest.approx([400 - number], abs=2)
    assert searches[130] == []


def test_what_fades_in_slowly_is_no_longer_taken_as_searched(finder):
    def frame(number):
        pixels = Scene((760, 300)).pixels
        pixels[120:180, 370:430] = pixels[120:180, 370:430] * (1 - number / 100)
        return pixels[:, number : number + 640]

    *_, last = (request for _, request in plans(finder, map(frame, range(27))) if request)
    square_and_beside = rows_of((0, 374, 150, 40), (0, 200, 150, 40))
    assert last.rejections.was_searched(square_and_beside).tolist() == [False, True]


def test_a_logo_that_returns_on_the_frame_of_a_regular_search_is_searched_for(finder):
    empty = Scene((960, 400)).pixels
    scene = Scene((960, 400))
    scene.put("52", (700, 200), 60)
    frames = [scene.pixels] * 3 + [empty] * 10 + [scene.pixels]
    ((left, top, right, bottom),) = dict(plans(finder, frames))[13].areas
    assert left < 670 < 730 < right
    assert top < 170 < 230 < bottom
