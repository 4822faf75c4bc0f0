"""A server on a thread of this process, and what a user does on its page."""

import io
import re
import socket
import threading
import time
from contextlib import contextmanager

import pytest
from PIL import Image

from jnn_deploy.options.search import Search
from jnn_deploy.outputs.event_sink import EventSink
from jnn_deploy.video import Events, Source
from tests.support import clips
from tests.support.browser import SCREENSHOTS, browser_page, layout_faults
from tests.support.marks import Scene

httpx = pytest.importorskip("httpx")
uvicorn = pytest.importorskip("uvicorn")
expect = pytest.importorskip("playwright.sync_api").expect
pytest.importorskip("fastapi")

from jnn_deploy.serve.app import make_app  # noqa: E402
from jnn_deploy.serve.cameras import Cameras  # noqa: E402
from jnn_deploy.serve.guard import Limits  # noqa: E402
from jnn_deploy.serve.service import Service  # noqa: E402
from jnn_deploy.serve.store import Store  # noqa: E402

PLATE = (30, 40, 150, 80)  # the first of the three in `plates`
DISC = (330, 30, 410, 110)
TERMINAL_TALK = re.compile(r"(?<![\w-])--[a-z]|jnn-[a-z]|openapi|(GET|PUT|POST) /|pip install")
_BESIDE = 120  # px between a control and its message


class Feed:
    """A live camera. The test sets its `pixels`, or None for silence."""

    def __init__(self, pixels, seconds=0.05):
        self.pixels = pixels
        self._seconds = seconds
        self.is_closed = False

    def __iter__(self):
        while not self.is_closed:
            time.sleep(self._seconds)
            if (pixels := self.pixels) is not None:
                yield pixels


@contextmanager
def page_server(detector, feeds=None, store=None, index=None, token=None, lines=None):
    """Yields a client, whose `base_url` is the page's address."""
    store = store or Store(None)
    cameras = None
    if feeds:
        sources = {name: Source(iter(feed), live=True) for name, feed in feeds.items()}
        cameras = Cameras(
            detector, sources, store, {}, lambda tell: EventSink(Events(lines), tell=tell)
        )
    service = Service(detector, store, Search(), Limits(), cameras, index)
    server = uvicorn.Server(uvicorn.Config(make_app(service, token), log_config=None, ws="none"))
    service.is_stopping = lambda: server.should_exit
    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        clips.until(lambda: server.started)
        with httpx.Client(base_url=address, headers=headers, timeout=60, trust_env=False) as client:
            yield client
    finally:
        server.should_exit = True
        for feed in (feeds or {}).values():
            feed.is_closed = True
        thread.join(60)


@contextmanager
def opened_page(client, width, screen=None):
    """At the end, its layout must be sound and it must have asked no other server for anything."""
    expect.set_options(timeout=30_000)
    address = str(client.base_url)
    with browser_page(width) as (page, asked):
        page.goto(address)
        if screen:
            page.click(f"#mode-{screen}")
        yield page
        assert layout_faults(page) == []
        assert all(url.startswith((address, "blob:", "data:")) for url in asked)
        page.unroute_all(behavior="ignoreErrors")


def stored(client):
    return {query["name"]: query for query in client.get("/queries").json()}


def remove_queries(client):
    for name in stored(client):
        client.delete("/queries/-", headers={"Query-Name": name})


def plates():
    """480x270, with three plates and a disc."""
    scene = Scene()
    for n in range(3):
        scene.put("word", (90 + 110 * n, 60 + 75 * n), 120 - 10 * n)
    scene.put("52", (370, 70), 80)
    return scene


def encoded(picture, format="PNG", **options):
    content = io.BytesIO()
    picture.save(content, format, **options)
    return content.getvalue()


def give_file(page, selector, name, content):
    """`content` is a picture or bytes."""
    buffer = encoded(content) if isinstance(content, Image.Image) else content
    kind = "video/mp4" if name.endswith(".mp4") else "application/octet-stream"
    page.set_input_files(selector, {"name": name, "mimeType": kind, "buffer": buffer})


def open_picture(page, picture, name="picture.png"):
    give_file(page, "#open", name, picture)
    expect(page.locator("#sheet")).to_be_visible()


def on_screen(page, x, y):
    """Where that pixel of the picture is."""
    sheet = page.locator("#sheet").bounding_box()
    zoom = sheet["width"] / int(page.get_attribute("#marks", "viewBox").split()[2])
    return sheet["x"] + x * zoom, sheet["y"] + y * zoom


def reach_picture(page):
    page.wait_for_selector("#sheet")
    page.locator("#window").scroll_into_view_if_needed()


def drag(page, box):
    reach_picture(page)
    start = on_screen(page, *box[:2])
    end = on_screen(page, *box[2:])
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def click_at(page, x, y, slip=0):
    reach_picture(page)
    left, top = on_screen(page, x, y)
    page.mouse.move(left, top)
    page.mouse.down()
    page.mouse.move(left + slip, top)
    page.mouse.up()


def submit_name(page, name):
    expect(page.locator("#name")).to_be_in_viewport(ratio=1)
    page.fill("#name", name)
    page.click("#add")


def add_box(page, box, name):
    drag(page, box)
    submit_name(page, name)
    expect(page.locator("#query-undo")).to_contain_text(f"Made “{name}”")


def downloaded(page, selector, path):
    with page.expect_download() as download:
        page.click(selector)
    download.value.save_as(path)
    return path


def screenshot(page, name):
    page.screenshot(path=SCREENSHOTS / f"{name}-{page.viewport_size['width']}.png", full_page=True)


def expect_error(page, control, text):
    """It is on the screen and beside that control, and is worded for the page."""
    error = page.locator(".failed", has_text=text)
    expect(error).to_be_in_viewport(ratio=0.98)
    expect(page.locator(control)).to_be_in_viewport()
    message = error.bounding_box()
    near = page.locator(control).bounding_box()
    below = message["y"] - near["y"] - near["height"]
    above = near["y"] - message["y"] - message["height"]
    assert max(below, above) < _BESIDE
    assert not TERMINAL_TALK.search(page.inner_text("body"))
    assert layout_faults(page) == []


class Network:
    """Holds back the page's requests to a path, until the test lets each go on or fail."""

    def __init__(self, page, method, path):
        self._page = page
        self._method = method
        self._held = []
        self._treat = self._held.append
        page.route(re.compile(f"/{path}(\\?|$)"), self._take)

    def _take(self, route):
        if route.request.method == self._method:
            self._treat(route)
        else:
            route.fallback()

    def next(self):
        """The oldest request that is held, once there is one."""
        clips.until(lambda: self._page.wait_for_timeout(10) or self._held, 30)
        return self._held.pop(0)

    def fail_all(self, status=500):
        self._from_now_on(lambda route: fail(route, status))

    def pass_all(self):
        self._from_now_on(lambda route: route.continue_())

    def _from_now_on(self, treat):
        self._treat = treat
        while self._held:
            treat(self._held.pop(0))


def fail(route, status=500):
    route.fulfill(status=status, json={"cause": "it went wrong", "fix": "see /openapi.json"})


def settle(page):
    """Give a reply that must have no effect the time to have one."""
    page.wait_for_timeout(400)
