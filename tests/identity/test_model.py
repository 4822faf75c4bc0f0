"""`identity` with seeded weights. tests/slow has the real ones."""

import re

import numpy as np
import pytest
from PIL import Image, ImageOps

from jnn_deploy import Detector, Gallery, JnnError, Query, Recognizer
from jnn_deploy.bundle.named import MODELS
from jnn_deploy.engines.choice import open_engine
from jnn_deploy.export import exporting
from jnn_deploy.geometry.rows import logit
from jnn_deploy.imaging.scenes import trimmed
from jnn_deploy.search import gallery_matching
from tests.support import cases, engines, hues, narrow_dino
from tests.support.commands import succeeds
from tests.support.marks import Scene, mark

transformers = pytest.importorskip("transformers")
PHOTOS = [Scene((200, 150), seed).picture for seed in range(12)]


@pytest.fixture(scope="module")
def manifest(case):
    return case("identity") / "rec.json"


@pytest.fixture
def recognizer(manifest):
    with Recognizer(manifest, "onnxruntime", "fp32", "cpu", 1) as opened:
        yield opened


def by_the_model_card(folder, photo, example):
    """The score, a patch at a time, from the hidden states that transformers gives."""
    import torch
    import torch.nn.functional as F

    network = transformers.Dinov2Model.from_pretrained(folder)
    head = narrow_dino.head()

    def described(picture):
        pixels = torch.tensor(np.array(picture.resize((168, 168), Image.Resampling.BILINEAR))) / 255
        scaled = (pixels - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
            [0.229, 0.224, 0.225]
        )
        layers = network(scaled.permute(2, 0, 1)[None], output_hidden_states=True).hidden_states
        second, third, last = (network.layernorm(layer[0]) for layer in layers[2:])
        middle = torch.cat([second, third], 1)[1:]
        levels = (pixels.view(24, 7, 24, 7, 3).mean((1, 3)) + 0.05).log()
        colour = head.colour((levels - levels.mean()).permute(2, 0, 1)).flatten(1).T
        on_object = head.foreground(last[1:]).clamp(0, 1)
        mean = (middle * (on_object + 0.01)).sum(0) / (on_object + 0.01).sum()
        to_background = sorted(F.cosine_similarity(last[:1], head.background.T))
        patches = head.texture(middle) + colour, head.parts(last[1:])
        means = pixels.view(12, 14, 12, 14, 3).mean((1, 3)).flatten(0, 1)
        chroma = torch.stack([(rgb - rgb.mean()) / (rgb.mean() + 0.15) for rgb in means])
        return patches, chroma, on_object[:, 0], head.vector(mean), sum(to_background[-3:]) / 3

    with torch.no_grad():
        seen, seen_chroma, _, seen_vector, seen_hubness = described(photo)
        wanted, chroma, on_object, vector, hubness = described(example)
        similarity = 0.05 * F.cosine_similarity(seen_vector, vector, dim=0)
        similarity -= 0.4 * (seen_hubness + hubness)
        for there, here in zip(seen, wanted, strict=True):
            best = [
                F.cosine_similarity(patch[None], there).max() - max(0, 0.5 - share)
                for patch, share in zip(here, on_object, strict=True)
            ]
            similarity += sum(sorted(best)[-36:]) / 36
        cosines = F.cosine_similarity(wanted[1][:, None], seen[1], dim=2)
        shifts = (20 * cosines).softmax(1) @ seen_chroma - chroma
        shift = (10 * torch.stack(best)).softmax(0) @ shifts
        similarity -= 2.5 * max(0, shift.norm() - 0.27)
    return float(torch.sigmoid(10 * (similarity - 1.7)))


@pytest.mark.parametrize("name", engines.EVERY)
def test_every_engine_gives_the_score_that_the_model_card_describes(manifest, name, request):
    examples = [*PHOTOS[:2], Image.blend(PHOTOS[0], Image.new("RGB", (200, 150), "red"), 0.2)]
    wanted = [by_the_model_card(manifest.parent / "dino", PHOTOS[0], each) for each in examples]
    assert np.ptp(wanted) > 0.05
    engine = engines.opened(name, manifest, request)
    np.testing.assert_allclose(engine.scores(PHOTOS[0], examples)[0], wanted, atol=1e-4)
    engine.close()


def test_int8_is_near_fp32(manifest):
    scores = [
        open_engine(manifest, "onnxruntime", "cpu", precision).scores(PHOTOS[0], PHOTOS[:3])
        for precision in ("fp32", "int8")
    ]
    np.testing.assert_allclose(*scores, atol=0.05)


def test_another_size_of_dinov2_is_refused(manifest):
    with pytest.raises(JnnError, match="another size of DINOv2"):
        Recognizer(manifest.parent / "dino" / "model.safetensors")


def test_a_large_gallery_is_shortlisted_and_the_shortlist_scores_as_before(recognizer, monkeypatch):
    gallery = Gallery(Query(str(number), (photo,)) for number, photo in enumerate(PHOTOS))
    whole = recognizer.score(PHOTOS[5], gallery)
    assert whole.min() > 0
    monkeypatch.setattr(gallery_matching, "SHORTLIST", 3)
    short = recognizer.score(PHOTOS[5], gallery.entries[::-1])[::-1]
    assert np.count_nonzero(short) == 3
    assert whole.argmax() == short.argmax() == 5
    assert short[5] == pytest.approx(whole[5], abs=1e-4)


def test_the_finder_picks_out_a_small_object_and_what_it_misses_loses_three(
    recognizer, monkeypatch
):
    scene = Scene((480, 360))
    scene.put("52", (380, 90), 90)
    gallery = Gallery([Query.of(mark(name), name) for name in ("word", "52")])
    gallery.add(Image.new("RGB", (40, 40), "grey"), "blank")
    photo = scene.picture.resize((960, 720))
    scores = recognizer.score(photo, gallery)
    monkeypatch.setattr(gallery_matching, "_FINDER_WEIGHT", 0)
    gains = logit(scores) - logit(recognizer.score(photo, gallery))
    assert gains[1] > 1
    assert gains[2] == pytest.approx(-3, abs=0.01)
    assert photo.size == (960, 720)


def test_pinned_choices_hold_for_the_finder_too(manifest, caplog):
    engine = open_engine(manifest, "onnxruntime", "cpu", "fp32", 1)
    caplog.set_level("INFO", "jnn_deploy")
    for given in ({"engine": engine}, {"engine": manifest, "precision": "fp32", "threads": 1}):
        with Recognizer(**given) as recognizer:
            recognizer.score(PHOTOS[0], Query("one", (PHOTOS[1],)))
    engines_opened = [line for line in caplog.messages if line.startswith("Engine")]
    assert len(engines_opened) == 3
    assert all("(1 threads), fp32" in line for line in engines_opened)


def test_negative_examples_are_refused_in_a_gallery(recognizer):
    with pytest.raises(JnnError, match="cannot honour unlike"):
        recognizer.score(PHOTOS[0], Query.of(PHOTOS[1], unlike=PHOTOS[2], match="instance"))


def test_jnn_bench_times_it_beside_the_eager_model(manifest, tmp_path):
    given = "--engine", manifest, "--backend", "onnxruntime", "--queries", 2, "--runs", 2
    with narrow_dino.written(tmp_path):
        table = succeeds("bench", *given, "--precision", "fp32").stdout
    assert float(re.search(r"largest score difference (\S+)", table)[1]) < 1e-4


def test_exporting_it_by_name_fetches_kinds_first_and_once(tmp_path, monkeypatch):
    exported = []
    monkeypatch.setenv("JNN_CACHE_DIR", str(tmp_path))

    def export_named(name, hub, job, say):
        exported.append(name)
        MODELS[name].manifest().parent.mkdir(parents=True, exist_ok=True)
        MODELS[name].manifest().touch()

    monkeypatch.setattr(exporting, "_export_named", export_named)
    for _ in range(2):
        exporting.export(MODELS["identity"].manifest(), exporting.Export())
    assert exported == ["kinds", "identity", "identity"]


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_a_photo_may_be_on_its_side_and_the_best_picture_is_given(recognizer, monkeypatch, angle):
    monkeypatch.setattr(gallery_matching, "_UPRIGHT_BONUS", 0)  # seeded weights are less sure
    gallery = [Query("other", (PHOTOS[0],)), Query("right", (PHOTOS[1], PHOTOS[2]))]
    upright = recognizer.match(PHOTOS[2], gallery)[0]
    ((match, picture),) = recognizer.match_pictures(PHOTOS[2].rotate(angle, expand=True), gallery)
    assert match == upright
    assert picture is PHOTOS[2]


def test_a_saved_gallery_is_not_encoded_again(recognizer, tmp_path):
    gallery = Gallery(Query(str(number), (photo,)) for number, photo in enumerate(PHOTOS[:4]))
    wanted = recognizer.score(PHOTOS[1], gallery)
    gallery.save(tmp_path / "all.zip", recognizer)
    roles = []
    recognizer.engine.watch = lambda role, feeds: roles.append(role)
    saved = Gallery.open(tmp_path / "all.zip")
    np.testing.assert_allclose(recognizer.score(PHOTOS[1], saved), wanted, atol=1e-6)
    assert set(roles) == {"frame", "match"}


@pytest.mark.parametrize("ground", ["white", "black", (0, 177, 64), None])
def test_margins_are_cut_off_a_catalogue_picture_and_not_off_a_photo(ground):
    thing = PHOTOS[0].crop((0, 0, 60, 100))
    padded = ImageOps.expand(
        thing if ground else thing.convert("RGBA"), (70, 9, 31, 20), ground or 0
    )
    assert trimmed(padded).tobytes() == thing.tobytes()
    assert trimmed(PHOTOS[0]).size == PHOTOS[0].size


def test_an_instance_may_lie_on_its_side_and_a_cut_out_gets_its_bonus(case, manifest):
    thing = PHOTOS[3].crop((0, 0, 120, 120))
    photo = PHOTOS[7].copy()
    photo.paste(thing.rotate(90), (40, 10))
    kinds = hues.proposing(case("kinds"), [[40, 10, 160, 130]], [3])
    identity = open_engine(manifest, "onnxruntime", "cpu", "fp32")
    (upright,) = identity.scores(thing.rotate(90), [thing.rotate(90)])[0]
    with Detector(cases.finder_engine(), kinds=kinds, identity=identity) as detector:
        scores = [
            detector.detect(photo, Query.of(example, match="instance"), 0.01).confidence[0]
            for example in (thing, ImageOps.expand(thing, 30, "white"))
        ]
    odds = np.divide(scores, np.subtract(1, scores))
    assert scores[0] == pytest.approx(upright, abs=1e-3)
    assert np.log(odds[1] / odds[0]) == pytest.approx(1.25, abs=0.01)
