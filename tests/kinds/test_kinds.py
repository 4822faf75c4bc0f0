"""A narrow OWL-ViT with seeded weights, against transformers. tests/slow has the real weights."""

import json

import numpy as np
import pytest

from jnn_deploy import Detector, JnnError, Query
from jnn_deploy._support.machine import has_dot_products
from jnn_deploy.bundle import open_bundle
from jnn_deploy.engines.choice import open_engine
from jnn_deploy.engines.contract import Handle
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.onnxruntime import OnnxRuntime
from jnn_deploy.geometry.rows import make_rows
from jnn_deploy.video import Source
from tests.support import cases, clips, engines
from tests.support.commands import python, refuses, succeeds
from tests.support.marks import Scene, mark

transformers = pytest.importorskip("transformers")
DISC = Query.of(mark("52"), "disc", match="kind")
BALL = Query.described("a red ball")


@pytest.fixture(scope="module")
def folder(case):
    return case("kinds")


@pytest.fixture(scope="module")
def kinds(folder):
    with Detector(CpuEngine(OnnxRuntime(open_bundle(folder / "det.json"), "fp32", 1))) as detector:
        yield detector


def scene(size=(128, 128)):
    made = Scene(size)
    made.put("52", (64, 64), 60)
    return made


def test_boxes_and_logits_for_words_are_those_of_transformers(folder, kinds):
    import torch
    from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

    picture = scene().picture
    words = "a red ball"
    model = transformers.OwlViTForObjectDetection.from_pretrained(folder / "owl")
    tokens = transformers.AutoTokenizer.from_pretrained(folder / "owl")(
        [words], return_tensors="pt"
    )
    mean = OPENAI_CLIP_MEAN
    spread = OPENAI_CLIP_STD
    pixels = torch.tensor((np.asarray(picture) / 255 - mean) / spread).float().permute(2, 0, 1)
    with torch.no_grad():
        wanted = model(**tokens, pixel_values=pixels[None])
    regions = kinds.engine.run("frame", {"frames": np.asarray(picture)[None]})
    centre, size = np.split(wanted.pred_boxes[0].numpy(), 2, 1)
    corners = np.hstack([centre - size / 2, centre + size / 2])
    np.testing.assert_allclose(regions["boxes"], corners, atol=1e-4)
    ids = np.zeros((1, 24), np.int32)
    ids[0, : tokens.input_ids.shape[1]] = tokens.input_ids[0]
    (vector,) = kinds.engine.run("text", {"tokens": ids})["words"]
    shift, scale, _ = regions["facts"].T
    logits = (regions["vectors"] @ vector + shift) * scale
    np.testing.assert_allclose(logits, wanted.logits[0, :, 0], atol=1e-3)


@pytest.mark.parametrize("name", [name for name in engines.EVERY if name != "onnxruntime"])
def test_every_engine_gives_the_same(folder, kinds, name, request):
    engine = engines.opened(name, folder / "det.json", request)
    frame = scene((300, 200)).pixels
    options = {"roi": (10, 0, 300, 200), "tile": 200}
    wanted = kinds.detect(frame, [DISC, BALL], 1e-3, **options)
    assert len(wanted) > 3
    with Detector(engine) as detector:
        for _ in range(3):
            cases.assert_same(detector.detect(frame, [DISC, BALL], 1e-3, **options), wanted, 0.1)


def test_matches_mix_in_one_call_and_a_model_that_no_query_needs_is_not_opened(kinds):
    frame = scene().pixels
    own = Query.of(mark("52"), "own")
    with Detector(cases.finder_engine(), kinds="missing.json") as detector:
        assert detector.detect(frame, own).names == ["own"]
        with pytest.raises(JnnError, match=r"missing\.json"):
            detector.detect(frame, BALL)
    engine = CpuEngine(OnnxRuntime(kinds.engine.backend.bundle, "fp32", 1))
    with Detector(cases.finder_engine(), kinds=engine) as detector:
        ball = Query.of(BALL, conf=1e-3)
        found = detector.detect(frame, [own, ball])
        cases.assert_same(found[found.class_id == 0], detector.detect(frame, own))
        np.testing.assert_allclose(found[found.class_id == 1].xyxy, kinds.detect(frame, ball).xyxy)


def finding(kinds, boxes, logits):
    """An engine for kinds that gives these boxes for any frame, and keeps its `jobs`."""
    engine = CpuEngine(OnnxRuntime(kinds.engine.backend.bundle, "fp32", 1))
    zeros = np.zeros(len(boxes), int)
    rows = make_rows(np.float32(boxes), np.float32(logits), zeros, zeros)
    engine.jobs = []

    def submit(frames, bound, job, stream=None):
        engine.jobs.append(job)
        return Handle([rows for _ in frames])

    engine.submit = submit
    return engine


def test_counting_by_kind_drops_other_sizes_and_what_the_user_rejected(kinds):
    example = [34, 34, 94, 94]
    similar = [200, 40, 270, 110]
    too_small = [120, 10, 135, 25]
    too_large = [300, 10, 490, 200]
    rejected = [100, 200, 160, 260]
    engine = finding(kinds, [example, similar, too_small, too_large, rejected], [5, 4, 3, 2, 1])
    photo = scene((600, 300)).picture
    with Detector(cases.finder_engine(), kinds=engine) as detector:
        found = detector.count(photo, [example], match="kind", name="disc")
        assert found.xyxy.tolist() == [example, similar, rejected]
        assert found.names == ["disc"] * 3
        found = detector.count(photo, [example], [np.add(rejected, 3)], match="kind")
        assert found.xyxy.tolist() == [example, similar]
    assert {job.search.tile for job in engine.jobs} == {9 * 60}


def flock(seed=0):
    """Boxes on a grid: 60 objects that score as a crowd does, and then 120 of background."""
    rng = np.random.default_rng(seed)
    corners = 30 * np.argwhere(np.ones((15, 12))) + 4
    logits = np.concatenate([rng.normal(-3.5, 0.5, 60), rng.normal(-7.5, 0.5, 120)])
    order = np.argsort(-logits)
    return np.hstack([corners, corners + 24])[order], logits[order]


def test_counting_by_kind_finds_a_crowd_that_scores_low_and_keeps_the_drawn_boxes(kinds):
    boxes, logits = flock()
    missed = [470, 100, 494, 124]
    photo = scene((500, 400)).picture
    query = Query.of(photo, box=boxes[30], match="kind")

    def counted(logits, example, unlike=()):
        with Detector(cases.finder_engine(), kinds=finding(kinds, boxes, logits)) as detector:
            found = detector.count(photo, example, unlike, match="kind")
        assert (found.confidence > 0.5).all()
        return sorted(found.xyxy.tolist())

    wanted = boxes[:60].tolist()
    assert counted(logits, [boxes[30]]) == sorted(wanted)
    assert counted(logits, [boxes[30], missed]) == sorted([*wanted, missed])
    assert counted(logits, [boxes[30]], [boxes[0]]) == sorted(wanted[1:])
    assert counted(logits, query) == sorted(wanted)
    with Detector(cases.finder_engine(), kinds=finding(kinds, boxes, logits - 1.5)) as detector:
        found = detector.count(photo, query)  # a crowd of something else
    assert len(found) == 0
    assert "About 60 objects" in found.warnings[0]


def test_counting_by_kind_joins_the_parts_of_a_large_photo_and_tells_of_its_limit(kinds):
    photo = scene((1500, 200)).picture
    engine = finding(kinds, [[100, 100, 120, 120]], [3])
    with Detector(cases.finder_engine(), kinds=engine) as detector:
        found = detector.count(photo, [(100, 100, 120, 120)], match="kind")
        assert (len(found), found.warnings) == (len(engine.jobs), ())
        assert found.xyxy[:, 0].max() > 1000
        found = detector.count(scene((2400, 2400)).picture, [(60, 60, 68, 68)], match="kind")
        assert "1,024 tiles" in found.warnings[0]


def test_a_model_for_kinds_counts_what_a_tiled_search_finds(kinds):
    photo = scene((500, 200)).picture
    query = Query.of(photo, "disc", 1e-3, box=(44, 44, 84, 84))
    limits = {"tile": 9 * 40, "min_size": 0.35 * 40, "max_size": 2.5 * 40}
    wanted = kinds.detect(photo, query, iou=0.35, **limits)
    assert 0 < len(wanted) != len(kinds.detect(photo, query, iou=0.35))
    cases.assert_same(kinds.count(photo, query), wanted)


def test_a_saved_query_keeps_its_words_and_if_asked_its_surroundings(kinds, tmp_path):
    query = Query.of(scene().picture, "x", box=(34, 34, 94, 94), words=["a disc"])
    query.save(tmp_path / "x.jnnq", surroundings=True)
    again = Query.load(tmp_path / "x.jnnq")
    frame = scene((200, 128)).pixels
    assert (again.match, again.words) == ("kind", ("a disc",))
    cases.assert_same(kinds.detect(frame, again, 1e-3), kinds.detect(frame, query, 1e-3))


def test_long_words_and_the_finders_options_are_refused(kinds):
    with pytest.raises(JnnError, match="fewer words"):
        kinds.describe("many words " * 20)
    with pytest.raises(JnnError, match="cannot honour rotation"):
        kinds.encode(mark("52"), rotation=90)


def test_the_commands_run_it_with_no_torch_and_name_a_missing_model(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mark("52").save("disc.png")
    clips.write("a.mp4", [scene().pixels] * 4)
    assert "jnn-export kinds" in refuses(
        "detect", "--backend", "onnxruntime", "--text", "a dog", "a.mp4"
    )
    code = "import sys; sys.modules.update(torch=None, transformers=None);"
    code += "from jnn_deploy.cli.detect import main; main()"
    flags = (
        "--backend onnxruntime --query disc.png --text ball a.mp4 --track --conf 0.001 --jsonl -"
    )
    lines = python(code, "--engine", folder / "det.json", *flags.split()).splitlines()
    assert [json.loads(line)["searched"] for line in lines] == [True, False, False, True]
    assert all(json.loads(line)["detections"] for line in lines)


def test_a_standalone_file_gives_the_run_times_boxes(folder, kinds, tmp_path):
    import onnxruntime

    flags = "--standalone --text ball --frame-size 160x128 --conf 0.001 --out".split()
    succeeds("export", folder / "det.json", *flags, tmp_path)
    session = onnxruntime.InferenceSession(
        tmp_path / "det.standalone.onnx", providers=["CPUExecutionProvider"]
    )
    frame = scene((160, 128)).pixels
    (given,) = session.get_inputs()
    boxes = session.run(None, {given.name: frame.reshape(given.shape)})[0].reshape(-1, 4)
    wanted = kinds.detect(frame, Query.described("ball"), 1e-3)
    np.testing.assert_allclose(boxes[:1], wanted.xyxy[:1], atol=2)


@pytest.fixture(scope="module")
def rounded(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("rounded")
    succeeds("export", folder / "det.json", "--int8", "--no-trt", "--out", out)
    return out / "det.json"


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("vnni", [False, True])
def test_int8_needs_no_calibration_and_stays_near_fp32(rounded, kinds, monkeypatch, backend, vnni):
    if vnni and not has_dot_products():
        pytest.skip("this CPU has no VNNI, so those sums would saturate")
    monkeypatch.setattr(f"jnn_deploy.engines.{backend}.has_dot_products", lambda: vnni)
    both = open_engine(rounded, backend, "cpu", "int8", 1), kinds.engine
    frames = {"frames": np.asarray(scene().picture)[None]}
    ours, exact = (engine.run("frame", frames)["vectors"] for engine in both)
    assert 0.99 < (ours * exact).sum(1).min() < 1 - 1e-6


def test_words_alone_never_open_the_finder(kinds):
    with Detector(kinds=kinds.engine) as detector:
        photo = scene().pixels
        found = detector.detect(photo, BALL, conf=0.01)
        (result,) = detector.stream([photo], BALL, conf=0.01)
        assert detector.awaits_use
    wanted = kinds.detect(photo, BALL, conf=0.01)
    np.testing.assert_array_equal(found.xyxy, wanted.xyxy)
    np.testing.assert_array_equal(result.detections.xyxy, wanted.xyxy)


def test_brief_showings_are_found_again_once_a_streams_words_are_removed(kinds):
    empty = Scene((320, 200))
    shown = Scene((320, 200))
    shown.put("52", (200, 100), 48)
    wanted = [n for n in range(40) if n % 7 >= 5]
    frames = [(shown if n in wanted else empty).pixels for n in range(40)]
    with Detector(cases.finder_engine(), kinds=kinds.engine) as detector:
        stream = detector.stream(Source(frames, fps=10), [BALL, Query.of(mark("52"))])
        stream.remove(BALL)
        assert [result.index for result in stream if result.detections] == wanted
