"""The recipes from end to end, for two steps on drawn data."""

import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from export import identity_head, narrow_darknet, paper_detection, paper_recognition
from jnn_deploy.models.identity.head import Description, Tokens
from tests.support import datasets

pytestmark = pytest.mark.slow


def results(recipe, folder, *args):
    brief = ["--out", folder / "out", "--epochs", 1, "--steps", 2, "--batch", 4, "--workers", 0]
    done = CliRunner().invoke(
        recipe.main, [str(x) for x in (*args, *brief)], catch_exceptions=False
    )
    assert done.exit_code == 0, done.stderr
    return json.loads((folder / "out" / "results.json").read_text())


def test_detection(tmp_path):
    train, test = (datasets.voc(tmp_path / n, 24, ["cat", "dog", "bus"]) for n in ("train", "test"))
    found = results(
        paper_detection,
        tmp_path,
        "voc",
        "--train",
        train,
        "--test",
        test,
        "--width",
        2,
        "--size",
        64,
    )
    assert {"unseen, all pairs", "seen, positive pairs"} < found["voc"].keys()


def test_recognition(tmp_path):
    classes = datasets.class_folders(tmp_path / "classes", 12)
    found = results(paper_recognition, tmp_path, "--train", classes, "--width", 4, "--episodes", 20)
    assert list(found) == ["alexnet-jnn-0", "alexnet-siamese-0"]


def test_the_narrow_darknet_scores_the_same_after_export(tmp_path):
    datasets.pasting_folders(tmp_path)["patterns"].rename(tmp_path / "emoji")
    found = results(narrow_darknet, tmp_path, tmp_path, "--scenes", 8)
    assert found["exported, right query"] == pytest.approx(found["checkpoint, right query"], abs=1)


def test_the_identity_head_learns_what_stays_the_same_in_views_of_an_object(monkeypatch):
    """On made-up tokens, in which half of the features are of the object and half are noise.

    The noise is a little stronger, so the head starts on it, and tells few objects apart untrained.
    """
    monkeypatch.setattr(identity_head, "_BRANDS", 20)
    monkeypatch.setattr(identity_head, "_STEPS", 300)
    torch.manual_seed(0)

    def tokens(objects, views):
        own = torch.randn(objects, 1, 16, 128).expand(-1, views, -1, -1).flatten(0, 1)
        seen = own + 0.1 * torch.randn_like(own)
        middle = torch.cat([seen, 1.35 * torch.randn_like(own)] * 2, -1)
        last = torch.randn(len(own), 16, 256)
        return Tokens(middle, last, last.mean(1), torch.full((len(own), 3, 8, 8), 0.5))

    views = tokens(80, 3)
    material = identity_head.Material(
        views=views,
        masks=torch.ones(240, 16),
        families=np.arange(80) // 2,
        background=tokens(400, 1),
        objects=tokens(40, 1),
        cut_outs=tokens(40, 1),
        same_class=~torch.eye(40, dtype=torch.bool),
    )
    head = identity_head.fitted_head(material)
    unseen = tokens(20, 2)
    with torch.no_grad():
        first, second = (
            head.describe(identity_head.select(unseen, slice(n, None, 2))) for n in (0, 1)
        )
        scores = head.logits(Description(*(x[:, None] for x in first)), second)
    assert (scores.argmax(1) == torch.arange(20)).float().mean() >= 0.9
    assert ((scores > 0) & ~torch.eye(20, dtype=torch.bool)).float().mean() < 0.05
