"""The Count screen: no slip of the hand loses work, and Undo reverses any step."""

import csv

import numpy as np
import pytest
from PIL import Image

from tests.support.browser import BOTH_WIDTHS, PHONE, answer
from tests.support.marks import tray
from tests.support.server_page import (
    Network,
    click_at,
    downloaded,
    drag,
    expect,
    expect_error,
    fail,
    give_file,
    on_screen,
    open_picture,
    opened_page,
    plates,
    reach_picture,
    screenshot,
    settle,
)

pytestmark = pytest.mark.slow
PICTURE, CENTRES, BOX = tray(36, 14)
EMPTY_SPOTS = [(480, 135), (270, 140), (100, 140)]


def expect_total(page, count):
    expect(page.locator("#total:not(.stale)")).to_have_text(str(count))
    expect(page.locator("#marks circle")).to_have_count(count)


def count_with_a_correction(page):
    open_picture(page, PICTURE)
    drag(page, BOX)
    expect_total(page, 14)
    click_at(page, *EMPTY_SPOTS[0])
    expect_total(page, 15)


def swipe(page, start, shift):
    """With a finger."""
    session = page.context.new_cdp_session(page)

    def touch(kind, *points):
        touches = [{"x": x, "y": y} for x, y in points]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})

    touch("touchStart", start)
    for share in np.linspace(0.1, 1, 10):
        touch("touchMove", np.add(start, share * np.array(shift)).tolist())
    touch("touchEnd")


def middle_of_window(page):
    reach_picture(page)
    window = page.locator("#window").bounding_box()
    return window["x"] + window["width"] / 2, window["y"] + window["height"] / 2


@BOTH_WIDTHS
def test_undo_reverses_each_step_and_the_files_have_what_is_shown(client, width, tmp_path):
    with opened_page(client, width, "count") as page:
        count_with_a_correction(page)
        click_at(page, *EMPTY_SPOTS[0], slip=7)
        expect_total(page, 14)
        click_at(page, *CENTRES[5], slip=7)
        expect_total(page, 13)
        screenshot(page, "server-count")
        with downloaded(page, "#count-table", tmp_path / "count.csv").open() as file:
            rows = list(csv.DictReader(file))
        boxes = np.float32([[row[key] for key in ("x1", "y1", "x2", "y2")] for row in rows])
        apart = np.linalg.norm((boxes[:, :2] + boxes[:, 2:]) / 2 - CENTRES[:, None], axis=2)
        assert np.flatnonzero(apart.min(1) > 9).tolist() == [5]
        marked = Image.open(downloaded(page, "#count-picture", tmp_path / "marked.png"))
        assert marked.width >= PICTURE.width

        drag(page, (*CENTRES[3] - 18, *CENTRES[3] + 18))
        answer(page, "Count again")
        expect_total(page, 14)
        open_picture(page, plates().picture)
        expect(page.locator("#total")).to_have_text("\N{EN DASH}")
        for count in (14, 13, 14, 15, 14):
            page.click("#count-undo")
            expect_total(page, count)
        assert page.get_attribute("#marks", "viewBox") == "0 0 {} {}".format(*PICTURE.size)
        page.click("#count-undo")
        expect(page.locator("#total")).to_have_text("\N{EN DASH}")
        expect(page.locator("#count-undo")).to_be_disabled()


@BOTH_WIDTHS
def test_a_drag_on_a_zoomed_photo_moves_it_and_keeps_the_count(client, width):
    with opened_page(client, width, "count") as page:
        count_with_a_correction(page)
        for _ in range(3):
            page.click("#zoom-in")
        x, y = middle_of_window(page)
        before = page.locator("#sheet").bounding_box()["x"]
        if width == PHONE:
            swipe(page, (x, y), (-80, -20))
        else:
            page.mouse.move(x, y)
            page.mouse.down()
            page.mouse.move(x - 80, y - 20)
            page.mouse.up()
        settle(page)
        assert page.locator("#sheet").bounding_box()["x"] < before - 40
        expect_total(page, 15)

        page.click("#draw")
        x, y = middle_of_window(page)
        if width == PHONE:
            swipe(page, (x, y), (40, 40))
        else:
            page.mouse.move(x, y)
            page.mouse.down()
            page.mouse.move(x + 40, y + 40)
            page.mouse.up()
        answer(page, "Cancel")
        expect_total(page, 15)


def test_a_finger_draws_the_first_box_and_then_taps_or_scrolls(client):
    with opened_page(client, PHONE, "count") as page:
        open_picture(page, PICTURE)
        start = on_screen(page, *BOX[:2])
        swipe(page, start, np.subtract(on_screen(page, *BOX[2:]), start))
        expect_total(page, 14)
        page.touchscreen.tap(*on_screen(page, *CENTRES[5]))
        expect_total(page, 13)
        swipe(page, middle_of_window(page), (10, -60))
        settle(page)
        expect_total(page, 13)
        expect(page.locator(".question")).to_have_count(0)


@BOTH_WIDTHS
def test_a_click_in_a_corner_adds_a_small_object(client, width):
    picture, _, box = tray(12, 14)
    with opened_page(client, width, "count") as page:
        open_picture(page, picture)
        drag(page, box)
        total = page.locator("#total:not(.stale)")
        expect(total).to_be_visible()
        count = int(total.inner_text())
        click_at(page, 0.3, 0.3)
        expect_total(page, count + 1)
        click_at(page, picture.width - 0.6, picture.height - 0.6)
        expect_total(page, count + 2)


@BOTH_WIDTHS
def test_a_refused_step_is_taken_back_and_a_failed_one_is_kept(client, width):
    with opened_page(client, width, "count") as page:
        count_with_a_correction(page)
        counts = Network(page, "POST", "count")
        click_at(page, *EMPTY_SPOTS[1])
        fail(counts.next(), 400)
        expect_error(page, "#window", "It went wrong.")
        expect_total(page, 15)

        click_at(page, *EMPTY_SPOTS[1])
        fail(counts.next(), 500)
        expect_error(page, "#window", "It went wrong.")
        expect(page.locator("#count-table")).to_be_disabled()
        counts.pass_all()
        page.get_by_role("button", name="Try again").click()
        expect_total(page, 16)
        page.click("#count-undo")
        expect_total(page, 15)


@BOTH_WIDTHS
def test_clicks_during_a_slow_count_all_count_and_so_does_a_visit_elsewhere(client, width):
    with opened_page(client, width, "count") as page:
        count_with_a_correction(page)
        counts = Network(page, "POST", "count")
        click_at(page, *EMPTY_SPOTS[1])
        earlier = counts.next()
        click_at(page, *EMPTY_SPOTS[2])
        page.click("#mode-find")
        counts.pass_all()
        page.click("#mode-count")
        expect_total(page, 17)
        earlier.fulfill(json={"count": 0, "doubtful": 0, "detections": []})
        settle(page)
        expect_total(page, 17)

        give_file(page, "#open", "bad.png", b"no picture")
        expect_error(page, "label:has(#open)", "not a picture")
        page.click("#count-undo")
        expect_total(page, 17)
