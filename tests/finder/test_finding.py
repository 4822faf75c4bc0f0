"""The shipped finder on drawn scenes whose answers are known."""

import io
import itertools
import json

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from jnn_deploy import Detector, JnnError, Query
from jnn_deploy.engines import openvino
from jnn_deploy.engines.choice import open_engine
from jnn_deploy.video import Source
from tests.support import cases, marks, plain, spots
from tests.support.commands import refuses, run, succeeds
from tests.support.marks import Scene, mark
from tests.support.widgets import long_widget


def query(name, **settings):
    return Query.of(mark(name), name, **settings)


def test_a_30_px_thing_in_1080p_with_no_options(finder):
    scene = Scene((1920, 1080))
    corners = scene.put("38", (1501, 333), 30)
    found = finder.detect(scene.pixels, query("38"))
    assert found.names == ["38"]
    assert marks.iou(found.xyxy[0], corners) > 0.7
    assert 0.5 < found.confidence[0] < 1


@pytest.mark.parametrize("degrees", [-170, -75, 40, 100])
def test_angle_and_corners_of_a_turned_thing(finder, degrees):
    scene = Scene((320, 240))
    corners = scene.put("word", (150, 120), 120, degrees)
    assert len(finder.detect(scene.pixels, query("word"))) == 0 or abs(degrees) < 45
    for refine, angle, pixels in ((False, 5, 8), (True, 1, 1)):
        found = finder.detect(scene.pixels, query("word", rotation=180), refine=refine)
        assert found.angle[0] == pytest.approx(degrees, abs=angle)
        np.testing.assert_allclose(found.corners[0], corners, atol=pixels)
        np.testing.assert_allclose(found.center[0], corners.mean(0), atol=pixels)


def test_a_16_px_icon_is_placed_to_the_pixel(finder):
    scene = Scene((200, 120))
    scene.picture.paste("#eeeeee", (0, 0, 200, 120))
    corners = scene.put("7", (60, 40), 16)
    scene.put("4", (90, 40), 16)
    icon = scene.picture.crop((*corners[0], *corners[2]))
    found = finder.detect(scene.pixels, finder.encode(icon), min_size=16, refine=True)
    np.testing.assert_allclose(found.corners, [corners], atol=1)


@pytest.fixture
def three():
    scene = Scene()
    for name, centre, size in (
        ("38", (70, 70), 40),
        ("38", (330, 140), 150),
        ("52", (170, 190), 64),
    ):
        scene.put(name, centre, size)
    return scene.pixels


def columns(found):
    return sorted(round(x, -1) for x in found.center[:, 0].tolist())


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, [70, 170, 330]),
        ({"tile": 100}, [70, 170, 330]),
        ({"min_size": 56}, [170, 330]),
        ({"max_size": 90}, [70, 170]),
        ({"ignore": [(0, 0, 120, 120)]}, [170, 330]),
        ({"roi": (120, 20, 480, 270)}, [170, 330]),
    ],
)
def test_limits(finder, three, options, wanted):
    assert (
        columns(finder.detect(three, [query("38"), query("52")], exclusive=True, **options))
        == wanted
    )


def test_max_det_keeps_the_best_and_conf_changes_nothing_else(finder, three):
    every = finder.detect(three, query("38"), 0.01)
    cases.assert_same(finder.detect(three, query("38"), 0.01, max_det=1), every[:1])
    cases.assert_same(finder.detect(three, query("38"), 0.6), every[every.confidence > 0.6])


def test_rivals_lower_each_other_whatever_their_order(finder, three):
    queries = [query(name) for name in ("38", "88", "52")]
    seen = set()
    for order in itertools.permutations(queries):
        found = finder.detect(three, order, 0.2, exclusive=True)
        assert [order[n].name for n in found.class_id] == found.names
        seen.add(json.dumps(found.to_records()))
    assert len(seen) == 1
    assert sorted(found.names) == ["38", "38", "52"]
    alone = finder.detect(three, queries[0], 0.2)
    assert found[np.array(found.names) == "38"].confidence.max() < alone.confidence.max()


def test_unlike_and_the_example_that_matched(finder):
    scene = Scene()
    scene.put("38", (100, 100), 70), scene.put("88", (300, 100), 70)
    plain, told = (
        finder.detect(scene.pixels, query("38", unlike=x), 0.001) for x in (None, mark("88"))
    )
    wrong = [found.confidence[found.center[:, 0] > 200].max(initial=0) for found in (plain, told)]
    assert wrong[1] < min(0.2, wrong[0])
    assert columns(told[told.confidence > 0.5]) == [100]
    both = finder.detect(scene.pixels, Query.of([mark("88"), mark("38")]))
    assert both.example_id[np.argsort(both.center[:, 0])].tolist() == [1, 0]


def test_negative_examples_change_nothing_for_another_query(finder, three):
    others = [query("52"), query("88")]
    negatives = [mark(name) for name in ("52", "57", "62", "53")]
    plain = finder.detect(three, [*others, query("word")], 0.05, exclusive=False)
    told = finder.detect(three, [*others, query("word", unlike=negatives)], 0.05, exclusive=False)
    plain, told = (found[found.class_id < 2] for found in (plain, told))
    assert "52" in plain.names
    np.testing.assert_allclose(told.xyxy, plain.xyxy, atol=0.01)
    np.testing.assert_allclose(told.confidence, plain.confidence, atol=1e-4)


def test_an_object_goes_to_one_query_unless_the_user_says_otherwise(finder, three):
    queries = [query(name) for name in ("38", "88", "52")]
    assert sorted(finder.detect(three, queries).names) == ["38", "38", "52"]
    assert "88" in finder.detect(three, queries, exclusive=False).names


def test_a_large_photo_is_searched_for_small_objects_and_a_large_video_says_that_it_is_not(finder):
    scene = Scene((3200, 800))
    corners = scene.put("38", (2500, 333), 26)
    disc = query("38")
    found = finder.detect(scene.pixels, disc)
    assert (len(found), found.warnings) == (1, ())
    assert marks.iou(found.xyxy[0], corners) > 0.7
    (result,) = finder.stream(Source(iter([np.tile(scene.pixels, (2, 1, 1))])), disc)
    (warning,) = result.warnings
    assert "In video of 3200x1600, objects under 38 px" in warning


def test_queries_as_people_have_them(finder):
    scene = Scene()
    corners = scene.put("word", (200, 130), 150)
    art = mark("word")
    encoded = io.BytesIO()
    art.save(encoded, "PNG")
    catalogue = ImageOps.expand(art.convert("RGB").resize((960, 320)), 500, "white")
    loose = Scene(seed=5)
    loose.put("word", (200, 130), 150)
    for given in (
        encoded.getvalue(),
        catalogue,
        ImageOps.expand(art, 200, (9, 9, 9, 0)),
    ):
        assert marks.iou(finder.detect(scene.pixels, finder.encode(given)).xyxy[0], corners) > 0.6
    margin = np.array([(115, 98), (285, 162)])  # a loose crop is found with its margin
    found = finder.detect(scene.pixels, finder.encode(loose.picture.crop(tuple(margin.flat))))
    assert marks.iou(found.xyxy[0], margin) > 0.7


def test_a_saved_query_keeps_its_mask_rotation_and_unlike(tmp_path):
    query("38", rotation=90, unlike=[mark("88")]).save(tmp_path / "q.jnnq")
    loaded = Query.load(tmp_path / "q.jnnq")
    assert (loaded.rotation, len(loaded.unlike)) == (90, 1)
    assert loaded.masks[0].tobytes() == mark("38").getchannel("A").tobytes()


@pytest.mark.parametrize("blank", [("RGB", "white"), ("RGB", "red"), ("RGBA", (9, 99, 9, 0))])
def test_a_blank_query_is_refused(finder, blank):
    with pytest.raises(JnnError, match="is blank"):
        finder.encode(Image.new(blank[0], (40, 30), blank[1]))


@pytest.mark.parametrize("size", [(1, 1), (7, 300), (3000, 9), (33, 31)])
def test_frames_of_awkward_sizes(finder, size):
    assert len(finder.detect(np.full((*size[::-1], 3), 90, np.uint8), query("38"))) == 0


def test_other_models_name_the_one_that_can(spotter):
    frame = spots.frame(red=(1, 1))
    red = spots.query("red")
    for attempt in (
        lambda: spotter.encode(red, rotation=30),
        lambda: spotter.encode(red, unlike=spots.query("blue")),
        lambda: spotter.detect(frame, red, min_size=16),
        lambda: spotter.detect(frame, red, refine=True),
        lambda: spotter.stream([frame], red, search_every=1),
    ):
        with pytest.raises(JnnError, match="use the shipped finder"):
            attempt()
    assert spotter.detect(frame, red).angle.tolist() == [0]
    assert len(spotter.detect(frame, red, ignore=[(20, 20, 30, 30)])) == 0
    with pytest.raises(JnnError, match="did you mean min_size"):
        spotter.detect(frame, red, minsize=9)


def test_a_new_frame_size_compiles_nothing(monkeypatch):
    with Detector(open_engine(None, "openvino", "cpu", "fp32")) as detector:
        for size in ((200, 150), (333, 170)):
            scene = Scene(size)
            scene.put("38", (80, 70), 50)
            assert detector.detect(scene.pixels, query("38")).names == ["38"]
            monkeypatch.setattr(openvino.OpenVino, "_compile", None)


def test_the_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scene = Scene()
    scene.put("38", (100, 100), 70), scene.put("word", (300, 130), 120, 90)
    scene.picture.save("scene.png")
    for name in ("38", "52", "88", "word"):
        mark(name).save(f"{name}.png")
    pinned = ["--engine", "shipped", "--backend", "onnxruntime", "scene.png"]
    given = "--query n=52.png --query n=38.png --query word.png --unlike n=88.png "
    given += "--rotation 100 --conf word=0.3"
    record = json.loads(
        succeeds("detect", *pinned, *given.split(), "--jsonl", "-", "--require").stdout
    )
    angles = {box["query"]: box["angle"] for box in record["detections"]}
    assert angles == pytest.approx({"n": 0, "word": 90}, abs=8)
    assert record["queries"]["word"] == 0.3
    assert run("detect", *pinned, "--query", "38.png", "--conf", "1", "--require").exit_code == 3
    assert "did you mean 'word'" in refuses(
        "detect", *pinned, "--query", "word.png", "--conf", "wrd=0.3"
    )


def test_two_queries_of_one_object_do_not_cancel_each_other(finder, three):
    found = finder.detect(three, [query("52"), Query.of(mark("52"), "twin")])
    assert columns(found) == [170]


def test_a_logo_is_found_on_a_pack_that_is_also_a_query(finder):
    pack = Image.new("RGBA", (170, 210), (190, 30, 40))
    pack.alpha_composite(mark("word").resize((150, 50)), (10, 152))
    pack.alpha_composite(mark("38"), (21, 12))
    scene = Scene()
    scene.picture.paste(pack, (200, 30))
    found = finder.detect(scene.pixels, [Query.of(pack, "pack"), query("38")])
    assert sorted(found.names) == ["38", "pack"]


@pytest.mark.parametrize("seed", range(6))
def test_a_long_label_or_button_gets_its_box(finder, seed):
    widget = long_widget(np.random.default_rng(seed))
    screen = Image.new("RGB", (640, 160), "white")
    screen.paste(widget, (70, 50))
    found = finder.detect(screen, Query.of(widget))
    assert plain.iou(found.xyxy[0], [70, 50, 70 + widget.width, 50 + widget.height]) > 0.7


@pytest.mark.parametrize(("page", "colour"), [("white", "#1e6fdc"), ("#202124", "#e8eaed")])
@pytest.mark.parametrize("width", [90, 420])
def test_a_button_that_is_cut_out_tightly_is_found_by_its_outline(finder, page, colour, width):
    button = Image.new("RGB", (width, 32), colour)
    ImageDraw.Draw(button).text((width / 2, 16), "Sign in", page, anchor="mm", font_size=15)
    screen = Image.new("RGB", (640, 160), page)
    screen.paste(button, (70, 50))
    (box,) = finder.detect(screen, Query.of(button)).xyxy
    assert plain.iou(box, [70, 50, 70 + width, 82]) > 0.7
