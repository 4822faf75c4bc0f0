"""An object is hidden in every frame, also where the detector missed it, and nothing is drawn."""

import io
import json
from dataclasses import replace

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from jnn_deploy import Query
from jnn_deploy.imaging.blur import blur_boxes
from jnn_deploy.outputs.writer import VideoWriter
from jnn_deploy.sources.readers import Source
from jnn_deploy.streaming import blurring
from jnn_deploy.tracking.bridging import Bridge
from tests.support import clips, pdfs, spots
from tests.support.commands import refuses, succeeds
from tests.support.marks import Scene, mark

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
RED = spots.query("red")
GREY = spots.frame()
UNSEEN = (0, 90, 220)  # too far from red for the test engine
WEAK = (0, 68, 220)  # it scores 0.31


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jnn_deploy.detector.Detector", lambda *a, **k: spots.detector())
    RED.pictures[0].save("red.png")
    return tmp_path


def with_cell(column, colour=spots.COLOURS["red"]):
    frame = GREY.copy()
    frame[16:32, 16 * column : 16 * column + 16] = colour
    return frame


def is_grey(pixels, within=3):
    return np.abs(pixels.astype(int) - 110).max() <= within


@seeded
@given(st.integers(-20, 80), st.integers(-20, 80), st.integers(25, 50), st.integers(25, 50))
def test_what_is_in_a_box_leaves_no_trace_and_what_is_far_from_it_stays(x, y, width, height):
    rng = np.random.default_rng(width)
    one = rng.integers(0, 256, (100, 100, 3), np.uint8)
    other = one.copy()
    other[max(0, y - 3) : y + height + 3, max(0, x - 3) : x + width + 3] = 255
    box = np.array([[x, y, x + width, y + height]], float)
    blurred = blur_boxes(one, box)
    assert np.abs(blurred.astype(int) - blur_boxes(other, box)).max() <= 8
    far = np.ones((100, 100), bool)
    far[max(0, y - 16) : y + height + 16, max(0, x - 16) : x + width + 16] = False
    assert (blurred[far] == one[far]).all()


def test_a_box_that_fills_the_picture_or_lies_outside_it():
    noise = np.random.default_rng(0).integers(0, 256, (60, 60, 3), np.uint8)
    assert blur_boxes(noise, np.array([[-5.0, -5, 70, 70]])).std() < 8
    assert (blur_boxes(noise, np.array([[200.0, 0, 220, 20]])) == noise).all()


@seeded
@given(st.sets(st.integers(3, 46), max_size=15), st.floats(-6, 6), st.floats(-0.04, 0.04))
def test_an_object_is_covered_in_whichever_frames_it_is_missed(missed, speed, acceleration):
    def box(frame):
        x = 500 + speed * frame + acceleration * frame**2
        return np.array([x, 100, x + 40, 140])

    bridge = Bridge()
    for frame in range(50):
        bridge.see(frame / 10, np.zeros((0, 4)) if frame in missed else box(frame)[None])
    bridge.end()
    for frame in range(50):
        covers = bridge.boxes_at(frame / 10, (1000, 300))
        assert (
            ((covers[:, :2] <= box(frame)[:2] + 4) & (covers[:, 2:] >= box(frame)[2:] - 4))
            .all(1)
            .any()
        )


def test_an_object_is_covered_while_the_frames_edge_cuts_it():
    bridge = Bridge()
    lefts = [4 * frame - 40 for frame in range(60)]
    for frame, left in enumerate(lefts):
        is_whole = 0 <= left <= 160
        bridge.see(frame / 10, np.array([[left, 50.0, left + 40, 90]] * is_whole).reshape(-1, 4))
    bridge.end()
    for frame, left in enumerate(lefts):
        (cover,) = bridge.boxes_at(frame / 10, (200, 200))
        assert cover[0] <= left + 0.01 < left + 40 <= cover[2] + 0.02


@pytest.mark.parametrize("held_pixels", [10**9, 1])
def test_missed_frames_are_hidden_and_later_ones_are_left_alone(spotter, monkeypatch, held_pixels):
    monkeypatch.setattr(blurring, "_MOST_HELD_PIXELS", held_pixels)
    shown = [with_cell(1)] * 5 + [with_cell(1, UNSEEN)] * 12 + [with_cell(1)] * 5
    later = [GREY] * 25 + [with_cell(1, UNSEEN)]
    results = list(spotter.stream(Source(shown + later, fps=10), RED, blur=True))
    assert [result.index for result in results] == list(range(48))
    assert [len(result.detections) for result in results[:22]] == [1] * 5 + [0] * 12 + [1] * 5
    assert all(is_grey(result.frame) for result in results[:-1])
    assert (results[-1].frame == later[-1]).all()


def test_weak_candidates_are_hidden_but_not_reported(spotter):
    (result,) = spotter.stream([with_cell(1, WEAK)], RED, blur=True)
    assert (len(result.detections), result.thresholds, is_grey(result.frame)) == (0, {0: 0.5}, True)
    assert result.detections.nearest["red"].confidence == pytest.approx(0.31, abs=0.01)
    for query, conf in ((RED, 0.5), (replace(RED, conf=0.5), None)):
        (result,) = spotter.stream([with_cell(1, WEAK)], query, conf, blur=True)
        assert not is_grey(result.frame)


def test_a_weak_track_is_not_listed_as_lost(spotter):
    frames = Source([with_cell(1, WEAK)] * 5 + [GREY] * 30, fps=10)
    assert {result.lost for result in spotter.stream(frames, RED, blur=True, track=True)} == {()}


def test_a_live_frame_never_waits_and_a_missed_object_stays_covered(spotter):
    results = []

    def camera():
        for n, frame in enumerate([with_cell(1)] * 2 + [with_cell(1, UNSEEN)] * 3):
            yield frame
            clips.until(lambda n=n: len(results) > n)

    for result in spotter.stream(Source(camera(), live=True), RED, blur=True):
        results.append(result)
    assert [is_grey(result.frame) for result in results] == [True] * 5


def test_an_object_between_two_sampled_frames_is_hidden_if_those_frames_are_saved():
    clips.write("clip.mp4", [with_cell(1) if 11 <= n < 19 else GREY for n in range(30)])
    flags = "--query red.png clip.mp4 --blur --max-fps 1 --save-all --save o.mp4"
    assert "every frame is searched" in succeeds("detect", *flags.split()).stderr
    assert [is_grey(pixels, within=12) for _, pixels in clips.read("o.mp4")] == [True] * 30


def test_pictures_with_nothing_to_blur_are_named():
    Image.fromarray(GREY).save("plain.png")
    Image.fromarray(with_cell(1)[..., ::-1]).save("logo.png")
    done = succeeds(*"detect --query red.png plain.png logo.png --blur --save out".split())
    assert "Nothing was found to blur in plain.png. Check" in done.stderr


def test_force_replaces_every_page_of_an_earlier_run(work):
    page = Image.fromarray(with_cell(1)[..., ::-1])
    page.save("doc.tif", save_all=True, append_images=[page])
    command = "detect", "--query", "red.png", "doc.tif", "--save", "pages"
    succeeds(*command)
    succeeds(*command, "--blur", "--force")
    saved = [np.array(Image.open(path)) for path in (work / "pages").iterdir()]
    assert [is_grey(pixels, within=12) for pixels in saved] == [True, True]


def test_a_stream_of_rgb_keeps_its_colours(spotter):
    clips.write("clip.mp4", [spots.frame(red=(0, 0), blue=(3, 3))] * 2)
    first, _ = spotter.stream("clip.mp4", RED, blur=True, color="rgb")
    np.testing.assert_allclose(first.frame[56, 56], spots.COLOURS["blue"], atol=8)


def test_every_output_of_the_command_is_blurred_and_the_sound_stays(work):
    clips.write("clip.mp4", [with_cell(n // 5) for n in range(20)], audio=True)
    flags = "--line gate=32,0,32,64 --snapshots shots --summary s --jsonl r"
    done = succeeds(
        "detect", "--query", "red.png", "clip.mp4", "--blur", "--save", "o.mp4", *flags.split()
    )
    frames = clips.read("o.mp4")
    assert len(frames) == 20
    assert all(is_grey(pixels, within=12) for _, pixels in frames)
    snapshots = [np.array(Image.open(path)) for path in (work / "shots").iterdir()]
    assert len(snapshots) >= 2
    assert all(is_grey(pixels, within=12) for pixels in snapshots)
    with av.open("o.mp4") as file:
        assert [stream.type for stream in file.streams] == ["video", "audio"]
        assert max(np.abs(frame.to_ndarray()).max() for frame in file.decode(audio=0)) > 0.2
    assert json.loads((work / "r").read_text().splitlines()[0])["queries"] == {"red": 0.5}
    assert "gate: 0 forward, 1 back" in done.stderr


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_a_photo_loses_the_thumbnail_in_its_metadata(work, suffix):
    photo = Image.fromarray(with_cell(1)[..., ::-1])
    thumbnail = io.BytesIO()
    photo.save(thumbnail, "JPEG")
    exif = Image.Exif()
    exif[0x010E] = "a description"
    photo.save("photo.jpg", quality=98, exif=exif.tobytes() + thumbnail.getvalue())
    succeeds("detect", "--query", "red.png", "photo.jpg", "--blur", "--save", f"o.{suffix}")
    content = (work / f"o.{suffix}").read_bytes()
    assert thumbnail.getvalue()[-100:] not in content
    assert b"a description" not in content
    assert is_grey(np.array(Image.open(f"o.{suffix}")), within=12)


def test_a_pdf_is_saved_only_as_pictures(work):
    pdfs.write("a.pdf", ["/Contents 3 0 R"], [pdfs.stream("0.863 0 0 rg 18 36 18 18 re f")])
    command = "detect", "--query", "red.png", "a.pdf", "--blur"
    assert "still hold" in refuses(*command, "--save", "o.pdf")
    assert "--save" in refuses(*command)
    succeeds(*command, "--save", "out")
    assert [path.name for path in (work / "out").iterdir()] == ["a.jpg"]
    assert np.array(Image.open("out/a.jpg")).min() > 240


def test_the_finder_finds_nothing_in_a_blurred_clip(finder):
    frames = []
    for n in range(16):
        scene = Scene((320, 160))
        scene.put("word", (26 * n - 30, 50), 100)  # in and out over the edges
        scene.put("52", (160, 120), 50, degrees=60 if 6 <= n < 9 else 0)  # missed while it turns
        frames.append(scene.pixels)
    queries = [Query.of(mark(name), name) for name in ("word", "52")]
    with VideoWriter("o.mp4") as writer:
        for result in finder.stream(Source(frames, fps=10), queries, blur=True):
            writer.write(result)
    assert sum(len(r.detections) for r in finder.stream("o.mp4", queries, 0.2, search_every=0)) == 0
    background = Scene((320, 160)).pixels.astype(int)
    assert max(np.abs(pixels - background).max() for _, pixels in clips.read("o.mp4")) < 130
