"""The real kinds model, which is fetched at the first run."""

import numpy as np
import pytest
from PIL import Image

from jnn_deploy import Detector
from jnn_deploy.bundle.named import MODELS
from tests.slow.scenarios import processes
from tests.support.commands import ROOT
from tests.support.figures import record

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_models")]
SCENE = ROOT / "examples" / "samples" / "scene.png"


def test_words_find_the_box_that_transformers_finds_and_nothing_that_is_absent():
    from transformers import OwlViTForObjectDetection, OwlViTProcessor

    hub = MODELS["kinds"].hub
    photo = Image.open(SCENE).convert("RGB")
    phrases = ["a cardboard box", "a book", "a plastic bag"]
    given = OwlViTProcessor.from_pretrained(hub)(text=[phrases], images=photo, return_tensors="pt")
    theirs = OwlViTForObjectDetection.from_pretrained(hub).requires_grad_(False)(**given)
    centres, sizes = np.hsplit(theirs.pred_boxes[0, theirs.logits[0].argmax(0)].numpy(), 2)
    wanted = np.hstack([centres - sizes / 2, centres + sizes / 2]) * (photo.size * 2)
    with Detector(MODELS["kinds"].manifest(), precision="fp32") as detector:
        ours = [detector.detect(photo, detector.describe(each), 0.05).xyxy[0] for each in phrases]
        assert len(detector.detect(photo, detector.describe("a giraffe"), 0.05)) == 0
    np.testing.assert_allclose(ours, wanted, atol=2)


def test_the_memory_of_a_later_process():
    peak_mb = processes.first_result_by_kind().peak_mb
    record("the first result by kind", peak_mb=peak_mb)
    assert peak_mb < 1200
