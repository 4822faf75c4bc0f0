"""Cameras on a real RTSP server, and events on a real MQTT broker, all on loopback."""

import contextlib
import json
import os
import shutil
import subprocess
import time
from datetime import datetime

import numpy as np
import psutil
import pytest

from jnn_deploy import Detector
from jnn_deploy.video import Events, Line, Zone
from tests.support import clips
from tests.support.commands import script
from tests.support.figures import record
from tests.support.marks import Scene, mark
from tests.support.receivers import webhook
from tests.support.running import server

paho, httpx = pytest.importorskip("paho.mqtt.client"), pytest.importorskip("httpx")
pytestmark = pytest.mark.slow
SIZE, PERIOD = (640, 360), 50  # frames in which the disc goes over the line and back
LEFT_HALF = [(0, 0), (320, 0), (320, 360), (0, 360)]
GATE = ["--query", "disc.png", "--line", "gate=320,360,320,0"]


def swing():
    scenes = [Scene(SIZE) for _ in range(PERIOD)]
    for n, scene in enumerate(scenes):
        scene.put("52", (round(320 - 100 * np.cos(2 * np.pi * n / PERIOD)), 180), 64)
    return [scene.pixels for scene in scenes]


@pytest.fixture
def swinging(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mark("52").save("disc.png")
    frames = swing()
    return lambda: clips.Camera(tmp_path, SIZE, lambda count: frames[count % PERIOD])


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def broker(port, heard):
    """`heard` gets the time, the topic and the content of each message."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    program = shutil.which("mosquitto", path=path) or pytest.skip("mosquitto is not installed")
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe("#", 1)
    client.on_message = lambda _, __, m: heard.append((time.time(), m.topic, m.payload.decode()))
    client.reconnect_delay_set(1, 1)
    with running(program, "-p", port):  # with no configuration it listens on loopback alone
        time.sleep(0.2)
        client.connect_async("127.0.0.1", port)
        client.loop_start()
        clips.until(client.is_connected)
        yield
        client.loop_stop()


def crossings(heard):
    events = [(at, json.loads(text)) for at, topic, text in heard if topic == "jnn/door/disc"]
    return [(at, event) for at, event in events if event["type"] == "crossed"]


def test_a_crossing_is_on_the_broker_soon(swinging):
    port, heard = clips.free_port(), []
    sending = "--outbox", "box", "--mqtt", f"mqtt://127.0.0.1:{port}"
    with (
        swinging() as camera,
        broker(port, heard),
        running(*script("detect"), *GATE, f"door={camera.url}", *sending),
    ):
        clips.until(lambda: len(crossings(heard)) >= 12, 90)
    delays = [at - datetime.fromisoformat(e["utc"]).timestamp() for at, e in crossings(heard)]
    record("from a crossing to its message", median_s=np.median(delays), worst_s=max(delays))
    ways = [event["direction"] for _, event in crossings(heard)]
    assert ways[2:] == ways[:-2] != ways[1:-1]
    assert ("jnn/status", "online") in [each[1:] for each in heard]
    assert any(topic.startswith("homeassistant/event/") for _, topic, _ in heard)
    assert np.median(delays) < 0.5


def test_no_event_is_lost_to_a_minutes_outage_and_a_kill(swinging, tmp_path):
    port, heard = clips.free_port(), []

    def lines(name):
        return (tmp_path / name).read_text().splitlines() if (tmp_path / name).exists() else []

    def rate(seconds):
        before = len(lines("r.jsonl"))
        time.sleep(seconds)
        return (len(lines("r.jsonl")) - before) / seconds

    with swinging() as camera, webhook() as hook:
        command = [*script("detect"), *GATE, f"door={camera.url}", "--outbox", "box", "--force"]
        command += ["--mqtt", f"mqtt://127.0.0.1:{port}", "--webhook", hook.address]
        with running(*command, "--jsonl", "r.jsonl", "--events", "first.jsonl"):
            with broker(port, heard):
                clips.until(lambda: crossings(heard), 90)
                usual = rate(10)
            hook.status = 503
            meanwhile = rate(30)
        time.sleep(30)
        hook.status, made = 200, [json.loads(line)["id"] for line in lines("first.jsonl")]
        with broker(port, heard), running(*command):
            clips.until(lambda: made[-1] in str(heard) and made[-1] in str(hook.taken), 90)
    published = [json.loads(text) for _, topic, text in heard if topic == "jnn/door/disc"]
    for events in (hook.taken, published):
        assert list(dict.fromkeys(event["id"] for event in events))[: len(made)] == made
    record("an outage", events=len(made), usual_fps=usual, fps_meanwhile=meanwhile)
    assert meanwhile > 0.95 * usual


def test_eight_cameras_for_ten_minutes_with_one_restarted(swinging):
    seconds, readings = float(os.environ.get("JNN_SOAK_SECONDS", 600)), []
    with swinging() as steady, swinging() as restarted:
        sources = [f"--source={n}={(steady if n else restarted).url}" for n in range(8)]
        with server(*GATE, *sources) as (process, address):
            for tenth in range(10):
                if tenth in (3, 4):
                    (restarted.kill if tenth == 3 else restarted.start)()
                time.sleep(seconds / 10)
                frames = [each["frames"] for each in httpx.get(f"{address}/sources").json()]
                readings.append([psutil.Process(process.pid).memory_info().rss / 1e6, *frames])
    memory, rates = np.array(readings)[:, 0], np.diff(readings, axis=0)[:, 1:] / (seconds / 10)
    slowest = min(rates[:, 1:].min(), rates[-3:, 0].min())
    record(
        "eight cameras", seconds=seconds, early_mb=memory[2], late_mb=memory[-1], least_fps=slowest
    )
    assert memory[-1] < 1.1 * memory[2]
    assert slowest > 0.5 * np.median(rates)


def test_events_cost_little_of_a_frames_time(swinging):
    events = Events({"gate": Line((320, 360), (320, 0))}, {"left": Zone(LEFT_HALF)})
    began, spent, made = 0.0, 0.0, []
    with Detector() as detector:
        disc = detector.encode("disc.png")
        for result in detector.stream(clips.write("a.mp4", swing() * 4), disc, track=True):
            began = began if result.index else time.perf_counter()
            before = time.perf_counter()
            made += events.update(result)
            spent += time.perf_counter() - before
        share = spent / (time.perf_counter() - began)
    record("the cost of events", percent=100 * share, microseconds_a_frame=spent / (4e-6 * PERIOD))
    assert [event.type for event in made].count("crossed") == 8
    assert share < 0.02
