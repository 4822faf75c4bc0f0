"""The Archive screen, on an index of coloured cells."""

import pytest

from jnn_deploy import Index
from tests.support.browser import BOTH_WIDTHS
from tests.support.server_page import (
    TERMINAL_TALK,
    Network,
    drag,
    expect,
    expect_error,
    fail,
    give_file,
    opened_page,
    page_server,
    screenshot,
    settle,
)
from tests.support.swatches import RED, box, picture, tinted

pytestmark = [pytest.mark.slow, BOTH_WIDTHS]


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for green in (0, 10, 20, 90):
        picture({(1, 1): tinted(green)}).save(folder / f"{green}.png")
    return folder


@pytest.fixture
def client(with_kinds, photos, tmp_path):
    pytest.importorskip("faiss")
    with Index(tmp_path / "archive") as index:
        index.add(photos, with_kinds)
        with page_server(with_kinds, index=index) as opened:
            yield opened


def search_for(page, words):
    page.fill("#words", words)
    page.keyboard.press("Enter")


def expect_outcome(page, text):
    expect(page.locator("#archive-status")).to_contain_text(text)


def test_a_new_search_can_be_undone_with_all_its_refinements(client, width):
    with opened_page(client, width) as page:
        search_for(page, "a red ball")
        expect_outcome(page, "3 matches")
        page.locator(".match").first.get_by_text("More like this").dblclick()
        expect(page.locator(".chip image[href]")).to_have_count(1)
        page.locator(".match.weak").get_by_text("Not this").click()
        matches = page.locator("#archive-matches:not([inert]) .match")
        expect(matches).not_to_have_count(0)
        refined = matches.all_text_contents()
        page.locator(".match .open").first.click()
        drag(page, box(1, 1))
        expect(page.locator(".chip")).to_have_text(["Like✕"])
        page.click("#archive-undo button")
        expect(page.locator(".chip")).to_have_text(["Like✕", "Not✕"])
        expect(page.locator("#words")).to_have_value("a red ball")
        expect(matches).to_have_text(refined)
        screenshot(page, "server-archive")


def test_late_replies_replace_neither_matches_nor_the_picture(client, width):
    with opened_page(client, width) as page:
        searches = Network(page, "POST", "index/search")
        search_for(page, "a cat")
        earlier = searches.next()
        search_for(page, "a red ball")
        fail(searches.next())
        expect_error(page, "#words", "It went wrong.")
        searches.pass_all()
        page.get_by_role("button", name="Try again").click()
        expect_outcome(page, "3 matches")
        earlier.fulfill(json={"pictures": 0, "matches": [], "warnings": []})

        decoding = Network(page, "POST", "picture")
        give_file(page, "#open", "late.png", picture({(0, 0): RED}).resize((300, 300)))
        late = decoding.next()
        page.locator(".match .open").first.click()
        expect(page.locator("#status")).to_contain_text("0.png")
        late.continue_()
        settle(page)
        assert page.get_attribute("#marks", "viewBox") == "0 0 128 128"
        expect(page.locator(".match")).to_have_count(4)


def test_its_warnings_and_errors_are_worded_for_the_page(client, photos, width):
    (photos / "0.png").unlink()
    with opened_page(client, width) as page:
        search_for(page, "a red ball")
        expect(page.locator("#archive-warnings")).to_contain_text("0.png")
        page.locator(".match .open").first.click()
        expect(page.locator("#status")).to_contain_text("is missing")
        expect(page.locator("#status")).to_be_in_viewport()
        assert not TERMINAL_TALK.search(page.inner_text("body"))
        search_for(page, "a cat, a dog")
        expect_error(page, "#words", "make a query of each. For one object")
        search_for(page, "no helmet")
        expect_error(page, "#words", "say only what is to be seen")
