"""Changing one line or zone, and which totals a name keeps."""

import json

import pytest

from jnn_deploy.events.event import Observation, TrackedBox
from jnn_deploy.events.regions import Regions
from jnn_deploy.video import Events, Zone
from tests.serve.test_store import BAY, door, put_red, watching
from tests.support import clips

PLACES = "/sources/door/places"
LINE = [[50, 0], [50, 60]]
FAR_ZONE = {"points": [[45, 45], [60, 45], [60, 60]]}


@pytest.fixture
def client(tmp_path):
    """One object has entered the bay."""
    with watching(tmp_path) as (opened, _):
        opened.put(PLACES, json=BAY)
        put_red(opened)
        clips.until(lambda: door(opened)["totals"]["bay"], 60)
        yield opened


def test_one_region_is_changed_and_the_others_keep_their_totals(client):
    only_new = {"If-None-Match": "*"}
    facts = client.patch(PLACES, json={"name": "gate", "line": LINE}, headers=only_new).json()
    assert facts["totals"] == {"gate": {}, "bay": {"entered": 1}}
    taken = client.patch(PLACES, json={"name": "bay", "line": LINE}, headers=only_new)
    assert taken.status_code == 412
    for wrong in ({}, {"line": LINE, "zone": FAR_ZONE}, {"lin": LINE}):
        assert client.patch(PLACES, json={"name": "bay", **wrong}).status_code == 422
    assert client.patch(PLACES, json={"name": "bay", "line": [[1, 1], [1, 1]]}).status_code == 400
    assert door(client)["totals"] == facts["totals"]

    facts = client.patch(PLACES, json={"name": "bay", "zone": FAR_ZONE}).json()
    assert facts["totals"] == {"gate": {}, "bay": {}}
    facts = client.patch(PLACES, json={"name": "bay", "zone": None}).json()
    assert facts["places"] == {"lines": {"gate": LINE}, "zones": {}}


def test_a_put_keeps_the_totals_of_a_moved_zone_but_not_for_a_line_of_its_name(client):
    moved = client.put(PLACES, json={"zones": {"bay": FAR_ZONE}})
    assert moved.json()["totals"] == {"bay": {"entered": 1}}
    assert client.put(PLACES, json={"lines": {"bay": LINE}}).json()["totals"] == {"bay": {}}


def test_totals_that_an_earlier_run_left_by_a_name_do_not_return(tmp_path):
    (tmp_path / "totals.json").write_text(json.dumps({"door": {"totals": {"gate": {"back": 7}}}}))
    with watching(tmp_path) as (client, _):
        assert client.put(PLACES, json={"lines": {"gate": LINE}}).json()["totals"] == {"gate": {}}


@pytest.mark.parametrize("successor", [{}, {"bay": Zone(FAR_ZONE["points"])}])
def test_an_object_that_is_lost_later_gives_no_event_of_a_removed_zone(successor):
    events = Events()
    events.regions_by_source["door"] = Regions(zones={"bay": Zone(BAY["zones"]["bay"]["points"])})

    def observe(frame, boxes, lost=()):
        now = Observation("door", frame, frame / 10, 0.1, (64, 64), boxes, lost=lost)
        return [event.type for event in events.observe(now)]

    standing = [TrackedBox(1, "red", (16, 16, 32, 32))]
    assert observe(0, standing) + observe(1, standing) == ["appeared", "entered"]
    observe(2, [])
    events.regions_by_source["door"] = Regions(zones=successor)
    assert observe(3, [], lost=[1]) == ["left"]
