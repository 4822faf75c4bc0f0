"""The server's page in headless Chromium. Screenshots go to out/screenshots."""

import io
import re

import numpy as np
import pytest
from PIL import Image

from jnn_deploy import Query
from tests.slow.test_pages import SHOTS, downloaded
from tests.support import clips
from tests.support.browser import browser_page
from tests.support.marks import Scene, mark, tray
from tests.support.running import server

httpx = pytest.importorskip("httpx")
expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("width", [390, 1280])]
ENGINE = "--backend onnxruntime --precision fp32".split()
PLATE = (60, 96, 200, 144)


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expect.set_options(timeout=20_000)
    scene = Scene((960, 540))
    for n in range(5):
        scene.put("word", (130 + 170 * n, 120 + 70 * n), 140 - 15 * n)
    scene.picture.save("scene.png")
    mark("word").save("word.png")
    return tmp_path


def on_screen(page, x, y):
    page.locator("#sheet").scroll_into_view_if_needed()
    at = page.locator("#sheet").bounding_box()
    size = page.get_attribute("#marks", "viewBox")
    zoom = at["width"] / int(size.split()[2])
    return at["x"] + x * zoom, at["y"] + y * zoom


def drag(page, box):
    page.wait_for_selector("#sheet")
    start = on_screen(page, *box[:2])
    end = on_screen(page, *box[2:])
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def add(page, name):
    expect(page.locator("#preview")).to_be_visible()
    expect(page.locator("#name")).to_be_in_viewport()
    page.fill("#name", name)
    page.click("#add")
    expect(page.locator("#preview")).to_be_hidden()


def test_queries_are_made_added_to_removed_and_shared(work, width):
    with (
        server(*ENGINE, "--exclusive", "--store", "s") as (_, address),
        browser_page(width) as (page, asked),
    ):
        page.goto(address)
        page.set_input_files("#open", "scene.png")
        expect(page.locator("#exclusive")).to_be_checked()
        for name in ("..", "<b>plate", "<b>plate"):
            drag(page, PLATE)
            add(page, name)
        expect(page.locator("#queries summary")).to_have_text(["1 example", "2 examples"])
        page.locator("#queries [title=Remove]").first.dblclick()
        expect(page.locator("#queries .found")).to_have_text(["5 found"])
        page.screenshot(path=SHOTS / f"server-{width}.png", full_page=True)
        page.click("#restore")
        expect(page.locator("#queries .name")).to_have_text(["<b>plate", ".."])
        httpx.delete(f"{address}/queries/-", headers={"Query-Name": ".."})
        expect(page.locator("#queries .name")).to_have_text(["<b>plate"])

        page.locator("#threshold").fill("0.6")
        downloaded(page, lambda: page.click("#queries >> text=Save"), "q.jnnq")
        page.locator("#queries [title=Remove]").click()
        page.set_input_files("#pick", "q.jnnq")
        page.click("#add")
        expect(page.locator("#queries summary")).to_contain_text("own threshold 0.6")
        page.locator("#threshold").fill("0.99")
        found = httpx.post(f"{address}/detect?conf=0.99", content=(work / "scene.png").read_bytes())
        expect(page.locator("#marks polygon")).to_have_count(len(found.json()["detections"]))
        points = page.locator("#marks polygon").last.get_attribute("points")
        corners = found.json()["detections"][0]["corners"]
        assert list(map(float, re.split("[ ,]", points))) == [x for xy in corners for x in xy]
        page.click("#queries summary")
        page.fill("[name=conf]", "1")
        page.keyboard.press("Tab")
        expect(page.locator("#queries .found")).to_have_text("0 found")
        assert all(url.startswith((address, "blob:", "data:")) for url in asked)
    assert Query.load("q.jnnq").name == "<b>plate"


def test_files_of_each_kind_and_faults_with_their_causes(work, width):
    picture = Image.open("scene.png")
    picture.save("scene.tif")
    picture.resize((8000, 6000)).save("phone.jpg")
    clips.write("clip.mp4", [Scene((960, 540)).pixels] * 10 + [_bgr(picture)] * 50)
    clips.write("hevc.mp4", [_bgr(picture)[:64, :64].copy()] * 12, codec="libx265")
    (work / "bad.png").write_text("no picture")
    (work / "token").write_text("open sesame")
    with (
        server(*ENGINE, "--query", "word.png", "--token-file", "token") as (process, address),
        browser_page(width) as (page, _),
    ):
        status = page.locator("#status")
        boxes = page.locator("#marks polygon")
        page.goto(address)
        for token, said in (("wrong", "token is wrong"), ("open sesame", "")):
            page.fill("#token", token)
            page.keyboard.press("Tab")
            expect(status).to_contain_text(said)
        expect(page.locator("#queries .found")).to_have_text([""])
        for name, said in (
            ("scene.tif", "Searched"),
            ("bad.png", "not a picture"),
            ("phone.jpg", "Searched"),
            ("hevc.mp4", "HEVC"),
        ):
            page.set_input_files("#open", name)
            expect(status).to_contain_text(said)
            assert (boxes.count() > 0) == (said == "Searched")
        page.set_input_files("#open", "clip.mp4")
        expect(page.locator("#queries .found")).to_have_text("0 found")
        page.click("#play")
        expect(boxes).to_have_count(5)
        assert page.inner_text("#play") == "Pause"
        process.kill()
        page.set_input_files("#open", "scene.png")
        expect(status).to_contain_text("does not answer")
        assert (boxes.count(), page.inner_text("#queries .found")) == (0, "")


def _bgr(picture):
    return np.array(picture)[..., ::-1].copy()


def test_counting_with_corrections(work, width):
    picture, centres, box = tray(36, 14)
    picture.save("tray.png")
    with server(*ENGINE) as (_, address), browser_page(width) as (page, _):
        page.goto(address)
        page.set_input_files("#open", "tray.png")
        page.click("#mode-count")
        drag(page, box)
        expect(page.locator("#total")).to_have_text("14")
        press = page.touchscreen.tap if width < 500 else page.mouse.click
        press(*on_screen(page, *centres[5]))
        expect(page.locator("#total")).not_to_have_text("14")
        press(*on_screen(page, *centres[5]))
        expect(page.locator("#total")).to_have_text("14")
        before = page.locator("#sheet").bounding_box()["width"]
        page.click("#zoom-in")
        assert page.locator("#sheet").bounding_box()["width"] > 1.4 * before
        downloaded(page, lambda: page.click("#count-table"), "count.csv")
        downloaded(page, lambda: page.click("#count-picture"), "marked.png")
    assert len((work / "count.csv").read_text().splitlines()) == 15
    assert Image.open(io.BytesIO((work / "marked.png").read_bytes())).width >= picture.width


def test_a_query_and_a_zone_drawn_on_a_camera_give_events(work, width):
    frame = _bgr(Image.open("scene.png").crop((0, 0, 320, 180)))
    with (
        clips.Camera(work, (320, 180), lambda count: frame) as camera,
        server(*ENGINE, "--source", f"door={camera.url}") as (_, address),
        browser_page(width) as (page, _),
    ):
        page.goto(address)
        drag(page, PLATE)
        add(page, "plate")
        expect(page.locator("#events")).to_contain_text("appeared")
        page.select_option("#tool", "zone")
        for corner in ((20, 60), (260, 60), (260, 170), (20, 170)):
            page.mouse.click(*on_screen(page, *corner))
        page.fill("#place-name", "bay")
        page.click("#close-zone")
        expect(page.locator("#events")).to_contain_text("entered bay")
        expect(page.locator("#places")).to_contain_text("1 entered")
        page.screenshot(path=SHOTS / f"camera-{width}.png", full_page=True)
