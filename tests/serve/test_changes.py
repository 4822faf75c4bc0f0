"""Removing one example, and changes that are refused if the query is not as expected."""

import io

import pytest
from PIL import ExifTags, Image

from jnn_deploy import Detector
from tests.serve.test_server import FRAME, GREEN, RED, boxes, png, serving
from tests.support import cases
from tests.support.marks import mark


def opened(reply):
    return Image.open(io.BytesIO(reply.content))


def test_one_picture_is_removed_for_good_but_never_the_last(tmp_path):
    with serving(folder=tmp_path) as client:
        client.put("/queries/a", files=[("picture", ("a", RED)), ("picture", ("b", GREEN))])
        second = client.get("/queries/a?thumbnail=true&picture=1")
        assert opened(second).getpixel((0, 0)) == (0, 220, 0)
        assert client.get("/queries/a?thumbnail=true&picture=2").status_code == 400
        for wrong in ({"remove_picture": 2}, {"remove_words": 0}, {"remove_unlike": 0}):
            assert "has no" in client.patch("/queries/a", json=wrong).json()["cause"]
        assert client.patch("/queries/a", json={"remove_picture": 0}).json()["examples"] == 1
        assert "no example" in client.patch("/queries/a", json={"remove_picture": 0}).text
    with serving(folder=tmp_path) as client:
        assert boxes(client.post("/detect", content=FRAME)) == {"a": [32, 48, 48, 63]}


def test_one_negative_example_is_removed():
    parts = [("picture", "52"), ("unlike", "38"), ("unlike", "word")]
    files = [(field, ("a", png(mark(name)))) for field, name in parts]
    with serving(Detector(cases.finder_engine())) as client:
        client.put("/queries/a", files=files)
        facts = client.patch("/queries/a", json={"remove_unlike": 0, "conf": 0.7}).json()
        assert (facts["examples"], facts["unlike"], facts["conf"]) == (1, 1, 0.7)
        assert opened(client.get("/queries/a?thumbnail=true&unlike=0")).size == (160, 53)


def test_a_change_is_refused_if_the_query_is_not_as_the_client_expects():
    only_new = {"If-None-Match": "*"}
    with serving() as client:
        first = client.put("/queries/a", content=RED, headers=only_new).json()
        assert client.put("/queries/a", content=GREEN, headers=only_new).status_code == 412
        as_first = {"If-Match": first["version"]}
        second = client.patch("/queries/a", json={"conf": 0.7}, headers=as_first).json()
        for reply in (
            client.put("/queries/a?add=true", content=GREEN, headers=as_first),
            client.put("/queries/b", content=GREEN, headers=as_first),
            client.patch("/queries/a", json={"conf": 0.2}, headers=as_first),
            client.delete("/queries/a", headers=as_first),
            client.get("/queries/a?thumbnail=true", headers=as_first),
        ):
            assert reply.status_code == 412
        assert client.get("/queries").json() == [second]
        quoted = {"If-Match": f'"{second["version"]}"'}
        assert client.delete("/queries/a", headers=quoted).status_code == 204


@pytest.mark.parametrize(("parameters", "size"), [({}, (100, 200)), ({"side": 50}, (25, 50))])
def test_a_converted_picture_is_upright_and_tells_its_full_size(parameters, size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    content = io.BytesIO()
    Image.new("RGB", (200, 100)).save(content, "WEBP", exif=exif)
    with serving() as client:
        reply = client.post("/picture", params=parameters, content=content.getvalue())
    assert (opened(reply).size, reply.headers["Picture-Size"]) == (size, "100x200")
