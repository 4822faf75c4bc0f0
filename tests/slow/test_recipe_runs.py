"""The recipes from end to end, for two steps on drawn data."""

import json

import pytest
from click.testing import CliRunner

from export import narrow_darknet, paper_detection, paper_recognition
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
