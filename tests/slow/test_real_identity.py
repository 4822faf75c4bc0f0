"""The real identity model, which is fetched at the first run."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from jnn_deploy import Detector, Query, Recognizer
from tests.support import plain
from tests.support.commands import ROOT, succeeds

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_models")]
SAMPLES = ROOT / "examples" / "samples"
BOX_IN_SCENE = [89, 160, 285, 299]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_sample_box_is_found_among_other_boxes_and_not_once_it_is_covered(precision):
    scene = Image.open(SAMPLES / "scene.png").convert("RGB")
    with Detector(precision=precision) as detector:
        box = Query.of(SAMPLES / "box.png", match="instance")
        (found,) = detector.detect(scene, box).xyxy
        assert plain.iou(found, np.array(BOX_IN_SCENE)) > 0.6
        scene.paste("grey", BOX_IN_SCENE)
        assert len(detector.detect(scene, box)) == 0


def test_jnn_match_names_the_box_in_the_scene_and_knows_no_other_photo(tmp_path):
    gallery = tmp_path / "gallery"
    gallery.mkdir()
    shutil.copy(SAMPLES / "box.png", gallery)
    ImageOps.invert(Image.open(SAMPLES / "box.png").convert("RGB")).save(gallery / "negative.png")
    photos = SAMPLES / "scene.png", SAMPLES / "board.jpg"
    lines = succeeds("match", "--gallery", gallery, *photos, "--jsonl", "-").stdout.splitlines()
    assert [json.loads(line)["name"] for line in lines] == ["box", "unknown"]


def test_the_same_box_in_another_colour_is_another_box():
    grey = Image.open(SAMPLES / "box.png").convert("L")
    red, blue = (ImageOps.colorize(grey, "black", colour) for colour in ("red", "blue"))
    with Recognizer() as recognizer:
        assert recognizer.match(red.rotate(90, expand=True), Query.of(red))[0].known
        assert not recognizer.match(blue, Query.of(red))[0].known
