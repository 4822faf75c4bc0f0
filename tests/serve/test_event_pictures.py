"""Each event's picture shows its object, and pictures are kept as long as events are."""

import io

import pytest
from PIL import Image

from jnn_deploy.serve.event_log import KEPT
from jnn_deploy.serve.event_pictures import EventPictures
from tests.serve.test_store import put_red, watching
from tests.support import clips, spots


def test_an_object_that_has_left_is_shown_where_it_last_was_even_after_a_restart(tmp_path):
    scene = [spots.frame((1280, 640), red=(1, 1))]

    def by_type():
        return {record["type"]: record for record in cameras.log.since(0)[0]}

    with watching(tmp_path, scene) as (client, cameras):
        put_red(client)
        clips.until(lambda: "appeared" in by_type(), 60)
        scene[0] = spots.frame((1280, 640))
        clips.until(lambda: "left" in by_type(), 60)
    with watching(tmp_path, scene) as (client, cameras):
        for kind in ("appeared", "left"):
            facts = by_type()[kind]["picture"]
            assert (facts["width"], facts["height"]) == (1280, 640)
            content = client.get(f"/events/pictures/{facts['id']}").content
            picture = Image.open(io.BytesIO(content))
            assert picture.size == (640, 320)
            assert picture.getpixel((240, 120)) == pytest.approx((220, 0, 0), abs=8)
        assert client.get("/events/pictures/unknown").status_code == 404


@pytest.mark.parametrize("is_stored", [True, False])
def test_only_the_latest_are_kept(tmp_path, is_stored):
    pictures = EventPictures(tmp_path / "pictures" if is_stored else None)
    for number in range(KEPT + 2):
        pictures.put(str(number), b"jpeg")
    assert [pictures.get(name) for name in "012"] == [None, None, b"jpeg"]
    assert len(list(tmp_path.glob("pictures/*"))) == (KEPT if is_stored else 0)


def test_a_folder_that_cannot_be_written_stops_nothing(tmp_path, caplog):
    (tmp_path / "pictures").touch()
    pictures = EventPictures(tmp_path / "pictures")
    pictures.put("a", b"jpeg")
    assert pictures.get("a") == b"jpeg"
    assert "cannot be kept" in caplog.text
