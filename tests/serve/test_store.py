"""The store: where it is by default, bad files in it, and totals over a restart."""

import json
import shutil
import time
from contextlib import contextmanager

import pytest

from jnn_deploy import JnnError, Query
from jnn_deploy.options.search import Search
from jnn_deploy.outputs.event_sink import EventSink
from jnn_deploy.video import Events, Source
from tests.serve.test_server import FRAME, GREEN, RED, boxes, serving
from tests.support import clips, spots
from tests.support.commands import refuses, succeeds

pytest.importorskip("fastapi")
from fastapi.testclient import TestClient

from jnn_deploy.serve.app import make_app
from jnn_deploy.serve.cameras import Cameras
from jnn_deploy.serve.folder import claimed
from jnn_deploy.serve.guard import Limits
from jnn_deploy.serve.service import Service
from jnn_deploy.serve.store import Store

BAY = {"zones": {"bay": {"points": [[0, 0], [40, 0], [40, 40], [0, 40]]}}}


def listed(client):
    return {query["name"]: query["conf"] for query in client.get("/queries").json()}


@pytest.fixture
def command(tmp_path, monkeypatch):
    """command(act, *flags) runs jnn-serve, and gives what `act` makes of a client of it."""
    monkeypatch.setenv("JNN_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setattr("jnn_deploy.detector.Detector", spots_only)

    def run(act, *flags):
        outcome = []

        def serve(service, *where):
            with TestClient(make_app(service), "http://127.0.0.1") as client:
                outcome.append(act(client))

        monkeypatch.setattr("jnn_deploy.serve.run.serve", serve)
        succeeds("serve", *flags)
        return outcome[0]

    return run


def spots_only(*arguments, **choices):
    return spots.detector()


def put_red(client):
    assert client.put("/queries/red", content=RED).status_code == 201


def test_each_port_has_a_store_by_default(command, tmp_path):
    command(put_red, "--no-store")
    assert not (tmp_path / "state").exists()
    command(put_red)
    assert command(listed) == {"red": None}
    assert command(listed, "--port", 8001) == command(listed, "--no-store") == {}
    assert "--no-store" in refuses("serve", "--store", tmp_path, "--no-store")


def test_two_servers_never_share_a_store(command, tmp_path):
    with claimed(tmp_path, "127.0.0.1", 8000):
        assert "another jnn-serve" in refuses("serve", "--store", tmp_path, "--port", 8001)
    assert command(listed, "--store", tmp_path) == {}
    for second in (("127.0.0.1", 0), ("::1", 0)):
        with claimed(None, "127.0.0.1", 0) as one, claimed(None, *second) as other:
            assert one != other
    (tmp_path / "file").touch()
    with pytest.raises(JnnError, match="--no-store"), claimed(tmp_path / "file/store", "", 1):
        pass


def test_a_change_to_a_given_query_holds_until_it_is_given_otherwise(command, tmp_path):
    red, green = tmp_path / "red.png", tmp_path / "green.png"
    red.write_bytes(RED)
    green.write_bytes(GREEN)
    given = "--query", red, "--query", green

    def change(client):
        assert client.patch("/queries/red", json={"conf": 0.8}).status_code == 200
        assert client.delete("/queries/green").status_code == 204

    command(change, *given)
    assert command(listed, *given) == {"red": 0.8, "green": None}
    assert command(listed, *given, "--conf", "red=0.3") == {"red": 0.3, "green": None}


def test_bad_queries_stop_nothing_and_are_not_lost(tmp_path, caplog):
    with serving(folder=tmp_path) as client:
        client.put("/queries/green", content=GREEN)
        (cut,) = tmp_path.glob("*.jnnq")
        put_red(client)
    cut.write_bytes(cut.read_bytes()[:99])
    (tmp_path / "empty.jnnq").touch()
    (tmp_path / "folder.jnnq").mkdir()
    Query.described("a dog", "dog").save(tmp_path / "dog.jnnq")  # there is no kinds model
    Query.of(spots.query("blue"), rotation=30).save(tmp_path / "blue.jnnq")  # nor one that turns
    before = {path: path.read_bytes() for path in tmp_path.glob("*.jnnq") if path.is_file()}
    with serving(folder=tmp_path) as client:
        reply = client.post("/detect", content=FRAME)
        assert list(boxes(reply)) == ["red"]
        assert "jnn-export kinds" in " ".join(reply.json()["warnings"])
        assert "jnn-export kinds" in client.post("/detect?query=dog", content=FRAME).text
        warned = {query["name"]: bool(query["warnings"]) for query in client.get("/queries").json()}
        assert warned == {"red": False, "blue": True, "dog": True}
        assert client.get("/queries/dog").status_code == 200
        assert client.put("/queries/green", content=GREEN).status_code == 201
        assert all(path.read_bytes() == content for path, content in before.items())
        assert client.patch("/queries/blue", json={"rotation": 0}).json()["warnings"] == []
    assert all(name in caplog.text for name in (cut.name, "empty.jnnq", "folder.jnnq", "'dog'"))
    with serving(folder=tmp_path) as client:
        assert set(boxes(client.post("/detect", content=FRAME))) == {"red", "green"}


@contextmanager
def watching(folder, scene=None):
    """A camera that shows `scene[0]`, or else a red object that stands in the bay."""

    def camera():
        while True:
            time.sleep(0.01)
            yield scene[0] if scene else spots.frame(red=(1, 1))

    detector = spots.detector()
    store = Store(folder)
    sources = {"door": Source(camera(), live=True)}
    cameras = Cameras(detector, sources, store, {}, lambda tell: EventSink(Events(), tell=tell))
    service = Service(detector, store, Search(), Limits(), cameras)
    with TestClient(make_app(service), "http://127.0.0.1") as client:
        yield client, cameras


def door(client):
    return client.get("/sources").json()[0]


def test_totals_outlast_a_stop_and_a_kill_and_go_with_their_zone(tmp_path):
    with watching(tmp_path / "stopped") as (client, _):
        client.put("/sources/door/places", json=BAY)
        put_red(client)
        clips.until(lambda: door(client)["totals"]["bay"], 60)
        shutil.copytree(tmp_path / "stopped", tmp_path / "killed", ignore=lambda *_: [".lock"])
    for name in ("stopped", "killed"):
        with watching(tmp_path / name) as (client, cameras):
            clips.until(lambda: door(client)["frames"] > 5, 60)
            assert door(client)["totals"] == {"bay": {"entered": 1}}
            assert cameras.latest["door"].detections.tracker_id.tolist() == [2]
            client.put("/sources/door/places", json={})
        assert json.loads((tmp_path / name / "totals.json").read_text())["door"]["totals"] == {}


@pytest.mark.parametrize(
    "content", [b"", b'{"cut\n', b"\xff\0\n", b"5\n", b'{"door": {"lines": 1, "totals": 1}}\n']
)
def test_other_bad_files_stop_no_camera_and_are_kept(tmp_path, content):
    names = ["places.json", "totals.json", ".order.json", ".changed.json"]
    for name in [*names, "events.jsonl"]:
        (tmp_path / name).write_bytes(content)
    Query.described("a dog").save(tmp_path / "dog.jnnq")
    with watching(tmp_path) as (client, _):
        client.put("/sources/door/places", json=BAY)
        put_red(client)
        clips.until(lambda: door(client)["totals"]["bay"], 60)
    assert [(tmp_path / f"{name}.damaged").read_bytes() for name in names] == [content] * 4
