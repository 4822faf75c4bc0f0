"""How the finder uses a machine: a folder of photos on one thread and on two, and four cameras."""

import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import av
import click
import numpy as np

from benchmarks import following, sets, setting
from jnn_deploy import Detector, Query
from jnn_deploy.cli.common import Command
from jnn_deploy.video import Source

_ROUNDS = 3
_CAMERAS = 4
_CAMERA_FPS = 10
_CAMERA_SECONDS = 40
_WARM_UP = 2  # seconds, whose dropped frames are counted apart


def folder_seconds(folder: Path, queries: list[Query], threads: int) -> float:
    """For one photo. The process is kept to so many cores, or decoding would get one for free."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:threads])  # new threads inherit it
    try:
        with Detector(device="cpu", threads=threads) as finder:
            list(itertools.islice(finder.stream(folder, queries), 4))
            began = time.perf_counter()
            photos = sum(1 for _ in finder.stream(folder, queries))
            return (time.perf_counter() - began) / photos
    finally:
        os.sched_setaffinity(0, allowed)


def scaling(folder: Path, queries: list[Query]) -> dict[str, float]:
    rounds = [[folder_seconds(folder, queries, n) for n in (1, 2)] for _ in range(_ROUNDS)]
    one, two = (statistics.median(seconds) for seconds in zip(*rounds, strict=True))
    return {
        "one, ms": round(1000 * one, 1),
        "two, ms": round(1000 * two, 1),
        "x": round(one / two, 2),
    }


def camera(clip: Path) -> Iterator[np.ndarray]:
    """The clip again and again, decoded at a camera's pace."""

    def looped() -> Iterator[av.VideoFrame]:
        while True:
            with av.open(str(clip)) as file:
                yield from file.decode(video=0)

    began = time.monotonic()
    for number, frame in enumerate(itertools.islice(looped(), _CAMERA_FPS * _CAMERA_SECONDS)):
        pixels = frame.to_ndarray(format="bgr24")
        time.sleep(max(0, began + number / _CAMERA_FPS - time.monotonic()))
        yield pixels


def cameras(clip: Path, queries: list[Query]) -> dict[str, float]:
    with Detector(device="cpu") as finder:
        list(finder.stream(clip, queries, end=1))
        sources = {str(number): Source(camera(clip), live=True) for number in range(_CAMERAS)}
        stream = finder.stream(sources, queries, track=True)
        began = time.process_time()
        results = [(each.time, each.timed.dropped, each.warnings) for each in stream]
    return {
        "frames": len(results),
        "dropped": sum(dropped for seconds, dropped, _ in results if seconds >= _WARM_UP),
        "dropped at the start": sum(
            dropped for seconds, dropped, _ in results if seconds < _WARM_UP
        ),
        "frames with a warning": sum(bool(warnings) for _, _, warnings in results),
        "cores busy": round((time.process_time() - began) / _CAMERA_SECONDS, 2),
    }


@click.command(cls=Command, help=__doc__)
@sets.data_argument
@setting.out_option
def main(data: Path, out: Path) -> None:
    signs = sets.trial(data, "signs", 4)
    photos = data / "signs" / "images"
    folders = {f"{n} queries": scaling(photos, signs.queries[:n]) for n in (1, 12)}
    with tempfile.TemporaryDirectory() as folder:
        clip = Path(folder, "fixed.mp4")
        following.write_fixed_clip(signs, clip)
        watched = {"four, fixed": cameras(clip, signs.queries)}
    setting.report(out / "cores.json", {"threads, on a folder": folders, "cameras": watched})


if __name__ == "__main__":
    main()
