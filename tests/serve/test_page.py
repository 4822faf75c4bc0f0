"""The server's page in Chromium: the short set. tests/slow/server_page has the rest."""

import pytest

from jnn_deploy import Detector
from tests.support import cases
from tests.support.browser import PHONE_FIRST, answer
from tests.support.marks import Scene, tray
from tests.support.server_page import (
    DISC,
    PLATE,
    Feed,
    Network,
    add_box,
    click_at,
    drag,
    expect,
    expect_error,
    fail,
    give_file,
    open_picture,
    opened_page,
    page_server,
    plates,
    remove_queries,
    settle,
    stored,
    submit_name,
)

pytestmark = PHONE_FIRST


@pytest.fixture(scope="module")
def shared_server():
    feeds = {"door": Feed(Scene((240, 136)).pixels, seconds=0.5)}
    with page_server(Detector(cases.finder_engine()), feeds) as client:
        yield client


@pytest.fixture
def client(shared_server):
    yield shared_server
    remove_queries(shared_server)


def test_a_taken_name_is_asked_about_and_an_example_can_be_removed(client, width):
    with opened_page(client, width, "find") as page:
        open_picture(page, plates().picture)
        add_box(page, PLATE, "plate")
        found = page.locator("#queries .found")
        expect(found).to_have_text("3 found")
        drag(page, DISC)
        submit_name(page, "plate")
        answer(page, "Add to it")
        expect(found).to_have_text("4 found")
        page.click("#queries summary")
        page.get_by_label("Remove this example").first.click()
        expect(found).to_have_text("1 found")
        page.click("#restore")
        expect(found).to_have_text("4 found")


def test_what_is_done_during_a_save_is_kept_and_an_error_is_beside_its_control(client, width):
    with opened_page(client, width, "find") as page:
        open_picture(page, plates().picture)
        saves = Network(page, "PUT", "queries/-")
        drag(page, PLATE)
        submit_name(page, "plate")
        first = saves.next()
        drag(page, DISC)
        first.continue_()
        expect(page.locator("#queries .name")).to_have_text(["plate"])
        expect(page.locator("#preview")).to_be_visible()
        submit_name(page, "disc")
        fail(saves.next())
        expect_error(page, "#add", "It went wrong.")

        changes = Network(page, "PATCH", "queries/-")
        page.click("#queries summary")
        page.fill("[name=conf]", "0.6")
        page.press("[name=rotation]", "Control+a")
        page.keyboard.press("9")
        changes.pass_all()
        expect(page.locator("#queries summary")).to_contain_text("own threshold 0.6")
        page.keyboard.press("0")
        page.keyboard.press("Tab")
        expect(page.locator("#query-undo")).to_contain_text("rotation")
    assert (stored(client)["plate"]["conf"], stored(client)["plate"]["rotation"]) == (0.6, 90)


def test_the_later_of_two_files_is_counted_and_undo_reverses_each_step(client, width):
    picture, _, box = tray(36, 14)
    with opened_page(client, width, "count") as page:
        decoding = Network(page, "POST", "picture")
        give_file(page, "#open", "earlier.png", plates().picture)
        earlier = decoding.next()
        decoding.pass_all()
        open_picture(page, picture)
        earlier.continue_()
        settle(page)
        total = page.locator("#total:not(.stale)")
        drag(page, box)
        expect(total).to_have_text("14")
        for count in ("15", "14"):
            click_at(page, 480, 135, slip=7)
            expect(total).to_have_text(count)
        for count in ("15", "14"):
            page.click("#count-undo")
            expect(total).to_have_text(count)


def test_a_line_with_a_zones_name_is_asked_about(client, width):
    zones = {"bay": {"points": [[10, 10], [90, 10], [90, 90]], "dwell": None}}
    client.put("/sources/door/places", json={"zones": zones})
    with opened_page(client, width) as page:
        page.select_option("#tool", "line")
        page.fill("#place-name", "bay")
        drag(page, (120, 20, 120, 120))
        answer(page, "Cancel")
        expect(page.locator("#place-name")).to_have_value("bay")
        assert client.get("/sources").json()[0]["places"]["zones"] == zones
        drag(page, (120, 20, 120, 120))
        answer(page, "Replace it")
        expect(page.locator("#places .totals")).to_have_text("0 forward, 0 back")
        expect(page.locator("#marks .arrow")).to_have_count(1)
