import zipfile

import numpy as np
import pytest
import torch

from jnn_deploy import Gallery, JnnError, Recognizer
from jnn_deploy.imaging.images import to_picture
from jnn_deploy.imaging.preprocess import prepare
from jnn_deploy.models.checkpoint import load_model
from tests.support import datasets
from tests.support.commands import ROOT


@pytest.fixture
def folder(tmp_path):
    return datasets.class_folders(tmp_path) / "set0"


def eager(checkpoint, image, folder):
    """Each class's best score, a pair at a time."""
    model = load_model(checkpoint).model

    def one(path):
        return torch.tensor(prepare(to_picture(path), model.frame_input))[None]

    return [
        max(model(one(image), [one(p)]).item() for p in each.iterdir())
        for each in sorted(folder.iterdir())
    ]


@pytest.mark.parametrize("family", ["koch", "alexnet-jnn"])
def test_a_gallery_in_chunks_as_it_changes(case, folder, family):
    image, gallery = case(family) / "target.png", Gallery.open(folder)
    wanted = eager(case(family) / "ckpt.pt", image, folder)
    with Recognizer(case(family) / "rec.json", precision="fp32") as recognizer:
        recognizer.engine.max_queries = 2
        np.testing.assert_allclose(recognizer.score(image, gallery), wanted, atol=1e-5)
        gallery.remove("class0")
        np.testing.assert_allclose(recognizer.score(image, gallery), wanted[1:], atol=1e-5)
        for path in (folder / "class0").iterdir():
            gallery.add(path, "back")
        np.testing.assert_allclose(recognizer.score(image, gallery), np.roll(wanted, -1), atol=1e-5)
        second = sorted(wanted)[1]
        matches = recognizer.match(image, gallery, top=9, threshold=second - 1e-5)
    assert [m.name for m in matches] == [
        ["back", "class2", "class4"][n] for n in np.argsort(wanted)[::-1]
    ]
    assert [m.known for m in matches] == [True, True, False]


def test_saved_vectors_serve_their_own_model_only(case, folder, tmp_path):
    image = case("koch") / "target.png"
    with Recognizer(case("koch") / "rec.json") as recognizer:
        Gallery.open(folder).save(tmp_path / "saved.jnng", recognizer)
    for family, encodings in (("koch", 0), ("vgg", 9)):
        with Recognizer(case(family) / "rec.json", precision="fp32") as recognizer:
            calls = []
            recognizer.engine.watch = lambda role, feeds, calls=calls: calls.append(role)
            scores = recognizer.score(image, Gallery.open(tmp_path / "saved.jnng"))
        np.testing.assert_allclose(
            scores, eager(case(family) / "ckpt.pt", image, folder), atol=1e-5
        )
        assert calls.count("query") == encodings


def test_pictures_in_a_sub_folder_of_a_class_are_not_left_out_quietly(folder, caplog):
    deeper = folder / "class0" / "from behind"
    deeper.mkdir()
    (folder / "class0" / "0.png").rename(deeper / "0.png")
    assert len(Gallery.open(folder)["class0"].pictures) == 2
    assert f"Skipped, being a sub-folder of a sub-folder: {deeper}." in caplog.text


def test_mistakes(case, folder):
    with (
        Recognizer(case("koch") / "rec.json") as recognizer,
        pytest.raises(JnnError, match="empty"),
    ):
        recognizer.score(case("koch") / "target.png", Gallery())
    with pytest.raises(JnnError, match="no entry named 'cat'"):
        Gallery.open(folder).remove("cat")
    with pytest.raises(JnnError, match="not a saved gallery"):
        Gallery.open(folder / "class0" / "0.png")


def test_a_gallery_whose_vectors_have_a_broken_header(tmp_path):
    with (
        zipfile.ZipFile(ROOT / "tests" / "formats" / "1" / "gallery.zip") as sound,
        zipfile.ZipFile(tmp_path / "gallery.zip", "w") as broken,
    ):
        for name in sound.namelist():
            content = sound.read(name)
            broken.writestr(name, content.replace(b"), }", b"(, }") if ".npy" in name else content)
    with pytest.raises(JnnError, match="is damaged"):
        Gallery.load(tmp_path / "gallery.zip")
