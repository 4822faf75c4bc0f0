"""The Cameras screen: events, outages, and lines and zones."""

import io
from datetime import datetime

import pytest
from PIL import Image

from jnn_deploy.video import Line
from tests.support import clips, spots
from tests.support.browser import BOTH_WIDTHS, answer, layout_faults
from tests.support.server_page import (
    Feed,
    Network,
    add_box,
    click_at,
    drag,
    encoded,
    expect,
    expect_error,
    fail,
    opened_page,
    page_server,
    screenshot,
    settle,
)

pytestmark = [pytest.mark.slow, BOTH_WIDTHS]
SIZE = (320, 240)
BAY = [(40, 30), (200, 30), (200, 150), (40, 150)]
YARD_SIZE = (160, 120)


@pytest.fixture
def feeds():
    return {"door": Feed(spots.frame(SIZE, red=(1, 1))), "yard": Feed(spots.frame(YARD_SIZE))}


@pytest.fixture
def client(feeds):
    fence = Line((10, 100), (150, 100), source="yard")
    with page_server(spots.detector(), feeds, lines={"fence": fence}) as opened:
        clips.until(lambda: all(source["width"] for source in opened.get("/sources").json()))
        yield opened


def door(client):
    return client.get("/sources").json()[0]


def occupy_bay(client):
    client.put("/sources/door/places", json={"zones": {"bay": {"points": BAY}}})
    client.put("/queries/red", content=encoded(spots.query("red").pictures[0]))
    clips.until(lambda: door(client)["totals"]["bay"])


def click_corners(page, corners):
    for corner in corners:
        click_at(page, *corner)


def test_an_event_has_its_date_and_a_picture_of_its_object(client, feeds, width):
    year = datetime.now().year
    with opened_page(client, width) as page:
        add_box(page, (90, 70, 150, 110), "red")
        page.select_option("#tool", "zone")
        click_corners(page, BAY)
        page.fill("#place-name", "bay")
        page.click("#close-zone")
        expect(page.locator("#events")).to_contain_text("entered bay")
        expect(page.locator("#places")).to_contain_text("1 entered, 0 exited")
        screenshot(page, "server-cameras")

        page.click("#queries [title=Remove]")
        feeds["door"].pixels = spots.frame(SIZE)
        event = page.locator("#events li", has_text="entered bay")
        assert any(str(each) in event.inner_text() for each in (year, datetime.now().year))
        event.get_by_role("button").click()
        picture = page.locator("#event-picture svg")
        expect(picture.locator("image[href]")).to_be_visible()
        expect(picture.locator("polygon")).to_have_count(2)  # its zone and its box
        assert layout_faults(page) == []
        shown = Image.open(io.BytesIO(picture.screenshot())).convert("RGB")
        scale = min(shown.width / SIZE[0], shown.height / SIZE[1])
        middle_of_cell = shown.width / 2 - 40 * scale, shown.height / 2 - 30 * scale
        assert shown.getpixel(middle_of_cell) == pytest.approx((220, 0, 0), abs=12)
        page.get_by_role("button", name="Close").click()


def test_an_offline_camera_is_marked_on_its_tile_and_on_its_picture(client, feeds, width):
    occupy_bay(client)
    with opened_page(client, width) as page:
        outages = page.locator("#wall .outage")
        expect(page.locator("#queries .found")).to_have_text("1 found")
        pixels = feeds["door"].pixels
        feeds["door"].pixels = None
        expect(outages).to_have_text(["Offline", ""])
        expect(page.locator("#outage")).to_have_text("Offline")
        expect(page.locator("#queries .found")).to_have_text("")
        screenshot(page, "server-offline")
        assert layout_faults(page) == []
        feeds["door"].pixels = pixels
        expect(outages).to_have_text(["", ""])

        listing = Network(page, "GET", "sources")
        listing.fail_all()
        expect(outages).to_have_text(["No connection"] * 2)
        listing.pass_all()
        expect(page.locator("#outage")).to_be_hidden()
        Network(page, "GET", "snapshot")  # which are never answered
        expect(page.locator("#outage")).to_have_text("No picture")


def test_a_lines_arrow_points_the_way_that_counts_as_forward(client, width):
    with opened_page(client, width) as page:
        page.select_option("#tool", "line")
        drag(page, (240, 220, 240, 20))
        expect(page.locator("#places .name")).to_have_text("line 1")
        points = page.locator("#marks .arrow polyline").get_attribute("points")
    tip = tuple(map(float, points.split()[1].split(",")))
    # Going up the picture, the right hand is to the east.
    assert tip[0] > 250
    assert Line(*door(client)["places"]["lines"]["line 1"]).distance(tip) > 0


def test_a_region_that_takes_a_name_starts_at_0_and_removing_asks(client, width):
    occupy_bay(client)
    with opened_page(client, width) as page:
        page.click("#places [title=Remove]")
        expect(page.locator(".question")).to_contain_text("1 entered")
        answer(page, "Cancel")
        page.select_option("#tool", "line")
        page.fill("#place-name", "bay")
        drag(page, (240, 20, 240, 220))
        answer(page, "Cancel")
        assert door(client)["totals"] == {"bay": {"entered": 1}}
        drag(page, (240, 20, 240, 220))
        answer(page, "Replace it")
        expect(page.locator("#places .totals")).to_have_text("0 forward, 0 back")
        assert (door(client)["totals"], door(client)["places"]["zones"]) == ({"bay": {}}, {})

        changes = Network(page, "PATCH", "places")
        page.click("#places [title=Remove]")
        answer(page, "Remove")
        fail(changes.next())
        expect_error(page, "#places [title=Remove]", "It went wrong.")
        changes.pass_all()
        page.click("#places [title=Remove]")
        answer(page, "Remove")
        expect(page.locator("#places li")).to_have_count(0)

        page.select_option("#camera", "yard")
        page.fill("#place-name", "fence")
        drag(page, (20, 20, 120, 40))
        expect_error(page, "#place-name", "when the server started")


def test_regions_that_are_drawn_during_a_save_are_all_kept(client, width):
    with opened_page(client, width) as page:
        changes = Network(page, "PATCH", "places")
        page.select_option("#tool", "line")
        drag(page, (240, 20, 240, 220))
        first = changes.next()
        drag(page, (280, 20, 280, 220))
        page.select_option("#tool", "zone")
        page.fill("#place-name", "bay")
        click_corners(page, BAY[:2])
        client.patch("/sources/door/places", json={"name": "other", "line": [[9, 9], [9, 99]]})
        first.continue_()
        fail(changes.next())
        expect_error(page, "#place-name", "was not saved")
        page.get_by_role("button", name="Try again").click()
        changes.next().continue_()
        expect(page.locator("#places .name")).to_have_text(["other", "line 1", "line 2"])
        click_corners(page, [(300, 200)])
        page.click("#corner-undo")
        click_corners(page, BAY[2:])
        page.click("#close-zone")
        fail(changes.next())
        expect_error(page, "#close-zone", "It went wrong.")

        for camera in ("yard", "door"):
            page.select_option("#camera", camera)
        changes.pass_all()
        page.click("#close-zone")
        expect(page.locator("#places li")).to_have_count(4)
    corners = door(client)["places"]["zones"]["bay"]["points"]
    assert corners == [pytest.approx(corner, abs=1.5) for corner in BAY]


def test_a_late_frame_of_the_last_camera_is_not_shown_for_the_next(client, width):
    with opened_page(client, width) as page:
        expect(page.locator("#sheet")).to_be_visible()
        frames = Network(page, "GET", r"snapshot\?plain=true")
        late = frames.next()
        page.locator("#wall button", has_text="yard").click()
        expect(page.locator("#sheet")).to_be_hidden()
        late.continue_()
        settle(page)
        expect(page.locator("#sheet")).to_be_hidden()
        frames.pass_all()
        expect(page.locator("#marks")).to_have_attribute("viewBox", "0 0 160 120")


def test_a_slow_start_does_not_change_the_screen_that_the_user_chose(client, width):
    with opened_page(client, width) as page:
        health = Network(page, "GET", "health")
        page.reload()
        page.click("#mode-count")
        health.pass_all()
        expect(page.locator("#mode-watch")).to_be_visible()
        expect(page.locator("#total")).to_be_visible()
