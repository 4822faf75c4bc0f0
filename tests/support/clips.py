"""Video files and live servers, made for the tests."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from tests.support import spots

KR_KB = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}


def yuv(bgr, matrix="bt601", full=False):
    """The standards' own equations: planes as floats on the 8-bit scale."""
    (kr, kb), (b, g, r) = KR_KB[matrix], np.moveaxis(np.asarray(bgr, float), -1, 0)
    y = kr * r + (1 - kr - kb) * g + kb * b
    u, v = (b - y) / (2 - 2 * kb), (r - y) / (2 - 2 * kr)
    return (
        (y, u + 128, v + 128)
        if full
        else (y * 219 / 255 + 16, u * 224 / 255 + 128, v * 224 / 255 + 128)
    )


def write(
    path,
    frames,
    times=None,
    rate=10,
    audio=False,
    rotation=0,
    options=None,
    gop=10,
    codec="libx264",
):
    frames = list(frames)
    times = times or [n / rate for n in range(len(frames))]
    with av.open(str(path), "w", options=options or {}) as file:
        video = file.add_stream(codec, rate, time_base=Fraction(1, 1000))
        video.height, video.width = frames[0].shape[:2]
        video.pix_fmt = "yuv444p" if video.width % 2 or video.height % 2 else "yuv420p"
        video.codec_context.time_base = Fraction(1, 1000)
        video.options = {"crf": "12", "preset": "veryfast", "g": str(gop)}
        if rotation:
            video.set_display_rotation(rotation)
        sound = file.add_stream("aac", 44100, layout="mono") if audio else None
        for pixels, at in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "bgr24")
            frame.pts, frame.time_base = round(at * 1000), Fraction(1, 1000)
            file.mux(video.encode(frame))
        file.mux(video.encode())
        if sound:  # silence, then a tone from the middle on
            t = np.arange(round(44100 * (times[-1] + 1 / rate))) / 44100
            tone = (0.5 * np.sin(2 * np.pi * 440 * t) * (t >= t[-1] / 2)).astype(np.float32)
            frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
            frame.rate, frame.pts = 44100, 0
            file.mux([*sound.encode(frame), *sound.encode()])
    return path


def moving(count, size=(64, 64)):
    """Red steps along the top row, a cell a frame."""
    return [spots.frame(size, red=(n % 4, 0)) for n in range(count)]


def read(path):
    with av.open(str(path)) as file:
        return [(f.time, f.to_ndarray(format="bgr24")) for f in file.decode(video=0)]


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Camera:
    """mediamtx on loopback, with a thread that publishes to it at 25 frames a second."""

    PASSWORD = "s3cr3t-pw"

    def __init__(self, folder, size=(64, 64), picture=None):
        """`picture` gives the pixels of each frame from its number."""
        self._picture = picture or (lambda count: spots.frame(size, red=(1, 2)))
        beside = Path(sys.prefix, "tools", "bin")
        self._program = shutil.which("mediamtx", path=f"{beside}{os.pathsep}{os.environ['PATH']}")
        if not self._program:
            (pytest.fail if os.environ.get("JNN_REQUIRE_RTSP") else pytest.skip)(
                "mediamtx is not installed"
            )
        self._port, self._size = free_port(), size
        self.url = f"rtsp://viewer:{self.PASSWORD}@127.0.0.1:{self._port}/cam"
        self._config = folder / f"mediamtx-{self._port}.yml"
        self._config.write_text(
            f"logLevel: error\nrtspAddress: 127.0.0.1:{self._port}\nrtspTransports: [tcp]\n"
            "rtmp: no\nhls: no\nwebrtc: no\nsrt: no\n"
            f"authInternalUsers:\n- user: viewer\n  pass: {self.PASSWORD}\n"
            "  permissions: [{action: publish}, {action: read}]\npaths:\n  cam:\n"
        )
        self.paused, self._closed, self._hung_up, self._sent = False, threading.Event(), False, {}
        self._publisher = threading.Thread(target=self._publish)

    def __enter__(self):
        self.start()
        self._publisher.start()
        return self

    def __exit__(self, *exception):
        self._closed.set()
        self.kill()
        self._publisher.join()

    def start(self):
        self._server = subprocess.Popen([self._program, self._config], stdout=subprocess.DEVNULL)

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self._port)) == 0

        until(listens)

    def kill(self):
        self._server.kill()
        self._server.wait()

    def hang_up(self):
        """End the stream, which the server passes on to its viewers, and begin another."""
        self._hung_up = True

    def sent_at(self, pixels):
        """When this frame was captured. Its number is in eight stripes along its top."""
        stripes = pixels[2, self._size[0] // 16 :: self._size[0] // 8, 1] > 128
        return self._sent[int(np.packbits(stripes)[0])]

    def _capture(self, count):
        pixels, number = self._picture(count).copy(), np.uint8(count % 256)
        pixels[:6] = 255 * np.repeat(np.unpackbits(number), self._size[0] // 8)[:, None]
        self._sent[int(number)] = time.monotonic()
        frame = av.VideoFrame.from_ndarray(pixels, "bgr24")
        frame.pts = count
        return frame

    def _publish(self):
        while not self._closed.wait(0.05):
            with (
                contextlib.suppress(av.FFmpegError, OSError),
                av.open(self.url, "w", "rtsp", {"rtsp_transport": "tcp"}) as file,
            ):
                video = file.add_stream(
                    "libx264", 25, {"tune": "zerolatency", "preset": "ultrafast", "g": "10"}
                )
                video.width, video.height = self._size
                count, began, self._hung_up = 0, time.monotonic(), False
                while not self._closed.wait(max(0, began + count / 25 - time.monotonic())):
                    if self._hung_up:
                        break
                    if not self.paused:
                        file.mux(video.encode(self._capture(count)))
                    count += 1
