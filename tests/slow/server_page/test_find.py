"""The Find screen: pictures, video, and a server that is slow, busy or gone."""

import io
import re

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.support import clips, spots
from tests.support.browser import BOTH_WIDTHS, browser_page
from tests.support.marks import mark
from tests.support.running import server
from tests.support.server_page import (
    PLATE,
    Network,
    add_box,
    drag,
    encoded,
    expect,
    expect_error,
    fail,
    give_file,
    on_screen,
    open_picture,
    opened_page,
    page_server,
    plates,
    screenshot,
    settle,
    submit_name,
)

pytestmark = [pytest.mark.slow, BOTH_WIDTHS]
RED = encoded(spots.query("red").pictures[0])
_MIDDLE_PIXEL = """(view) => [
    ...view.getContext("2d").getImageData(view.width / 2, view.height / 2, 1, 1).data
].slice(0, 3)"""


@pytest.fixture
def spotting():
    with page_server(spots.detector()) as client:
        yield client


@pytest.fixture
def fading(tmp_path):
    """A minute in which the grey gets lighter by 8 levels a second, again and again."""
    frames = [np.full((180, 320, 3), 20 + 2 * (n % 100), np.uint8) for n in range(240)]
    for frame in frames:
        frame[:45, :80] = spots.COLOURS["red"]
    return clips.write(tmp_path / "clip.mp4", frames, rate=4).read_bytes()


def shown_colour(page):
    return page.locator("#view").evaluate(_MIDDLE_PIXEL)


def await_other_colour(page):
    before = shown_colour(page)
    clips.until(lambda: shown_colour(page) != before, 30)


def example_of(client, name):
    return Image.open(io.BytesIO(client.get(f"/queries/{name}?thumbnail=true").content))


def test_the_boxes_are_the_servers_for_the_sliders_last_value(client, width):
    picture = plates().picture
    with opened_page(client, width) as page:
        open_picture(page, picture)
        add_box(page, PLATE, "plate")
        expect(page.locator("#queries .found")).to_have_text("3 found")
        screenshot(page, "server-find")
        best = client.post("/detect", content=encoded(picture)).json()["detections"][0]
        points = page.locator("#marks polygon").last.get_attribute("points")
        assert list(map(float, re.split("[ ,]", points))) == np.ravel(best["corners"]).tolist()

        searches = Network(page, "POST", "detect")
        page.locator("#threshold").fill("0.99")
        earlier = searches.next()
        searches.pass_all()
        page.locator("#threshold").fill("0.5")
        expect(page.locator("#queries .found")).to_have_text("3 found")
        earlier.fulfill(json={"detections": []})
        settle(page)
        assert page.locator("#marks polygon").count() == 3


@pytest.mark.parametrize("format", ["WEBP", "JPEG", "PNG", "TIFF"])
def test_a_box_on_a_turned_picture_has_the_pixels_that_were_shown(spotting, width, format):
    upright = Image.new("RGB", (200, 300), "white")
    upright.paste((0, 0, 200), (80, 130, 120, 170))
    upright.paste((200, 0, 0), (20, 20, 80, 80))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # to be turned clockwise
    content = encoded(upright.transpose(Image.Transpose.ROTATE_90), format, exif=exif)
    with opened_page(spotting, width) as page:
        open_picture(page, content, f"turned.{format}")
        assert page.get_attribute("#marks", "viewBox") == "0 0 200 300"
        assert shown_colour(page) == pytest.approx([0, 0, 200], abs=12)
        add_box(page, (30, 30, 70, 70), "red")
    assert np.mean(example_of(spotting, "red"), (0, 1)) == pytest.approx([200, 0, 0], abs=12)


def test_the_later_file_wins_whether_the_earlier_succeeds_or_fails(spotting, width, fading):
    with opened_page(spotting, width) as page:
        decoding = Network(page, "POST", "picture")
        give_file(page, "#open", "first.png", Image.new("RGB", (99, 99), "blue"))
        first = decoding.next()
        give_file(page, "#open", "second.png", b"no picture")
        second = decoding.next()
        open_picture(page, fading, "clip.mp4")
        first.continue_()
        second.continue_()
        settle(page)
        assert page.get_attribute("#marks", "viewBox") == "0 0 320 180"
        assert page.locator(".failed").count() == 0

        decoding.pass_all()
        give_file(page, "#open", "clip.mp4", fading)
        give_file(page, "#open", "last.png", Image.new("RGB", (77, 77), "blue"))
        expect(page.locator("#marks")).to_have_attribute("viewBox", "0 0 77 77")
        settle(page)
        assert shown_colour(page) == pytest.approx([0, 0, 255], abs=4)
        expect(page.locator("#player")).to_be_hidden()


@pytest.mark.parametrize("status", [503, 500])
def test_a_video_plays_on_through_failures_and_is_searched_again(spotting, width, fading, status):
    spotting.put("/queries/red", content=RED)
    with opened_page(spotting, width) as page:
        open_picture(page, fading, "clip.mp4")
        boxes = page.locator("#marks polygon")
        expect(boxes).to_have_count(1)
        searches = Network(page, "POST", "detect")
        searches.fail_all(status)
        page.click("#play")
        expect_error(page, "#play", "Trying again")
        for _ in range(3):
            await_other_colour(page)
        assert boxes.count() == 0
        searches.pass_all()
        expect(boxes).to_have_count(1)
        expect(page.locator(".failed")).to_have_count(0)
        expect(page.locator("#play")).to_have_text("Pause")


def test_a_drag_on_a_playing_video_takes_the_frame_that_was_shown(spotting, width, fading):
    spotting.put("/queries/red", content=RED)
    with opened_page(spotting, width) as page:
        open_picture(page, fading, "clip.mp4")
        page.click("#play")
        await_other_colour(page)
        slow = Network(page, "POST", "detect")
        late = slow.next()
        page.wait_for_timeout(1500)  # the video runs on past the frame that is shown
        seen = shown_colour(page)
        page.mouse.move(*on_screen(page, 120, 60))
        page.mouse.down()
        slow.pass_all()
        late.continue_()
        settle(page)
        page.mouse.move(*on_screen(page, 200, 120))
        page.mouse.up()
        assert shown_colour(page) == seen
        submit_name(page, "grey")
        expect(page.locator("#queries li")).to_have_count(2)
    assert np.mean(example_of(spotting, "grey"), (0, 1)) == pytest.approx(seen, abs=1)


def test_seeking_and_playing_to_the_end(spotting, width, fading):
    with opened_page(spotting, width) as page:
        open_picture(page, fading, "clip.mp4")
        page.locator("#seek").fill("20.1")
        expect(page.locator("#time")).to_have_text("0:20.1")
        assert shown_colour(page) == pytest.approx([180] * 3, abs=4)
        page.locator("#seek").fill("59.5")
        expect(page.locator("#time")).to_have_text("0:59.5")
        page.click("#play")
        expect(page.locator("#time")).to_have_text("1:00.0")
        expect(page.locator("#play")).to_have_text("Play")
        page.click("#play")
        expect(page.locator("#time")).to_contain_text("0:0")


def test_a_still_is_searched_again_after_a_503_and_on_request_after_a_fault(spotting, width):
    spotting.put("/queries/red", content=RED)
    picture = Image.fromarray(spots.frame(red=(1, 1))[..., ::-1])
    with opened_page(spotting, width) as page:
        expect(page.locator("#queries li")).to_have_count(1)
        searches = Network(page, "POST", "detect")
        open_picture(page, picture)
        fail(searches.next(), 503)
        fail(searches.next(), 500)
        expect_error(page, "#window", "It went wrong.")
        searches.pass_all()
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#marks polygon")).to_have_count(1)


def test_an_error_whose_line_is_far_off_the_screen_is_repeated_on_it(spotting, width):
    for number in range(20):
        spotting.put(f"/queries/{number}", content=RED)
    with opened_page(spotting, width) as page:
        expect(page.locator("#queries li")).to_have_count(20)
        searches = Network(page, "POST", "detect")
        open_picture(page, plates().picture)
        search = searches.next()
        page.locator("#queries li").last.scroll_into_view_if_needed()
        fail(search)
        notice = page.locator("#notice")
        expect(notice).to_be_in_viewport(ratio=1)
        expect(notice).to_have_text("It went wrong.")
        notice.click()
        expect_error(page, "#window", "It went wrong.")
        expect(notice).to_be_hidden()


@pytest.mark.parametrize("ground", ["#3cdc50", "white", "black"])
def test_a_box_shows_on_any_background(spotting, width, ground):
    spotting.put("/queries/red", content=RED)
    corners = [[100, 80], [200, 80], [200, 160], [100, 160]]
    box = {"query": "red", "confidence": 0.9, "xyxy": [100, 80, 200, 160], "corners": corners}
    with opened_page(spotting, width) as page:
        page.route("**/detect?*", lambda route: route.fulfill(json={"detections": [box]}))
        open_picture(page, Image.new("RGB", (320, 240), ground))
        expect(page.locator("#marks polygon")).to_have_count(1)
        x, y = on_screen(page, 200, 120)
        edge = page.screenshot(clip={"x": x - 6, "y": y, "width": 12, "height": 1})
    darkest, lightest = Image.open(io.BytesIO(edge)).convert("L").getextrema()
    assert lightest - darkest > 100


def test_the_command_with_a_token_files_of_each_kind_and_its_end(width, tmp_path):
    picture = plates().picture
    hevc = clips.write(tmp_path / "hevc.mp4", clips.moving(12), codec="libx265")
    mark("word").save(tmp_path / "word.png")
    (tmp_path / "token").write_text("open sesame")
    flags = "--backend", "onnxruntime", "--precision", "fp32", "--exclusive"
    given = "--query", tmp_path / "word.png", "--token-file", tmp_path / "token"
    expect.set_options(timeout=60_000)
    with server(*flags, *given) as (process, address), browser_page(width) as (page, _):
        page.goto(address)
        page.fill("#token", "wrong")
        page.keyboard.press("Tab")
        expect_error(page, "#token", "token is wrong")
        page.fill("#token", "open sesame")
        page.keyboard.press("Tab")
        expect(page.locator("#queries .found")).to_have_text([""])
        expect(page.locator("#exclusive")).to_be_checked()

        boxes = page.locator("#marks polygon")
        large = encoded(picture.resize((8000, 4500)), "JPEG")
        for name, content in (("scene.tif", encoded(picture, "TIFF")), ("phone.jpg", large)):
            open_picture(page, content, name)
            expect(boxes).to_have_count(3)
        for name, content, said in (
            ("bad.png", b"no picture", "not a picture"),
            ("hevc.mp4", hevc.read_bytes(), "HEVC"),
        ):
            give_file(page, "#open", name, content)
            expect_error(page, "label:has(#open)", said)
            assert boxes.count() == 0

        open_picture(page, picture)
        drag(page, PLATE)
        process.kill()
        expect(page.locator("#connection")).to_contain_text("does not answer")
        submit_name(page, "plate")
        expect(page.locator("#adding .failed")).to_contain_text("does not answer")
        expect(page.locator("#preview")).to_be_visible()
