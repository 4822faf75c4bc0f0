"""The one suite that every engine passes."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from jnn_deploy import Detector, Query, Recognizer
from jnn_deploy.bundle import SHIPPED, SHIPPED_WEIGHTS
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.gpu import buckets
from jnn_deploy.engines.torch import Torch, WithoutTf32
from jnn_deploy.imaging.preprocess import prepare, prepare_all
from jnn_deploy.models.checkpoint import load_model
from tests.reference.make_case import image, write_case
from tests.support import cases, engines, marks, plain


@pytest.fixture(params=[*engines.EVERY, "winograd"])
def start(request, tmp_path, monkeypatch):
    """start(folder): this engine on that folder's bundle, in FP32."""
    monkeypatch.setattr(buckets, "FIRST_CAPACITY", 8)  # so that the finder must ask for more
    yield lambda folder: engines.opened(request.param, cases.manifest(folder), request)
    shutil.rmtree(tmp_path)


def test_the_authors_detector_gives_what_their_code_gives(start, case):
    out = case("authors-detector")
    with Detector(start(out)) as detector:
        engine = detector.engine
        stems = ("query", "other")
        bound = engine.bind([[engine.encode(Image.open(out / f"{stem}.png"))] for stem in stems])
        heads = engine.forward(
            prepare(Image.open(out / "target.png"), engine.manifest.frame_input)[None], bound
        )
        for stem, head in zip(stems, heads[0], strict=True):
            wanted = np.load(cases.EXPECTED / f"authors-detector.{stem}.head.npy")
            np.testing.assert_allclose(head.reshape(wanted.shape), wanted, atol=1e-3)
        cases.assert_original_boxes(detector, out)


def test_the_authors_recognizer_as_a_checkpoint(tmp_path):
    write_case("authors-recognizer", tmp_path)
    wanted = cases.expected("authors-recognizer")
    with Recognizer(tmp_path / "ckpt.pt", device="cpu") as recognizer:
        examples = [recognizer.encode(tmp_path / f"{stem}.png") for stem in wanted]
        scores = recognizer.score(tmp_path / "target.png", examples)
    np.testing.assert_allclose(scores, [x["probability_same"] for x in wanted.values()], atol=1e-4)


@pytest.mark.parametrize(
    "name", [pytest.param("authors-recognizer", marks=pytest.mark.slow), "koch-batchnorm"]
)
def test_the_published_recognizers_give_what_their_code_gives(start, case, name):
    out = case(name)
    wanted = cases.expected(name)
    with Recognizer(start(out)) as recognizer:
        examples = [recognizer.encode(out / f"{stem}.png") for stem in wanted]
        scores = recognizer.score(out / "target.png", examples)
    np.testing.assert_allclose(scores, [x["probability_same"] for x in wanted.values()], atol=1e-4)


@pytest.mark.parametrize("family", cases.NARROW)
def test_every_family_on_a_batch_in_chunks(start, case, family):
    model = load_model(case(family) / "ckpt.pt").model
    engine = start(case(family))
    engine.max_queries = 2
    examples = [image(40 + 9 * n, 50, n) for n in range(3)]
    queries = [torch.tensor(x) for x in prepare_all(examples, model.query_inputs).values()]
    bound = engine.bind([[engine.encode(picture)] for picture in examples])
    for size in ((160, 90), (70, 110)):
        frames = np.stack([prepare(image(*size, n), model.frame_input) for n in range(2)])
        wanted = model(torch.tensor(frames), queries).detach()
        np.testing.assert_allclose(
            engine.forward(frames, bound), wanted, atol=1e-3 if wanted.ndim > 2 else 1e-4
        )


def test_boxes_follow_changes_of_query_size_and_threshold(start, case):
    model = load_model(case("darknet") / "ckpt.pt").model
    pictures = [image(50, 40, n) for n in range(3)]
    anchors = np.tile(model.settings.anchors, (3, 1, 1))
    with Detector(start(case("darknet"))) as detector:
        one = detector.encode(pictures[0], "one")
        two = detector.encode(pictures[1:], "two")
        steps = [
            ([one], 200),
            ([one], 200),
            ([one], 200),
            ([two, one], 200),
            ([one], 131),
            ([one], 200),
        ]
        for number, (queries, width) in enumerate(steps * 2):
            frames = [image(width, 150, number), image(90, 120, number)]
            conf = 0.3 + number / 100
            examples = [picture for query in queries for picture in query.pictures]
            owners = [n for n, query in enumerate(queries) for _ in query.pictures]
            feed = torch.tensor(prepare_all(examples, model.query_inputs)["query"])
            all_found = detector.detect_batch(frames, queries, conf, exclusive=False)
            for frame, found in zip(frames, all_found, strict=True):
                head = (
                    model(
                        torch.tensor(
                            np.array(frame.resize((128, frame.height)).resize((128, 128)))
                        )[None],
                        [feed],
                    )[0]
                    .detach()
                    .numpy()
                )
                rows = [
                    [*row[:5], owners[row[5]]]
                    for row in plain.decode(head, anchors, frame.size, conf)
                ]
                wanted = plain.nms(rows, 0.45)
                assert len(wanted) > 0
                assert found.class_id.tolist() == wanted[:, 5].tolist()
                np.testing.assert_allclose(found.xyxy, wanted[:, :4], atol=0.05)


@pytest.mark.parametrize("options", [{"tile": 90}, {"roi": (20, 30, 150, 400), "exclusive": True}])
def test_tiles_and_regions_agree_with_the_checkpoint(start, case, options):
    out = case("correlation")
    found = []
    for engine in (start(out), out / "ckpt.pt"):
        with Detector(engine, device="cpu") as detector:
            queries = [detector.encode(out / f"{stem}.png") for stem in ("query", "other")]
            scores = detector.engine.scores(Image.open(out / "target.png"), queries[0].pictures)
            conf = float(np.format_float_scientific(np.quantile(scores, 0.97), 0))
            found.append(detector.detect(out / "target.png", queries, min(conf, 0.99), **options))
    assert len(found[1]) > 0
    order = [np.lexsort((*each.xyxy.round().T, each.class_id)) for each in found]
    cases.assert_same(found[0][order[0]], found[1][order[1]], pixels=0.1)


def test_eight_threads_get_the_results_of_one(start, case):
    frames = [image(100 + 20 * (n % 3), 90, n) for n in range(24)]
    with Detector(start(case("darknet"))) as detector:
        queries = [detector.encode(image(40, 40, n)) for n in range(2)]

        def detect(n):
            return detector.detect(frames[n], queries[n % 2], 0.6)

        alone = list(map(detect, range(24)))
        with ThreadPoolExecutor(8) as pool:
            for found, wanted in zip(pool.map(detect, range(24)), alone, strict=True):
                cases.assert_same(found, wanted)


def test_submitted_work_can_be_waited_for_in_any_order_and_after_closing(start, case):
    frames = [np.array(image(100, 90, n)) for n in range(5)]
    with Detector(start(case("darknet"))) as detector:
        query = detector.encode(image(40, 40, 9))
        wanted = [detector.detect(frame, query) for frame in frames]
        pending = [detector.submit(frame, query) for frame in frames]
        for frame in frames:
            frame[:] = 0
    for handle, each in zip(pending[::-1], wanted[::-1], strict=True):
        cases.assert_same(handle.wait(), each)


@pytest.mark.parametrize(
    "options",
    [{"exclusive": True}, {"roi": (9, 7, 400, 200), "min_size": 30, "ignore": [(0, 0, 110, 110)]}],
)
def test_the_finder_gives_what_its_eager_form_gives(start, eager_finder, options):
    scene = marks.Scene((321, 215))
    (
        scene.put("38", (60, 60), 44),
        scene.put("88", (170, 70), 70),
        scene.put("word", (210, 160), 90, 40),
    )
    queries = [
        Query.of(marks.mark("38"), "38", unlike=marks.mark("33")),
        Query.of(marks.mark("88"), "88"),
        Query.of(marks.mark("word"), "word", rotation=50),
    ]
    wanted = eager_finder.detect(scene.pixels, queries, **options)
    wanted = wanted[np.argsort(wanted.class_id)]
    assert {"88", "word"} <= set(wanted.names)
    with Detector(start(SHIPPED.parent)) as detector:
        for found in detector.detect_batch([scene.pixels] * 2, queries, **options):
            found = found[np.argsort(found.class_id)]  # the best two scores are nearly equal
            assert found.names == wanted.names
            np.testing.assert_allclose(found.corners, wanted.corners, atol=0.5)
            np.testing.assert_allclose(found.confidence, wanted.confidence, atol=0.01)


@pytest.fixture(scope="session")
def eager_finder():
    return Detector(CpuEngine(Torch(load_model(SHIPPED_WEIGHTS).model, "fp32", 1, split=False)))


def test_fp32_on_a_gpu_leaves_torchs_own_switches_alone(request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    x = torch.rand(1, 3, 9, 9)
    layer = torch.nn.Conv2d(3, 4, 3, 2, 1)
    dense = torch.nn.Linear(5, 2)
    with WithoutTf32():
        found = dense(layer(x)) @ torch.ones(2, 1)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    torch.testing.assert_close(found, dense(layer(x)) @ torch.ones(2, 1))
