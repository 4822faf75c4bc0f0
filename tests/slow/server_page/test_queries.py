"""Making, changing and removing queries on the server's page."""

import pytest
from PIL import Image

from jnn_deploy import Query
from jnn_deploy.serve.store import Store
from tests.support import spots
from tests.support.browser import BOTH_WIDTHS, answer, layout_faults
from tests.support.marks import mark
from tests.support.server_page import (
    DISC,
    PLATE,
    Network,
    add_box,
    downloaded,
    drag,
    encoded,
    expect,
    expect_error,
    fail,
    give_file,
    open_picture,
    opened_page,
    page_server,
    plates,
    screenshot,
    settle,
    stored,
    submit_name,
)

pytestmark = [pytest.mark.slow, BOTH_WIDTHS]


def put(client, name, picture="word", **settings):
    reply = client.put(f"/queries/{name}", params=settings, content=encoded(mark(picture)))
    reply.raise_for_status()


def example_sizes(client, name, folder):
    (folder / "stored.jnnq").write_bytes(client.get(f"/queries/{name}").content)
    return [picture.size for picture in Query.load(folder / "stored.jnnq").pictures]


def test_words_under_a_taken_name_are_asked_about_and_can_be_taken_out(with_kinds, width):
    with page_server(with_kinds) as client, opened_page(client, width) as page:
        open_picture(page, plates().picture)
        add_box(page, PLATE, "plate")
        before = stored(client)
        page.select_option("#match", "words")
        submit_name(page, "plate")
        expect(page.locator(".question")).to_contain_text("no longer by appearance")
        assert layout_faults(page) == []
        answer(page, "Cancel")
        expect(page.locator("#name")).to_have_value("plate")
        assert stored(client) == before

        page.click("#add")
        answer(page, "Add to it")
        expect(page.locator("#queries summary")).to_contain_text("by kind")
        page.click("#queries summary")
        screenshot(page, "server-examples")
        page.locator(".chip", has_text="“plate”").get_by_role("button").click()
        answer(page, "By appearance")
        expect(page.locator("#queries summary")).to_have_text("1 example")
        expect(page.locator("#queries .found")).to_have_text("3 found")
        assert stored(client) == before


def test_another_file_under_a_taken_name_can_replace_it_and_be_undone(client, width, tmp_path):
    put(client, "café", conf=0.7)
    with opened_page(client, width) as page:
        give_file(page, "#pick", "cafe\N{COMBINING ACUTE ACCENT}.png", mark("52"))
        expect(page.locator("#preview")).to_be_visible()
        page.click("#add")
        answer(page, "Replace it")
        expect(page.locator("#query-undo")).to_contain_text("Replaced")
        assert example_sizes(client, "café", tmp_path) == [(128, 128)]
        page.click("#restore")
        expect(page.locator("#queries summary")).to_contain_text("own threshold 0.7")
        assert example_sizes(client, "café", tmp_path) == [(240, 80)]


def test_a_name_that_another_client_has_just_taken_is_asked_about(client, width):
    with opened_page(client, width) as page:
        open_picture(page, plates().picture)
        saves = Network(page, "PUT", "queries/-")
        drag(page, DISC)
        submit_name(page, "a")
        held = saves.next()
        put(client, "a")
        before = stored(client)
        saves.pass_all()
        held.continue_()
        answer(page, "Cancel")
        expect(page.locator("#preview")).to_be_visible()
        assert stored(client) == before


def test_each_removal_is_undone_whole_even_after_a_failure(client, width):
    with opened_page(client, width) as page:
        open_picture(page, plates().picture)
        for name in ("..", "<b>plate", "__proto__"):
            add_box(page, PLATE, name)
        before = stored(client)
        names = page.locator("#queries .name")
        page.locator("#queries [title=Remove]").first.dblclick()
        expect(names).to_have_text(["<b>plate", "__proto__"])
        page.locator("#queries [title=Remove]").first.click()
        expect(names).to_have_text(["__proto__"])
        saves = Network(page, "PUT", "queries/-")
        page.click("#restore")
        fail(saves.next())
        expect_error(page, "#restore", "It went wrong.")
        saves.pass_all()
        for count in (2, 3):
            page.click("#restore")
            expect(names).to_have_count(count)
        assert stored(client) == before
        client.delete("/queries/-", headers={"Query-Name": ".."})
        expect(names).to_have_count(2)


def test_undo_asks_before_it_overwrites_a_newer_query(client, width):
    put(client, "a")
    with opened_page(client, width) as page:
        page.click("#queries [title=Remove]")
        expect(page.locator("#queries li")).to_have_count(0)
        put(client, "a", "52")
        expect(page.locator("#queries li")).to_have_count(1)
        before = stored(client)
        page.click("#restore")
        answer(page, "Cancel")
        expect(page.locator("#restore")).to_be_enabled()
        assert stored(client) == before


def test_a_query_that_cannot_be_put_back_is_asked_about(width, tmp_path):
    Query.described("a dog", "dog").save(tmp_path / "dog.jnnq")  # there is no kinds model
    with (
        page_server(spots.detector(), store=Store(tmp_path)) as client,
        opened_page(client, width) as page,
    ):
        expect(page.locator("#queries .warning")).to_contain_text("ask whoever runs the server")
        page.click("#queries [title=Remove]")
        answer(page, "Cancel")
        assert list(stored(client)) == ["dog"]


def test_a_list_from_before_a_change_does_not_take_it_back(client, width):
    put(client, "a")
    with opened_page(client, width) as page:
        expect(page.locator("#queries li")).to_have_count(1)
        listing = Network(page, "GET", "queries").next()
        stale = listing.fetch()
        page.click("#queries [title=Remove]")
        expect(page.locator("#queries li")).to_have_count(0)
        listing.fulfill(response=stale)
        settle(page)
        assert page.locator("#queries li").count() == 0


def test_typing_outlasts_slow_saves_and_other_clients_changes(client, width):
    put(client, "a")
    with opened_page(client, width) as page:
        page.click("#queries summary")
        changes = Network(page, "PATCH", "queries/-")
        page.fill("[name=rotation]", "4")
        page.keyboard.press("Enter")
        first = changes.next()
        page.keyboard.press("Backspace")
        page.keyboard.press("9")
        first.continue_()
        put(client, "b", "52")
        expect(page.locator("#queries li")).to_have_count(2)
        expect(page.locator("#query-undo")).to_contain_text("rotation")
        page.keyboard.press("0")
        page.keyboard.press("Enter")
        second = changes.next()
        page.locator("[name=mirror]").first.check()
        changes.pass_all()
        second.continue_()
        expect(page.locator("#query-undo")).to_contain_text("mirrored")
        assert (stored(client)["a"]["rotation"], stored(client)["a"]["mirror"]) == (90, True)


def test_a_setting_that_is_not_saved_says_so_beside_its_field(client, width):
    put(client, "a")
    with opened_page(client, width) as page:
        open_picture(page, plates().picture)
        page.click("#queries summary")
        page.fill("[name=turns]", "99")
        page.keyboard.press("Enter")
        expect_error(page, "[name=turns]", "24")
        page.select_option("[name=match]", "kind")
        expect_error(page, "[name=match]", "has not been fetched")
        expect(page.locator("[name=match]")).to_have_value("appearance")

        changes = Network(page, "PATCH", "queries/-")
        page.fill("[name=conf]", "0.8")
        page.keyboard.press("Enter")
        fail(changes.next())
        expect_error(page, "[name=conf]", "It went wrong.")
        screenshot(page, "server-settings")
        changes.pass_all()
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#queries summary")).to_contain_text("own threshold 0.8")


def test_a_failed_save_loses_neither_its_box_nor_the_next(client, width, tmp_path):
    with opened_page(client, width) as page:
        open_picture(page, plates().picture)
        saves = Network(page, "PUT", "queries/-")
        drag(page, PLATE)
        expect(page.locator("#window")).to_be_in_viewport(ratio=0.98)
        submit_name(page, "plate")
        first = saves.next()
        drag(page, DISC)
        page.keyboard.type("di")
        fail(first)
        expect_error(page, "#add", "“plate” was not saved")
        page.keyboard.type("sc")
        saves.pass_all()
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#queries .name")).to_have_text(["disc", "plate"])
    assert example_sizes(client, "plate", tmp_path) == [pytest.approx((120, 40), abs=2)]
    assert example_sizes(client, "disc", tmp_path) == [pytest.approx((80, 80), abs=2)]


def test_a_refused_or_late_example_file_is_never_used(client, width, tmp_path):
    with opened_page(client, width) as page:
        open_picture(page, plates().picture)
        drag(page, PLATE)
        give_file(page, "#pick", "bad.png", b"no picture")
        expect_error(page, "#example", "not a picture")
        submit_name(page, "a")
        expect_error(page, "#add", "First drag a box")
        assert stored(client) == {}

        page.fill("#name", "")
        give_file(page, "#pick", "blank.png", Image.new("RGB", (40, 40)))
        expect(page.locator("#name")).to_have_value("blank")
        page.click("#add")
        expect_error(page, "#add", "is blank")

        decoding = Network(page, "POST", "picture")
        give_file(page, "#pick", "earlier.png", mark("word"))
        earlier = decoding.next()
        give_file(page, "#pick", "later.png", mark("52"))
        decoding.next().continue_()
        expect(page.locator("#name")).to_have_value("later")
        earlier.continue_()
        settle(page)
        page.click("#add")
        expect(page.locator("#queries .name")).to_have_text(["later"])
    assert example_sizes(client, "later", tmp_path) == [(128, 128)]


def test_save_gives_the_query_as_it_is_whatever_the_slider_says(client, width, tmp_path):
    put(client, "a")
    with opened_page(client, width) as page:
        page.locator("#threshold").fill("0.6")
        saved = downloaded(page, "#queries >> text=Save", tmp_path / "copy.jnnq")
        assert Query.load(saved).conf is None
        page.set_input_files("#pick", saved)
        page.click("#add")
        expect(page.locator("#queries .name")).to_have_text(["a", "copy"])
    assert [query["conf"] for query in stored(client).values()] == [None, None]
