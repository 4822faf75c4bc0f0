"""`identity` with seeded weights. tests/slow has the real ones."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from jnn_deploy import Detector, Gallery, JnnError, Query, Recognizer
from jnn_deploy.engines.choice import open_engine
from jnn_deploy.imaging.scenes import trimmed
from jnn_deploy.search import spotting
from tests.support import cases, engines, hues, narrow_dino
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
        return patches, on_object[:, 0], head.vector(mean), sum(to_background[-3:]) / 3

    with torch.no_grad():
        seen, _, seen_vector, seen_commonness = described(photo)
        wanted, on_object, vector, commonness = described(example)
        similarity = 0.2 * F.cosine_similarity(seen_vector, vector, dim=0)
        similarity -= 0.4 * (seen_commonness + commonness)
        for there, here in zip(seen, wanted, strict=True):
            best = [
                F.cosine_similarity(patch[None], there).max() - max(0, 0.5 - share)
                for patch, share in zip(here, on_object, strict=True)
            ]
            similarity += sum(sorted(best)[-36:]) / 36
    return float(torch.sigmoid(10 * (similarity - 1.7)))


@pytest.mark.parametrize("name", engines.EVERY)
def test_every_engine_gives_the_score_that_the_model_card_describes(manifest, name, request):
    wanted = [by_the_model_card(manifest.parent / "dino", PHOTOS[0], each) for each in PHOTOS[:3]]
    assert np.ptp(wanted) > 0.05
    engine = engines.opened(name, manifest, request)
    np.testing.assert_allclose(engine.scores(PHOTOS[0], PHOTOS[:3])[0], wanted, atol=1e-4)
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
    monkeypatch.setattr(spotting, "SHORTLIST", 3)
    short = recognizer.score(PHOTOS[5], gallery)
    assert np.count_nonzero(short) == 3
    assert whole.argmax() == short.argmax() == 5
    assert short[5] == pytest.approx(whole[5], abs=1e-4)


def test_the_finder_picks_out_a_small_object_and_a_blank_entry_does_no_harm(recognizer):
    scene = Scene((480, 360))
    scene.put("52", (380, 90), 90)
    gallery = Gallery([Query.of(mark(name), name) for name in ("word", "87", "52")])
    gallery.add(Image.new("RGB", (40, 40), "grey"), "blank")
    photo = scene.picture.resize((960, 720))
    assert recognizer.match(photo, gallery)[0].name == "52"
    assert photo.size == (960, 720)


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
