"""A saved query has no pixel from outside its box, and gives the results that it gave before."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from jnn_deploy import Detector, JnnError, Query
from jnn_deploy.bundle import open_bundle
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.onnxruntime import OnnxRuntime
from jnn_deploy.methods.queries import Embedding
from jnn_deploy.report.teaching import Teacher
from tests.support import cases
from tests.support.commands import succeeds
from tests.support.marks import Scene

pytest.importorskip("transformers")
BOX = (34, 34, 94, 94)


def scene(size):
    made = Scene(size)
    made.put("52", (64, 64), 60)
    return made.picture


PHOTO, FRAME = scene((160, 128)), scene((200, 128))


@pytest.fixture(scope="module")
def model(case):
    return case("kinds") / "det.json"


@pytest.fixture
def kinds(model, monkeypatch):
    """Its weights are random, so any region is taken to fit the box."""
    monkeypatch.setattr("jnn_deploy.methods.regions.examples._MIN_OVERLAP", 0)
    with Detector(CpuEngine(OnnxRuntime(open_bundle(model), "fp32", 1))) as detector:
        yield detector


def scores(detector, query):
    return detector.detect(FRAME, query, 1e-3).confidence.tolist()


def assert_only_the_box(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["index.json", "0.png"]
        picture = Image.open(io.BytesIO(archive.read("0.png")))
    assert np.array_equal(picture, PHOTO.crop(BOX))
    assert "exif" not in picture.info  # which may hold a thumbnail of the whole photo


def test_it_keeps_its_results_without_its_photo(kinds, tmp_path):
    exif = Image.Exif()
    exif[0x010F] = "a camera"
    PHOTO.save(tmp_path / "photo.png", exif=exif)
    query = kinds.encode(tmp_path / "photo.png", box=BOX, match="kind")
    query.save(tmp_path / "first.jnnq")
    Query.of(tmp_path / "first.jnnq", "renamed").save(tmp_path / "again.jnnq")
    assert_only_the_box(tmp_path / "again.jnnq")
    loaded = Query.load(tmp_path / "again.jnnq")
    alone = Query.of(PHOTO.crop(BOX), match="kind")
    assert scores(kinds, loaded) == scores(kinds, query) != scores(kinds, alone)
    assert scores(kinds, alone.joined(loaded)) == scores(kinds, alone.joined(query))
    assert loaded.warnings == query.warnings == ()


def test_with_no_embedding_for_this_model_the_crop_is_used_and_the_user_told(kinds, tmp_path):
    query = Query.of(PHOTO, box=BOX, match="kind")
    query.save(tmp_path / "early.jnnq")
    assert_only_the_box(tmp_path / "early.jnnq")
    assert "Detector.encode" in query.warnings[0]
    alone = Query.load(tmp_path / "early.jnnq")
    short = Embedding((1.0,), (1.0,))
    foreign = replace(alone, embeddings=({"another model": short},))
    assert scores(kinds, foreign) == scores(kinds, alone)
    assert "another model" in foreign.warnings[0]
    (key,) = kinds.encode(query).embeddings[0]
    with pytest.raises(JnnError, match="damaged"):
        kinds.encode(replace(alone, embeddings=({key: short},)))


def test_teaching_and_triton_drop_the_photo_of_an_older_file(kinds, model, tmp_path, monkeypatch):
    old = tmp_path / "old.jnnq"
    Query.of(PHOTO, box=BOX, match="kind").save(old, surroundings=True)
    wanted = kinds.detect(FRAME, Query.load(old), 1e-3)
    succeeds("export", model, "--triton", tmp_path, "--no-trt", "--query", old)
    monkeypatch.setattr(kinds.engine, "close", lambda: None)
    (taught,), _ = Teacher(kinds, lessons=[]).teach([Query.load(old)])
    taught.save(tmp_path / "taught.jnnq")
    for path in (tmp_path / "taught.jnnq", tmp_path / "jnn/1/queries/0000.jnnq"):
        assert_only_the_box(path)
        cases.assert_same(kinds.detect(FRAME, Query.load(path), 1e-3), wanted)


def test_the_servers_store_and_downloads(kinds, tmp_path):
    from tests.serve.test_server import png, serving

    def found(client):
        return client.post("/detect?conf=0.001", content=png(FRAME)).json()["detections"]

    with serving(kinds, tmp_path) as client:
        client.put("/queries/disc?box=34,34,94,94", content=png(PHOTO))
        client.patch("/queries/disc", json={"match": "kind"})
        before = found(client)
        assert_only_the_box(io.BytesIO(client.get("/queries/disc").content))
        more = client.get("/queries/disc?surroundings=true").content
        assert "surroundings0.png" in zipfile.ZipFile(io.BytesIO(more)).namelist()
    assert_only_the_box(*tmp_path.glob("*.jnnq"))
    with serving(kinds, tmp_path) as client:
        assert found(client) == before != []
