"""What a search of an index gives, beside the right answer and beside a search of the pictures."""

import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jnn_deploy import Detector, Index, JnnError, Query
from jnn_deploy.index import searching, segments, shortlist
from jnn_deploy.index.catalogue import Catalogue
from jnn_deploy.index.packing import Packer
from jnn_deploy.methods.regions.stored import Regions
from tests.support import clips, hues, pdfs, swatches
from tests.support.commands import ROOT
from tests.support.marks import Scene, mark
from tests.support.swatches import RED, box, picture, tinted

BALL = Query.described("a red ball")


def names(results):
    return [Path(result.source).stem for result in results]


@pytest.mark.parametrize(
    "options", [{}, {"exclusive": True}, {"max_det": 3, "ignore": (0, 0, 90, 60)}, {"tile": 120}]
)
def test_it_finds_what_a_search_of_the_photos_finds(case, index, photos, options):
    for seed, size in enumerate([(200, 150), (128, 128), (400, 90)]):
        Scene(size, seed).picture.save(photos / f"{seed}.png")
    disc = Query.of(mark("52"), "disc", match="kind", unlike=mark("word"))
    queries = [BALL, Query.described("animal"), disc]
    with Detector(case("kinds") / "det.json", "onnxruntime", "fp32", "cpu") as detector:
        index.add(photos, detector, tile=options.get("tile"))
        results = index.search(detector, queries, 0.0, **options | {"tile": None})
        assert sorted(names(results)) == ["0", "1", "2"]
        for result in results:
            wanted = detector.detect(result.source, queries, 0.0, **options)
            got = result.detections
            same_box = np.abs(wanted.xyxy[:, None] - got.xyxy).max(2) < 0.02
            same_score = np.abs(wanted.confidence[:, None] - got.confidence) < 0.03
            same = same_box & same_score & (wanted.class_id[:, None] == got.class_id)
            # Rounding may turn a near tie the other way.
            assert min(same.any(0).mean(), same.any(1).mean()) > 0.85


def test_top_gives_the_best_whatever_their_score_unless_conf_is_given(index, detector, photos):
    for green in (70, 0, 100, 30):
        picture({(1, 2): tinted(green), (3, 0): tinted(green + 10)}).save(photos / f"{green}.png")
    index.add(photos, detector)
    shutil.rmtree(photos)  # words need only the index

    results = index.search(detector, BALL, top=3)
    assert names(results) == ["0", "30", "70"]
    assert [(r.rank, r.below_threshold, len(r.detections)) for r in results] == [
        (1, False, 2),
        (2, False, 2),
        (3, True, 1),
    ]
    for result, green in zip(results, (0, 30, 70), strict=True):
        assert result.detections.xyxy[0] == pytest.approx(box(1, 2), abs=0.01)
        wanted = swatches.score(tinted(green))
        assert result.detections.confidence[0] == pytest.approx(wanted, abs=0.05)
    assert names(index.search(detector, BALL)) == ["0", "30"]
    assert names(index.search(detector, BALL, 0.5, top=3)) == ["0", "30"]
    assert names(index.search(detector, BALL, top=1)) == ["0"]
    with pytest.raises(JnnError, match=r"0\.png is missing"):
        results[0].frame  # noqa: B018


def test_an_edited_file_is_left_out_and_a_missing_one_is_told_of(index, detector, photos):
    for green in (0, 10, 20, 30):
        picture({(1, 2): tinted(green)}).save(photos / f"{green}.png")
    index.add(photos, detector)
    picture().save(photos / "0.png")
    (photos / "10.png").unlink()
    (photos / "20.png").touch()
    results = index.search(detector, BALL, top=3)
    assert names(results) == ["10", "20", "30"]
    edited, missing = results.warnings
    assert f"having changed since they were indexed: {photos / '0.png'}." in edited
    assert f"missing now, or not mounted: {photos / '10.png'}." in missing


@pytest.fixture
def many(index, detector, photos, monkeypatch):
    """300 photos in several segments, of which a shortlist covers little. By name, their logits."""
    monkeypatch.setattr(segments, "FRAMES", 64)
    monkeypatch.setattr(segments, "_LEAST_STORED", 48)
    monkeypatch.setattr(shortlist, "FIRST_DEPTH", 16)
    rng = np.random.default_rng(0)
    logits = {}
    for n in range(300):
        colours = [tuple(each) for each in rng.integers(60, 200, (3, 3)).tolist()]
        cells = {(column, n % 4): colour for column, colour in enumerate(colours)}
        picture(cells).save(photos / f"{n:03}.png")
        logits[f"{n:03}"] = max(map(swatches.logit, colours))
    index.add(photos, detector)
    return logits


def assert_the_best(results, logits, count):
    """But for those that are tied, to within what packing loses."""
    wanted = sorted(logits.values(), reverse=True)[:count]
    assert [logits[name] for name in names(results)] == pytest.approx(wanted, abs=0.25)


def test_a_shortlist_goes_as_deep_as_the_answer_needs(index, detector, many, monkeypatch):
    assert len(Catalogue(index.folder).stored_extents()) == 4
    passing = set(names(index.search(detector, BALL)))
    assert {name for name in many if many[name] > 0.2} <= passing
    assert passing <= {name for name in many if many[name] > -0.2}
    assert_the_best(index.search(detector, BALL, top=120), many, 120)

    read = set()
    frames = Catalogue.frames
    monkeypatch.setattr(Catalogue, "frames", lambda *call: read.update(got := frames(*call)) or got)
    assert_the_best(index.search(detector, BALL, top=5), many, 5)
    assert len(read) < 100


def test_crowded_photos_do_not_crowd_out_the_others(index, detector, photos, monkeypatch):
    monkeypatch.setattr(shortlist, "FIRST_DEPTH", 16)
    for n in range(3):
        crowd = {(column, row): tinted(n) for column in range(4) for row in range(4)}
        picture(crowd).save(photos / f"crowd{n}.png")
    picture({(0, 0): tinted(30)}).save(photos / "lone.png")
    index.add(photos, detector)
    for top in (None, 4):
        assert names(index.search(detector, BALL, top=top))[3:] == ["lone"]


def test_a_negative_example_from_its_photo_lowers_those_like_it(index, detector, photos):
    for green in (0, 40):
        picture({(1, 1): tinted(green)}).save(photos / f"{green}.png")
    picture({(2, 2): tinted(38)}).save(photos / "38.png")
    index.add(photos, detector)
    red = detector.encode(photos / "0.png", box=box(1, 1), match="kind")
    other = detector.encode(photos / "40.png", box=box(1, 1), match="kind")
    refined = replace(red, unlike=other.pictures, unlike_embeddings=other.embeddings)
    assert sorted(names(index.search(detector, red))) == ["0", "38", "40"]
    before, after = (
        {Path(r.source).stem: r.detections.confidence[0] for r in index.search(detector, q, top=3)}
        for q in (red, refined)
    )
    assert after["0"] == pytest.approx(before["0"], abs=0.002)
    assert after["38"] < before["38"] - 0.1


@pytest.mark.parametrize("removed", [10, 200])
def test_removed_photos_never_come_back_from_a_segment(index, detector, photos, many, removed):
    index.search(detector, BALL, top=5)
    for name in sorted(many, key=many.get, reverse=True)[:removed]:
        (photos / f"{name}.png").unlink()
        del many[name]
    index.add(photos, detector)
    assert_the_best(index.search(detector, BALL, top=20), many, 20)


def test_frames_of_a_clip_that_show_the_same_are_one_match_with_its_times(
    index, detector, model, photos
):
    def shot(second):
        flicker = {(3, 3): (128, 128, 128 + 40 * (second % 2))}
        if second in (2, 3, 4, 8):
            return swatches.frame({(1, 1): RED} | flicker)
        if second == 5:
            return swatches.frame({(2, 1): tinted(20)})
        if second == 6:  # the same place, but another object
            return swatches.frame({(2, 1): (250, 180, 150)})
        return swatches.frame()

    clips.write(photos / "clip.mp4", [shot(n // 10) for n in range(120)])
    index.add(photos, detector)
    assert model.frames == 9
    results = index.search(detector, BALL)
    assert sorted(result.times for result in results) == [((2, 5), (8, 9)), ((5, 6),), ((6, 7),)]
    (best,) = index.search(detector, BALL, top=1)
    assert best.to_record()["times"] == [[2, 5], [8, 9]]
    assert best.index == 10 * best.time
    assert best.frame[48, 48].tolist() == pytest.approx(RED[::-1], abs=4)


def test_each_page_is_a_result(index, detector, photos):
    pytest.importorskip("pypdfium2")
    square = pdfs.stream("1 0 0 rg 18 18 18 18 re f")
    pdfs.write(photos / "plan.pdf", ["", "/Contents 3 0 R"], [square])
    index.add(photos, detector, dpi=256)
    (best,) = index.search(detector, BALL, top=1)
    assert (best.index, best.width) == (1, 256)
    assert best.detections.xyxy[0] == pytest.approx([64, 128, 128, 192], abs=0.01)
    assert best.frame[160, 96].tolist() == [0, 0, 255]


def test_an_instance_is_judged_only_in_the_likeliest_pictures(index, model, photos, monkeypatch):
    monkeypatch.setattr(searching, "LEAST_JUDGED", 6)
    for n in range(30):
        picture({(n % 4, 0): (128 - n, 60, 128 + 4 * n)}).save(photos / f"other{n}.png")
    picture({(2, 2): (173, 128, 128)}).save(photos / "paler.png")
    picture({(1, 2): (225, 128, 128)}).save(photos / "rex.png")
    picture({(0, 2): RED}).save(photos / "gone.png")
    with swatches.detector(model) as detector:
        index.add(photos, detector)
        picture().save(photos / "gone.png")
        rex = detector.encode(swatches.swatch(RED), "rex", match="instance")
        before = model.frames
        (found,) = results = index.search(detector, rex)
        assert names(index.search(detector, rex, top=2)) == ["rex", "paler"]
    assert model.frames == before
    assert (Path(found.source).stem, found.detections.xyxy[0].round().tolist()) == (
        "rex",
        list(box(1, 2)),
    )
    assert found.detections.confidence[0] == pytest.approx(
        1 / (1 + np.exp(-hues.logit(3))), abs=0.02
    )
    assert "only the 5 likeliest of 33" in results.warnings[0]
    assert "gone.png is missing, or has changed" in results.warnings[1]
    assert found.warnings[:2] == results.warnings


def test_by_appearance_every_picture_is_searched_until_it_is_stopped(
    index, detector, photos, caplog
):
    for seed in range(4):
        scene = Scene((256, 160), seed)
        if seed % 2:
            scene.put("word", (120, 50 + 10 * seed), 130)
        scene.picture.save(photos / f"{seed}.png")
    index.add(photos, detector)
    word = Query.of(mark("word"), "word")
    with caplog.at_level("INFO", "jnn_deploy"):
        results = index.search(detector, word)
    assert "all 4 pictures are searched, the likeliest first. That takes about" in caplog.text
    assert sorted(names(results)) == ["1", "3"]
    for result in results:
        wanted = detector.detect(result.source, word)
        assert result.detections.to_records() == wanted.to_records()

    stop = threading.Event()
    stopped = index.search(detector, word, stop=stop, progress=lambda done, total: stop.set())
    assert stopped.warnings == ("Stopped after 1 of 4 pictures.",)


def test_by_appearance_the_likeliest_picture_is_searched_first(index, detector, photos):
    for n, colour in enumerate([(60, 128, 200), (128, 200, 60), RED, (128, 60, 128)]):
        picture({(1, 1): colour}).save(photos / f"{n}.png")
    index.add(photos, detector)
    for path in photos.iterdir():
        path.unlink()  # so that each is named in its turn
    warnings = index.search(detector, Query.of(swatches.swatch(RED))).warnings
    assert len(warnings) == 4
    assert "2.png is missing" in warnings[0]


def test_mistakes(index, detector, photos):
    with pytest.raises(JnnError, match="no index in archive"):
        index.search(detector, BALL)
    picture().save(photos / "a.png")
    index.add(photos, detector)
    for options, cause in [
        ({"top": 0}, "top must be"),
        ({"tile": 64}, "tiled when it is made"),
        ({"roi": (0, 0, 9, 9)}, "whole pictures"),
        ({"tpo": 3}, "did you mean top"),
    ]:
        with pytest.raises(JnnError, match=cause):
            index.search(detector, BALL, **options)
    with pytest.raises(JnnError, match="not cameras"):
        index.add("rtsp://127.0.0.1:1/cam", detector)


@pytest.mark.parametrize("seed", range(3))
def test_packing_keeps_a_vector_to_one_step_of_its_bits(seed):
    rng = np.random.default_rng(seed)
    count = 1 + 20 * seed
    vectors = rng.normal(0, 0.05, (count, 512)).astype(np.float32)
    boxes = rng.random((count, 4), np.float32)
    facts = -np.sort(rng.normal(0, 3, (count, 3)), axis=0)
    regions = Regions(boxes, vectors, facts, rng.integers(0, 1634, count))
    packer = Packer(512)
    packed = packer.pack(regions.at(rng.permutation(count)))
    unpacked = packer.unpack([packed])
    bits = np.repeat([16, 6, 4], [4, 24, 20])[:count]
    assert len(packed) == (24 + 512 * bits // 8).sum()
    steps = np.abs(vectors).max(1) * 2 / (2.0 ** np.minimum(bits, 11) - 1)
    assert (np.abs(unpacked.vectors - vectors).max(1) < steps).all()
    np.testing.assert_allclose(unpacked.boxes, boxes, atol=1e-5)
    np.testing.assert_allclose(unpacked.facts, regions.facts, rtol=1e-3, atol=1e-4)
    assert unpacked.nouns.tolist() == regions.nouns.tolist()


def test_an_index_of_format_1_opens(detector, monkeypatch):
    monkeypatch.setattr(segments, "FRAMES", 8)
    monkeypatch.setattr("jnn_deploy.index.archive.model_key", lambda engine: "swatches")
    shutil.copytree(ROOT / "tests" / "formats" / "index-1", "archive")
    results = Index("archive").search(detector, BALL, top=3)
    assert [(Path(r.source).name, r.times) for r in results] == [
        ("clip.mp4", ((1, 2),)),
        ("0.png", ()),
        ("10.png", ()),
    ]
    assert results[2].detections.confidence[0] == pytest.approx(
        swatches.score(tinted(10)), abs=0.02
    )
